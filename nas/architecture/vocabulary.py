"""The values that each part of a network may take, read as people write them. Spaces and architectures share it."""

import re
from collections.abc import Callable
from typing import Any

from nas.errors import UserError, allowed

MBCONV = "mbconv"
FUSED = "fused_mbconv"
DEFAULT_SE = 0.25

MAX_KERNEL = 31
MAX_EXPANSION = 32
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


def whole_number(name: str, low: int, high: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        number = _number(value)
        if not (low <= number <= high and number.is_integer()):
            raise UserError(f"{value!r} is not a valid {name}. Allowed: a whole number from {low} to {high}")
        return int(number)

    return read


def block(value: object) -> str:
    kinds = {"mbconv": MBCONV, "fusedmbconv": FUSED, "fused": FUSED}
    kind = kinds.get(re.sub(r"[\W_]", "", str(value)).lower())
    if kind is None:
        raise UserError(f"{value!r} is not a block. {allowed(value, (MBCONV, FUSED))}")
    return kind


def kernel(value: object) -> int:
    square = re.fullmatch(r"\s*(\d+)\s*[xX×]\s*\1\s*", str(value))
    size = _number(square[1] if square else value)
    if not (1 <= size <= MAX_KERNEL and size % 2 == 1):
        raise UserError(
            f"{value!r} is not a valid kernel. Allowed: an odd size up to {MAX_KERNEL}, such as 3, 5 or 3x3"
        )
    return int(size)


def expansion(value: object) -> float:
    ratio = _number(value)
    if not 1 <= ratio <= MAX_EXPANSION:
        raise UserError(f"{value!r} is not a valid expansion. Allowed: 1 to {MAX_EXPANSION}, such as 1, 4 or 6")
    return int(ratio) if ratio.is_integer() else ratio


def se(value: object) -> float | None:
    """None leaves it to the block: 0.25 in MBConv and none in Fused-MBConv, as in the released networks."""
    if value is None or str(value).lower() == "auto":
        return None
    ratio = DEFAULT_SE * value if isinstance(value, bool) else _number(value)
    if not 0 <= ratio <= 1:
        raise UserError(f"{value!r} is not a valid SE ratio. Allowed: 0 to 1 (such as 0.25), true, false or auto")
    return ratio


stride = whole_number("stride", 1, 2)
channels = whole_number("number of channels", 1, MAX_CHANNELS)
layers = whole_number("number of layers", 1, MAX_LAYERS)
resolution = whole_number("resolution", 8, MAX_RESOLUTION)
classes = whole_number("number of classes", 1, 1_000_000)

STAGE_KEYS: dict[str, Callable[[object], Any]] = {
    "block": block,
    "kernel": kernel,
    "expansion": expansion,
    "stride": stride,
    "channels": channels,
    "layers": layers,
    "se": se,
}
