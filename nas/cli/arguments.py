"""Flags and value types that several commands share."""

import argparse
import re
from dataclasses import fields
from typing import Any, TypeVar

from nas.data.options import LAYOUTS, DataOptions

T = TypeVar("T")
ARCH_HELP = "an architecture file, a run (its winner), RUN:TRIAL, a model folder, a published name, or timm:NAME"
DEVICE = ("device", "precision", "mode")
DEVICE_HELP = "auto (the default), cpu, cuda, cuda:N, or mps for an Apple GPU"
DATA_HELP = "a folder, a labels file, an .npz, a zip or tar, or `demo`"


def _with_units(text: str, units: dict[str, float], example: str) -> float:
    terms = re.findall(r"(\d+\.?\d*(?:e\d+)?|\.\d+)([a-z%]*)", compact := re.sub(r"[\s_]", "", text.lower()))
    if not terms or "".join(map("".join, terms)) != compact or any(unit not in units for _, unit in terms):
        raise argparse.ArgumentTypeError(f"{text!r} is not understood. Write it as {example}")
    return sum(float(number) * units[unit] for number, unit in terms)


def seconds(text: str) -> float:
    units: dict[str, float] = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    return _with_units(text, units, "90 (seconds), 10m or 1h30m")


def amount(text: str) -> float:
    return _with_units(re.sub(r",(?=\d{3}\b)", "", text), {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}, "500000, 500k or 0.5M")


def share(text: str) -> float:
    return _with_units(text, {"": 1, "%": 0.01}, "0.85 or 85%")


def numbers(text: str) -> list[float]:
    return [_with_units(part, {"": 1}, "20,40,80") for part in text.split(",")]


def whole_numbers(text: str) -> list[int]:
    if not all(number.is_integer() for number in numbers(text)):
        raise argparse.ArgumentTypeError(f"{text!r} must be whole numbers, such as 32,64")
    return list(map(int, numbers(text)))


def add_device(parser: argparse.ArgumentParser, device_help: str = DEVICE_HELP) -> None:
    group = parser.add_argument_group("device")
    group.add_argument("--device", help=device_help)
    group.add_argument(
        "--precision",
        type=str.lower,
        choices=("fp32", "tf32", "bf16", "fp16"),
        help="default: bf16 where the device has it. tf32 is fp32 with rounded, faster convolutions",
    )
    group.add_argument(
        "--mode",
        choices=("auto", "eager", "graph", "compile"),
        help="default: graph on a GPU, else eager. compile adds torch.compile; `train` picks it for a long run",
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    group = parser.add_argument_group("reading the data")
    group.add_argument(
        "--layout",
        choices=LAYOUTS,
        help="folders ignores labels files; classes and splits also say what the top folders are",
    )
    group.add_argument("--class-level", type=int, metavar="N", help="the level of nested folders that names the class")
    group.add_argument("--labels", metavar="FILE", help="the labels file, where there are several")
    for name in ("file", "label", "split"):
        group.add_argument(f"--{name}-column", metavar="COLUMN", help=f"the labels file's {name} column")
    group.add_argument("--group", metavar="COLUMN", help="keep pictures with one value (patient, lot) in one split")
    group.add_argument("--validation", type=share, metavar="SIZE", help="a share or a count to hold out (default 15%%)")
    group.add_argument("--split-seed", type=int, metavar="N", help="default 0")
    group.add_argument("--strict", action="store_true", help="stop at a damaged file instead of skipping it")
    group.add_argument("--cache-dir", metavar="DIR", help="for decoded pictures (default: the user's cache folder)")


def collect(kind: type[T], arguments: argparse.Namespace) -> T:
    """A dataclass from the flags that have its fields' names."""
    return kind(**given(arguments, *(field.name for field in fields(kind))))  # type: ignore[arg-type]


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def reading(arguments: argparse.Namespace) -> DataOptions:
    return collect(DataOptions, arguments)
