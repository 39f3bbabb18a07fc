"""Parsing and range checks for kernels, widths and the like, shared by search spaces and architecture files."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from nas.common.errors import UserError, allowed, require
from nas.common.units import letters

ACTIVATIONS = ("silu", "relu", "relu6", "gelu", "hardswish")
GATES = ("sigmoid", "hardsigmoid")
DEFAULT_SE = 0.25

MAX_KERNEL = 31
MAX_EXPANSION = 32
MAX_SE = 4
MAX_CHANNELS = 16_384
MAX_LAYERS = 256
MAX_STAGES = 32
MAX_RESOLUTION = 4096
MAX_PARAMS = 2_000_000_000


def _number(value: object) -> float:
    """NaN, which fails every range check, for anything that is not a number."""
    try:
        return float(str(value))
    except ValueError:
        return float("nan")


def _check(is_valid: bool, value: object, name: str, valid: str) -> None:
    require(is_valid, f"{value!r} is not a valid {name}. Allowed: {valid}")


def whole_number(name: str, low: int, high: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        number = _number(value)
        _check(low <= number <= high and number.is_integer(), value, name, f"a whole number from {low} to {high}")
        return int(number)

    return read


def kernel(value: object) -> int:
    square = re.fullmatch(r"\s*(\d+)\s*[xX×]\s*\1\s*", str(value))
    size = _number(square[1] if square else value)
    _check(
        1 <= size <= MAX_KERNEL and size % 2 == 1,
        value,
        "kernel",
        f"an odd size up to {MAX_KERNEL}, such as 3, 5 or 3x3",
    )
    return int(size)


def expansion(value: object) -> float:
    ratio = _number(value)
    _check(1 <= ratio <= MAX_EXPANSION, value, "expansion", f"1 to {MAX_EXPANSION}, such as 1, 4 or 6")
    return int(ratio) if ratio.is_integer() else ratio


def se(value: object) -> float | None:
    """The squeeze-excite ratio. None leaves it to the block kind."""
    if value is None or str(value).lower() == "auto":
        return None
    ratio = DEFAULT_SE * value if isinstance(value, bool) else _number(value)
    _check(0 <= ratio <= MAX_SE, value, "SE ratio", f"0 to {MAX_SE} (such as 0.25), true, false or auto")
    return ratio


def activation(value: object) -> str | None:
    """None leaves it to the block kind."""
    if value is None or str(value).lower() == "auto":
        return None
    name = letters(value)
    return one_of("activation", ACTIVATIONS)("silu" if name == "swish" else name)


def one_of(name: str, values: Sequence[Any]) -> Callable[[object], Any]:
    def read(value: object) -> Any:
        for each in values:
            if str(each).lower() == str(value).strip().lower() or _number(each) == _number(value):
                return each
        raise UserError(f"{value!r} is not a valid {name}. {allowed(value, map(str, values))}")

    return read


gate = one_of("gate", GATES)
stride = whole_number("stride", 1, 2)
channels = whole_number("number of channels", 1, MAX_CHANNELS)
head = whole_number("head width", 0, MAX_CHANNELS)  # 0 leaves the head's convolution out
layers = whole_number("number of layers", 1, MAX_LAYERS)
resolution = whole_number("resolution", 8, MAX_RESOLUTION)
classes = whole_number("number of classes", 1, 1_000_000)
