"""Write an architecture in a form that needs no stepnas."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH", help=flags.ARCH_HELP)
    parser.add_argument("--format", choices=("python",), default="python")
    parser.add_argument("--out", metavar="FILE")
    parser.add_argument("--classes", type=int, metavar="N", help="default: the run's, else 1000")


def execute(arguments: argparse.Namespace) -> Output:
    path = api.export(arguments.arch, **flags.given(arguments, "format", "out", "classes"))
    return Output({"path": str(path), "format": arguments.format}, f"Wrote {path}")
