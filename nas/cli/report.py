"""Write the report.html of a fit, a search or a model. It is one file that works offline."""

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.common.options import Option

EXAMPLE = "nas report fit --mistakes photos/"


ARGUMENTS = {
    "folder": Option("the folder that `nas fit`, `nas search` or `nas train` wrote", metavar="FOLDER", positional=1),
    "out": Option("the file to write (default: report.html in that folder)", metavar="FILE"),
    "mistakes": Option(
        "also show the pictures of DATA that the model gets most wrong, and a fit's suspect labels", metavar="DATA"
    ),
    "force": flags.FORCE,
    **flags.READING,
}


def execute(values: flags.Values) -> Output:
    path = api.report(**flags.with_reading(values))
    return Output({"path": str(path)}, f"Wrote {path}")
