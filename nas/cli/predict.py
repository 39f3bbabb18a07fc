"""Label pictures with a trained model."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, table
from nas.common.files import to_plain

EXAMPLE = "nas predict model new-photos/ --out labels.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="pictures, or folders of them")
    parser.add_argument("--out", "--csv", metavar="FILE", help="write the predictions as CSV")
    parser.add_argument("--strict", action="store_true", help="stop at a damaged file instead of skipping it")
    flags.add_force(parser)
    flags.add_device(parser, "device")


def execute(arguments: argparse.Namespace) -> Output:
    found = api.predict(arguments.model, *arguments.paths, **flags.given(arguments, "out", "strict", "device", "force"))
    if arguments.out:
        return Output(
            to_plain(found), f"Wrote {len(found.predictions):,} predictions, made on {found.device}, to {arguments.out}"
        )
    rows = [(entry.path, entry.label, entry.probability and f"{entry.probability:.1%}") for entry in found.predictions]
    return Output(
        to_plain(found), f"{table(('path', 'label', 'probability'), rows, (0, 1))}\n\nPredicted on {found.device}"
    )
