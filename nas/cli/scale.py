"""Grow an architecture into a family of three sizes, named S, M and L."""

import argparse
from pathlib import Path

from nas import api
from nas.api.resolving import classes_for
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.progress import count
from nas.data.options import DataOptions
from nas.timing.serving import ServingOptions

EXAMPLE = "nas scale run --data photos/ --time 10m"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH", help=flags.ARCH_HELP)
    parser.add_argument(
        "--out", metavar="DIR", default="family", help="the folder for S.json, M.json and L.json (default: family)"
    )
    parser.add_argument(
        "--max-resolution",
        type=int,
        metavar="PX",
        help="the largest picture size (default: that of a run's pictures, at most 480)",
    )
    parser.add_argument("--step-ms", metavar="S,M,L", help="size the family to these step times")
    parser.add_argument("--profile", metavar="FILE", help="predict them from a profile made with --family")
    parser.add_argument(
        "--batch-size", type=int, metavar="N", help="the batch size for --step-ms (default: a run's, else 64)"
    )
    parser.add_argument("--classes", type=int, metavar="N", help="the number of classes (default: a run's, else 1000)")
    parser.add_argument("--data", help="the pictures that RUN searched on; each step of growth is then trained briefly")
    parser.add_argument(
        "--time", help="how long growth with --data may take, such as 10m (default: until growth stops paying)"
    )
    parser.add_argument(
        "--min-step-ms",
        type=float,
        metavar="MS",
        help="with --data, grow at least until a training step takes this long, even if short trainings show no gain",
    )
    flags.add_force(parser)
    flags.add_options(parser, ServingOptions)
    flags.add_device(parser)
    flags.add_options(parser, DataOptions)


def execute(arguments: argparse.Namespace) -> Output:
    names = ("out", "max_resolution", "step_ms", "profile", "batch_size", "classes", "data", "time", "min_step_ms")
    reading = DataOptions.merged(vars(arguments))
    family = api.scale(
        arguments.arch, reading=reading, **flags.given(arguments, *names, "force", *flags.DEVICE, *flags.SERVING)
    )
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
    growth = family.growth
    steps = (
        [(s.grew, f"{s.step_ms:.1f}", f"{s.accuracy:.1%}", f"{s.gain:+.1%}") for s in growth.steps] if growth else []
    )
    source = "predicted for" if arguments.profile else "measured on"
    return Output(
        {
            size: {**found.as_json(), "step_ms": times.get(size), "path": str(Path(arguments.out, f"{size}.json"))}
            for size, found in sizes.items()
        }
        | ({"steps": [step.as_json() for step in growth.steps], "stopped_by": growth.stopped_by} if growth else {}),
        paragraphs(
            table(header, rows, (0, -1)),
            table(("grew", "step ms", "accuracy", "estimated gain"), steps) if growth else None,
            growth.summary if growth else None,
            f"Step times {source} {family.conditions}" if times else None,
            f"Written to {arguments.out}",
        ),
    )
