"""Check on your pictures that a search's short trainings rank networks as longer training does."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.files import to_plain
from nas.data.options import DataOptions
from nas.search.config import SearchOptions

EXAMPLE = "nas check-proxy photos/ --networks 12"

_SEARCH_OPTIONS = (
    "space",
    "donor",
    "seed",
    "resolution",
    "fit",
    "proxy_steps",
    "proxy_epochs",
    "proxy_resolution",
    "subset",
    "balanced",
    "flip",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--networks", type=int, metavar="N", help="how many networks to compare (default 12)")
    parser.add_argument("--budgets", metavar="A,B", help="the multiples of the usual length to try (default 1,2)")
    flags.add_options(parser, SearchOptions, _SEARCH_OPTIONS)
    flags.add_device(parser)
    flags.add_data(parser)


def execute(arguments: argparse.Namespace) -> Output:
    options = flags.given_options(arguments, SearchOptions, DataOptions)
    check = api.check_proxy(arguments.data, **flags.given(arguments, "networks", "budgets"), **options)
    taus = {f"a proxy of {proxy.steps} steps": proxy.tau for proxy in check.proxies}
    taus |= {"the parameter count": check.params_tau, "another long run (the ceiling)": check.ceiling}
    rows = [(name, f"{tau.value:.2f}", f"{tau.low:.2f} to {tau.high:.2f}") for name, tau in taus.items()]
    text = paragraphs(
        f"Agreement with {check.long_steps} steps, over {len(check.networks)} networks, on {check.conditions}",
        table(("ranked by", "Kendall's tau", "95% interval"), rows),
        f"{check.advice}. Search with --proxy-steps {check.recommended_steps}",
    )
    return Output({"device": check.conditions.device, "tau": check.proxies[0].tau.value, **to_plain(check)}, text)
