"""Write the report.html of a fit, a search or a model. It is one file that works offline."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output
from nas.data.options import DataOptions

EXAMPLE = "nas report model --mistakes photos/"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="the folder that `nas fit`, `nas search` or `nas train` wrote")
    parser.add_argument("--out", metavar="FILE", help="the file to write (default: report.html in that folder)")
    parser.add_argument(
        "--mistakes", metavar="DATA", help="for a model, also show the pictures of DATA that it gets most wrong"
    )
    flags.add_force(parser)
    flags.add_options(parser, DataOptions)


def execute(arguments: argparse.Namespace) -> Output:
    path = api.report(
        arguments.folder,
        out=arguments.out,
        force=arguments.force,
        mistakes=arguments.mistakes,
        reading=DataOptions.merged(vars(arguments)),
    )
    return Output({"path": str(path)}, f"Wrote {path}")
