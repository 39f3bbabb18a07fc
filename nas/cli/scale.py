"""Derive an S, M and L family from an architecture."""

import argparse
from pathlib import Path

from nas import api
from nas.api.resolving import classes_for
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.progress import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH", help=flags.ARCH_HELP)
    parser.add_argument(
        "--out", metavar="DIR", default="family", help="for S.json, M.json and L.json (default: family)"
    )
    parser.add_argument("--max-resolution", type=int, metavar="PX", help="default: a run's picture size, at most 480")
    parser.add_argument("--step-ms", metavar="S,M,L", help="size the family to these step times")
    parser.add_argument("--profile", metavar="FILE", help="predict them from a profile made with --family")
    parser.add_argument("--batch-size", type=int, metavar="N", help="default: a run's, else 64")
    parser.add_argument("--classes", type=int, metavar="N", help="default: a run's, else 1000")
    flags.add_device(parser)


def execute(arguments: argparse.Namespace) -> Output:
    names = ("out", "max_resolution", "step_ms", "profile", "batch_size", "classes", *flags.DEVICE)
    family = api.scale(arguments.arch, **flags.given(arguments, *names))
    classes, times = classes_for(arguments.arch, arguments.classes), family.step_ms or {}
    sizes = {size: api.describe(architecture, classes=classes) for size, architecture in family.sizes.items()}
    header = ["size", "params", "MACs", "px", *["step ms"] * bool(times), "stages"]
    rows = [
        (
            size,
            count(d.params),
            count(d.macs),
            d.spec.resolution,
            *([f"{times[size]:.1f}"] if times else []),
            str(d.spec),
        )
        for size, d in sizes.items()
    ]
    source = "predicted for" if arguments.profile else "measured on"
    return Output(
        {
            size: {**found.as_json(), "step_ms": times.get(size), "path": str(Path(arguments.out, f"{size}.json"))}
            for size, found in sizes.items()
        },
        paragraphs(
            table(header, rows, (0, -1)),
            f"Step times {source} {family.conditions}" if times else None,
            f"Written to {arguments.out}",
        ),
    )
