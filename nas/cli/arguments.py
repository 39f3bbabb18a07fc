"""The arguments that several commands share, and how a declared Option becomes one."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nas.common import units
from nas.common.options import DeviceOptions, Option
from nas.data.options import DataOptions
from nas.timing.serving import ServingOptions

Values = dict[str, Any]  # those that the user gave, parsed
ARCH = Option(
    "an architecture file, a run (its winner), RUN:TRIAL, a model, a fit, FIT:NAME, a published name, or timm:NAME",
    metavar="ARCH",
    positional=1,
)
MODEL = Option(
    "a model's or a fit's folder, FIT:NAME, an exported .onnx, .tflite or .pte file, or timm's .safetensors",
    metavar="MODEL",
    positional=1,
)
READING, SERVING, DEVICE = DataOptions.declared(), ServingOptions.declared(), DeviceOptions.declared()
_DATA = Option("a folder, a labels file, a Parquet or .npz file, a zip or tar, or `demo`", metavar="DATA", positional=1)
DATA = {"data": _DATA, **READING}
DATA_OR_CONFIG = DATA | {
    "data": replace(_DATA, positional="?"),
    "config": Option("a YAML file of options; flags take precedence over it", metavar="FILE"),
}
FORCE = Option("replace a file even if stepnas did not write it", units.boolean)
CLASSES = Option("the number of classes (default: a run's or model's own, else 1000)", units.whole_number, "N")
RESOLUTION = Option("the picture size, such as 96 or 64x256 (default: its own)", units.resolution, "PX")
RUNTIME = {
    "runtime": Option(
        "torch (the default) times a training step, and the others the latency of one picture",
        choices=("torch", "onnxruntime", "litert"),
    ),
    **ServingOptions.declared("provider", "threads"),
}


def usage(arguments: Mapping[str, Option]) -> str:
    """One line. argparse's own would list every flag before the help does."""
    forms = {1: "{}", "?": "[{}]", "+": "{}..."}
    words = [forms[each.positional].format(each.metavar) for each in arguments.values() if each.positional]
    return " ".join(["%(prog)s", *words, "[options]"])


def add_arguments(parser: argparse.ArgumentParser, arguments: Mapping[str, Option]) -> None:
    """One that is left out gives None."""
    groups: dict[str | None, Any] = {None: parser}
    for name, declared in ((name, declared) for name, declared in arguments.items() if not declared.python_only):
        flags, settings = declared.flag_for(name).split(), dict[str, Any](dest=name, metavar=declared.metavar)
        if declared.positional:
            flags, settings["nargs"] = [], None if declared.positional == 1 else declared.positional
        elif declared.read is units.boolean:
            settings = {"dest": name, "action": "store_const", "const": not flags[0].startswith("--no-")}
        elif declared.read is units.switch:
            settings = {"dest": name, "action": argparse.BooleanOptionalAction}
        elif declared.repeats:
            settings["action"] = "append"
        elif declared.choices:
            settings |= {"type": str.lower, "choices": declared.choices}
        if declared.group not in groups:
            groups[declared.group] = parser.add_argument_group(declared.group)
        groups[declared.group].add_argument(*flags, help=declared.help.replace("%", "%%"), **settings)


def with_reading(values: Values) -> Values:
    """For a workflow that takes the flags for reading data as one object."""
    return {"reading": DataOptions.merged(values), **{name: v for name, v in values.items() if name not in READING}}
