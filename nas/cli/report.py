"""Write a run's or a model's report.html, one file that works offline."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN|MODEL")
    parser.add_argument("--out", metavar="FILE", help="default: report.html in that folder")
    flags.add_force(parser)


def execute(arguments: argparse.Namespace) -> Output:
    path = api.report(arguments.folder, out=arguments.out, force=arguments.force)
    return Output({"path": str(path)}, f"Wrote {path}")
