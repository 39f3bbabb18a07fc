"""Measure a trained model's accuracy on pictures that it has not seen."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.data.options import DataOptions
from nas.files import to_plain

_MAX_MATRIX = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    flags.add_device(parser, "device")
    flags.add_data(parser)


def execute(arguments: argparse.Namespace) -> Output:
    found = api.evaluate(
        arguments.model, arguments.data, device=arguments.device, **flags.given_options(arguments, DataOptions)
    )
    classes = found.classes
    matrix = [[0] * len(classes) for _ in classes]
    for true, predicted, number in found.confusion:
        matrix[true][predicted] = number
    columns = range(len(classes) if len(classes) <= _MAX_MATRIX else 0)
    rows = [
        (f"{place} {name}", f"{found.per_class[name]:.1%}", *matrix[place][: len(columns)])
        for place, name in enumerate(classes)
        if name in found.per_class
    ]
    text = paragraphs(
        f"Top-1 {found.accuracy:.1%}, top-5 {found.top5:.1%}, balanced {found.balanced_accuracy:.1%}, "
        f"on {found.pictures:,} {found.split} pictures",
        table(("class", "accuracy", *(f"as {place}" for place in columns)), rows),
    )
    return Output({**to_plain(found), "classes": classes, "confusion": matrix}, text)
