"""Estimates with 95% intervals: of a score, and of the difference between two models' scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nas.costs.timed import Timed

_A_HANDFUL = 100  # with more, an interval is within 10 points


@dataclass(frozen=True)
class Interval:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def relative_error(self) -> float:
        return (self.high - self.low) / 2 / self.value

    def times(self, factor: float) -> "Interval":
        return Interval(self.value * factor, self.low * factor, self.high * factor)

    def as_timed(self) -> Timed:
        return Timed(self.value, self.low, self.high)


def paired_difference(difference: float, own: Sequence[float], other: Sequence[float]) -> Interval:
    """Between two models' scores, given each one's on the same bootstrap samples of the same pictures."""
    margin = 1.96 * float(np.std(np.subtract(own, other), ddof=1))
    return Interval(difference, difference - margin, difference + margin)


def share_interval(share: float, count: int) -> Interval:
    """Wilson's, which has a width even at 100%."""
    spread = 1.96**2 / count
    centre = share + spread / 2
    margin = math.sqrt(spread * (share * (1 - share) + spread / 4))
    return Interval(share, (centre - margin) / (1 + spread), (centre + margin) / (1 + spread))


def score_text(score: float, independent: int | None) -> str:
    """As a headline gives it. A score on few pictures, or on few groups of them, comes with its 95% interval."""
    if not independent or independent >= _A_HANDFUL:
        return f"{score:.1%}"
    interval = share_interval(min(1.0, max(0.0, score)), independent)
    return f"{score:.1%} ({abs(interval.low):.0%} to {interval.high:.0%})"
