"""Reading values as people type them, such as 10m, 500k or 85%. Each reader also takes the plain Python value."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nas.common.errors import UserError, allowed, located, require

ABOVE_ZERO = math.ulp(0)


def _with_units(value: object, units: dict[str, float], example: str) -> float:
    if hasattr(value, "__float__") and not isinstance(value, bool | np.generic):  # float32's 0.1 is read as 0.1
        return float(value)  # type: ignore[arg-type]
    compact = re.sub(r"(?<![\d\s])\s+|\s+(?![\d\s])|_", "", str(value).strip().lower())  # "16 24" is not 1624
    terms = re.findall(r"((?:^[-+])?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)([a-z%]*)", compact)
    is_whole = terms and "".join(map("".join, terms)) == compact and all(unit for _, unit in terms[:-1])
    if not is_whole or any(unit not in units for _, unit in terms):
        raise UserError(f"{value!r} is not understood. Write it as {example}")
    return sum(float(number) * units[unit] for number, unit in terms)


def number(value: object) -> float:
    return _with_units(value, {"": 1}, "a number")


def whole_number(value: object) -> int:
    if re.fullmatch(r"\s*-?\d+\s*", str(value)):  # exactly, since a float would round a large seed
        return int(str(value))
    found = _with_units(value, {"": 1}, "a whole number")
    require(found.is_integer(), f"{value!r} is not a whole number")
    return int(found)


def within(read: Callable[[Any], Any], low: float, high: float = math.inf, why: str = "") -> Callable[[Any], Any]:
    """A reader that also checks a range. With a `low` of ABOVE_ZERO, 0 itself is left out."""
    if low == ABOVE_ZERO:
        bounds = "above 0" if math.isinf(high) else f"above 0 and at most {high:,}"
    else:
        bounds = f"{low:,} or more" if math.isinf(high) else f"{low:,} to {high:,}"

    def checked(value: object) -> Any:
        require(low <= (found := read(value)) <= high and math.isfinite(found), f"must be {bounds}, not {value}{why}")
        return found

    return checked


def seconds(value: object) -> float:
    units: dict[str, float] = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    return _with_units(value, units, "90 (seconds), 10m or 1h30m")


def amount(value: object) -> float:
    value = re.sub(r"[, ](?=\d{3}(?!\d))", "", value) if isinstance(value, str) else value
    return _with_units(value, {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}, "500000, 500k or 0.5M")


def share(value: object) -> float:
    return _with_units(value, {"": 1, "%": 0.01}, "0.85 or 85%")


def probability(value: object) -> float:
    require(0 <= (found := share(value)) <= 1, f"is a share from 0 to 1, such as 0.85 or 85%, not {value}")
    return found


count = within(whole_number, ABOVE_ZERO)
duration = within(seconds, ABOVE_ZERO)
positive = within(number, ABOVE_ZERO)
positive_amount = within(amount, ABOVE_ZERO)


def one_of(values: Iterable[Any]) -> Callable[[object], Any]:
    """A reader of one of these values. Case plays no part, and 3.0 is 3."""
    by_spelling = {_spelling(each): each for each in values}

    def read(value: object) -> Any:
        if _spelling(value) not in by_spelling:
            raise UserError(f"{value} is unknown. {allowed(value, map(str, by_spelling.values()))}")
        return by_spelling[_spelling(value)]

    return read


def _spelling(value: object) -> str:
    with suppress(ValueError):
        return str(float(str(value)))
    return str(value).strip().lower()


def listed(value: object) -> list[Any]:
    if isinstance(value, str):
        return value.split(",")
    return list(value) if isinstance(value, Iterable) else [value]


def numbers(value: object) -> list[float]:
    return [_with_units(item, {"": 1}, "20,40,80") for item in listed(value)]


def whole_numbers(value: object) -> list[int]:
    return list(map(whole_number, listed(value)))


def words(value: object) -> list[str]:
    return [str(item).strip() for item in listed(value)]


def boolean(value: object) -> bool:
    word = str(value).strip().lower()
    require(word in ("true", "yes", "on", "1", "false", "no", "off", "0"), f"{value!r} is not true or false")
    return word in ("true", "yes", "on", "1")


def switch(value: object) -> bool:
    """A boolean that has both a flag and its --no- form, since its default depends on the data."""
    return boolean(value)


def letters(name: object) -> str:
    """What is compared when a name is looked up, so that `Fused-MBConv` finds `fused_mbconv`."""
    return re.sub(r"[\W_]", "", str(name).lower())


def is_none(value: object) -> bool:
    """Whether the user wrote `none`, as for a donor or a column."""
    return isinstance(value, str) and value.strip().lower() == "none"


def text(value: object) -> str:
    require(not isinstance(value, dict | list), f"{value!r} must be one value")
    return str(value)


def path(value: object) -> Any:
    require(isinstance(value, str | os.PathLike), f"{value!r} is not a path. Put it in quotes")
    return value


def assignments(value: object) -> dict[str, Any]:
    """A mapping, or NAME=VALUE words."""
    pairs = value.items() if isinstance(value, Mapping) else [str(item).partition("=")[::2] for item in listed(value)]
    require(all(given != "" for _, given in pairs), f"{value!r} must be NAME=VALUE")
    return {str(name).strip(): given for name, given in pairs}


def named(read: Callable[[Any], Any]) -> Callable[[object], dict[str, Any]]:
    """A reader of NAME=VALUE words, or of a mapping."""
    return lambda value: {name: located(name)(read)(given) for name, given in assignments(value).items()}


class Resolution(int):
    """A picture's short side. `sides` has its height and width, if both were given."""

    sides: tuple[int, int] | None = None

    def __new__(cls, height: int, width: int | None = None) -> "Resolution":
        self = super().__new__(cls, min(height, width or height))
        self.sides = None if width is None else (height, width)
        return self

    @property
    def text(self) -> str:
        return "x".join(map(str, self.sides or [self]))


def resolution(value: object) -> Resolution:
    """64, or 64x256 for the height and width."""
    if isinstance(value, Resolution):
        return value
    sides = list(value) if isinstance(value, list | tuple) else re.split("[x×]", str(value).lower().removesuffix("px"))
    require(
        len(sides) in (1, 2) and all(re.fullmatch(r"\s*\d+(\.0)?\s*", str(side)) for side in sides),
        f"{value!r} is not a valid resolution. Write it as 64 or 64x256",
    )
    require(
        all(8 <= whole_number(side) <= 4096 for side in sides),
        f"{value!r} is not a valid resolution. Allowed: 8 to 4096 pixels a side",
    )
    return Resolution(*map(whole_number, sides))
