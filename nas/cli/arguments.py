"""Flags that several commands share, and flags made from declared options."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from nas.common import units
from nas.common.options import DeviceOptions, Options
from nas.data.options import DataOptions
from nas.timing.serving import ServingOptions

ARCH_HELP = "an architecture file, a run (its winner), RUN:TRIAL, a model folder, a published name, or timm:NAME"
MODEL_HELP = "the folder that `nas train` or `nas fit` wrote, or an .onnx file that `nas export` wrote"
DATA_HELP = "a folder, a labels file, a Parquet or .npz file, a zip or tar, or `demo`"
SERVING = tuple(ServingOptions.declared())
DEVICE = tuple(DeviceOptions.declared())


def add_options(
    parser: argparse.ArgumentParser,
    kind: type[Options],
    names: Iterable[str] = (),
    heading: Callable[[str | None], str | None] = lambda group: group,
) -> None:
    """A flag for each option, or for each that is named. A flag that is left out gives None."""
    groups: dict[str | None, Any] = {None: parser}
    for name in names or sorted(kind.declared(), key=(*DEVICE, *SERVING).__contains__):
        declared, flag = kind.declared()[name], kind.flag(name)
        if declared.python_only:
            continue
        settings: dict[str, Any] = {"metavar": declared.metavar}
        if declared.read is units.boolean:
            settings = {"action": "store_const", "const": not flag.startswith("--no-")}
        elif declared.read in (units.named_numbers, units.words):
            settings["action"] = "append"
        elif declared.choices:
            settings |= {"type": str.lower, "choices": declared.choices}
        if (group := heading(declared.group)) not in groups:
            groups[group] = parser.add_argument_group(group)
        groups[group].add_argument(flag, dest=name, help=declared.help.replace("%", "%%"), **settings)


def add_device(parser: argparse.ArgumentParser, *names: str) -> None:
    add_options(parser, DeviceOptions, names)


def add_runtime(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        type=str.lower,
        choices=("torch", "onnxruntime"),
        help="torch (the default) times a training step, and onnxruntime the latency of one picture",
    )
    add_options(parser, ServingOptions, ("provider", "threads"))


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace a file even if stepnas did not write it")


def add_data(parser: argparse.ArgumentParser, configurable: bool = False) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP, nargs="?" if configurable else None)
    if configurable:
        parser.add_argument("--config", metavar="FILE", help="a YAML file of options; flags take precedence over it")
    add_options(parser, DataOptions)


def given_runtime(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, "runtime") | ServingOptions.merged(vars(arguments)).given()


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def given_options(arguments: argparse.Namespace, *kinds: type[Options]) -> dict[str, Any]:
    """The options given as flags, validated here so that a mistake is reported before torch is imported."""
    values = given(arguments, *(name for kind in kinds for name in kind.declared()))
    for kind in kinds:
        kind.merged(values)
    return values
