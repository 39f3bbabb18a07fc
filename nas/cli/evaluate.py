"""Measure a trained model's accuracy on pictures that it has not seen."""

import argparse

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.files import to_plain
from nas.data.options import DataOptions
from nas.tasks import CLASSIFICATION, TASKS

EXAMPLE = "nas evaluate model photos/"

_MAX_MATRIX = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument(
        "--resolution", metavar="PX", help="score at this size, such as 96 or 64x256, not the model's own"
    )
    parser.add_argument("--fit", type=str.lower, choices=("crop", "pad", "squash"), help="in place of the model's own")
    parser.add_argument(
        "--all-new", action="store_true", help="declare that an .onnx file from elsewhere has seen none of the pictures"
    )
    flags.add_device(parser, "device")
    flags.add_data(parser)


def execute(arguments: argparse.Namespace) -> Output:
    options = flags.given(arguments, "device", "resolution", "fit", "all_new") | flags.given_options(
        arguments, DataOptions
    )
    found = api.evaluate(arguments.model, arguments.data, **options)
    classes = found.classes
    if found.task != CLASSIFICATION:
        text = paragraphs(
            f"On {found.pictures:,} {found.split} pictures:",
            table(("metric", "value"), ((name, f"{value:.4g}") for name, value in found.metrics.items())),
            table((TASKS[found.task].outputs, "score"), ((name, f"{a:.1%}") for name, a in found.per_class.items())),
        )
        return Output(to_plain(found), text)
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
