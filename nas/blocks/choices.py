"""Parsing and range checks for kernels, widths and the like, shared by search spaces and architecture files."""

import re

from nas.common.errors import UserError, explaining, require
from nas.common.units import letters, number, one_of, whole_number, within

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


def kernel(value: object) -> int:
    square = re.fullmatch(r"\s*(\d+)\s*[xX×]\s*\1\s*", str(value))
    size = whole_number(square[1] if square else value)
    require(size in range(1, MAX_KERNEL + 1, 2), f"{value} is not an odd size up to {MAX_KERNEL}, such as 3, 5 or 3x3")
    return size


def expansion(value: object) -> float:
    ratio = within(number, 1, MAX_EXPANSION)(value)
    return int(ratio) if ratio.is_integer() else ratio


def se(value: object) -> float | None:
    """The squeeze-excite ratio. None leaves it to the block kind."""
    if value is None or str(value).lower() == "auto":
        return None
    with explaining(UserError, "this takes a ratio such as 0.25, true, false or auto"):
        return DEFAULT_SE * value if isinstance(value, bool) else within(number, 0, MAX_SE)(value)


def activation(value: object) -> str | None:
    """None leaves it to the block kind."""
    if value is None or (name := letters(value)) == "auto":
        return None
    return _activation("silu" if name == "swish" else name)


_activation = one_of(ACTIVATIONS)
gate = one_of(GATES)
stride = within(whole_number, 1, 2)
channels = within(whole_number, 1, MAX_CHANNELS)
head = within(whole_number, 0, MAX_CHANNELS)  # 0 leaves the head's convolution out
layers = within(whole_number, 1, MAX_LAYERS)
resolution = within(whole_number, 8, MAX_RESOLUTION)
classes = within(whole_number, 1, 1_000_000)
