"""Print an architecture's stages, parameters and MACs."""

import argparse

from nas import api
from nas.architecture.value import Architecture, Stage
from nas.blocks.registry import STAGE_KEYS
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", metavar="ARCH", help=flags.ARCH_HELP)
    parser.add_argument("--classes", type=int, metavar="N", help="default: the run's or model's, else 1000")
    parser.add_argument("--resolution", type=int, metavar="PX", help="default: the architecture's")


def execute(arguments: argparse.Namespace) -> Output:
    found = api.describe(arguments.arch, classes=arguments.classes, resolution=arguments.resolution)
    spec, stages = found.spec, None
    if isinstance(spec, Architecture):
        stem = spec.stem.conv(spec.input.channels)
        rows = [
            ("stem", spec.stem.kind, stem.kernel, None, stem.stride, stem.channels, 1, None, stem.activation, None),
            *(
                (number, *(getattr(stage, key) for key in STAGE_KEYS), _extra(stage))
                for number, stage in enumerate(spec.stages, 1)
            ),
            *[("head", "conv", 1, None, 1, spec.head, 1, None, "silu", None)] * bool(spec.head),
        ]
        stages = table(("stage", *STAGE_KEYS, "extra"), rows, (0, 1))
    totals = f"{found.params:,} parameters with {found.classes:,} classes; {found.macs:,} MACs at {spec.resolution} px"
    return Output(found.as_json(), paragraphs(spec.name, stages, totals))


def _extra(stage: Stage) -> str | None:
    return ", ".join(f"{key}={value}" for key, value in dict(stage.extra).items()) or None
