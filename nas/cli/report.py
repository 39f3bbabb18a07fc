"""Write a run's or a model's report.html, one file that works offline."""

import argparse

from nas import api
from nas.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN|MODEL")
    parser.add_argument("--out", metavar="FILE", help="default: report.html in that folder")


def execute(arguments: argparse.Namespace) -> Output:
    path = api.report(arguments.folder, out=arguments.out)
    return Output({"path": str(path)}, f"Wrote {path}")
