"""Search a space for the best network on your pictures. The same command resumes."""

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.cli.show import present
from nas.common.passwords import restart_without_password
from nas.search.config import SearchOptions

EXAMPLE = "nas search photos/ --time 1h --max-latency-ms 2 --out run"


ARGUMENTS = dict(sorted(SearchOptions.declared().items(), key=lambda pair: pair[0] in flags.SERVING | flags.DEVICE))
ARGUMENTS |= flags.DATA_OR_CONFIG


def execute(values: flags.Values) -> Output:
    restart_without_password(values.get("storage", ""))
    return present(api.search(**values))
