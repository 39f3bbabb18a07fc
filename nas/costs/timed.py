"""A measured time with its interval, and how records keep and tables show one."""

from collections.abc import Mapping
from typing import Self

Intervals = dict[str, tuple[float, float]]  # the low and high ends of each measured time, by the time's name


class Timed(float):
    """Milliseconds that were measured, with their 95% interval. It is a float, so it passes wherever a cost does."""

    low: float
    high: float

    def __new__(cls, value: float, low: float, high: float) -> Self:
        timed = super().__new__(cls, value)
        timed.low, timed.high = low, high
        return timed

    def __getnewargs__(self) -> tuple[float, float, float]:  # type: ignore[override]
        return float(self), self.low, self.high


def scaled(ms: float, factor: float) -> float:
    """With its interval, if it has one."""
    return Timed(factor * ms, factor * ms.low, factor * ms.high) if isinstance(ms, Timed) else factor * ms


def intervals_of(times: Mapping[str, float | None]) -> Intervals:
    """Of those that were measured. A predicted time, or any other cost, is a plain float."""
    return {name: (time.low, time.high) for name, time in times.items() if isinstance(time, Timed)}


def with_margin(ms: float | None, interval: tuple[float, float] | None, decimals: int) -> str | None:
    """Such as `23.1 ±3%`, where the margin is half the interval's width."""
    if ms is None:
        return None
    if interval is None:
        return f"{ms:.{decimals}f}"
    low, high = interval
    return f"{ms:.{decimals}f} ±{max(0.01, (high - low) / 2 / ms):.0%}"
