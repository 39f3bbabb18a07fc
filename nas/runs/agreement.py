"""Estimates with bootstrap intervals: how well rankings of networks agree, and how far two models differ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nas.costs.timed import Timed

_RESAMPLES = 999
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


def _tau(scores: np.ndarray, *references: np.ndarray) -> float:
    from scipy import stats  # slow to import

    taus = [
        stats.kendalltau(scores, other).statistic if np.ptp(scores) and np.ptp(other) else 0 for other in references
    ]
    return float(np.mean(taus))


def _bootstrap(statistic: Callable[..., float], *columns: Sequence[float]) -> Interval:
    arrays = np.array(columns, float)
    draws = np.random.default_rng(0).integers(arrays.shape[1], size=(_RESAMPLES, arrays.shape[1]))
    low, high = np.quantile([statistic(*arrays[:, draw]) for draw in draws], (0.025, 0.975))
    return Interval(statistic(*arrays), float(low), float(high))


def kendall_tau(scores: Sequence[float], *references: Sequence[float]) -> Interval:
    """Averaged over the references, with a percentile bootstrap over networks."""
    return _bootstrap(_tau, scores, *references)


def share_of_ceiling(scores: Sequence[float], first: Sequence[float], second: Sequence[float]) -> Interval:
    """The scores' tau with two long runs, over the tau between those runs."""
    return _bootstrap(lambda own, a, b: _tau(own, a, b) / max(_tau(a, b), 0.05), scores, first, second)


def paired_difference(difference: float, own: Sequence[float], other: Sequence[float]) -> Interval:
    """Between two models' scores, given each one's on the same bootstrap samples of the same pictures."""
    margin = 1.96 * float(np.std(np.subtract(own, other), ddof=1))
    return Interval(difference, difference - margin, difference + margin)


def share_interval(share: float, count: int) -> Interval:
    """Wilson's, which has a width even at 100%."""
    spread = 1.96**2 / count
    centre, margin = share + spread / 2, math.sqrt(spread * (share * (1 - share) + spread / 4))
    return Interval(share, (centre - margin) / (1 + spread), (centre + margin) / (1 + spread))


def score_text(score: float, independent: int | None) -> str:
    """As a headline gives it. A score on few pictures, or on few groups of them, comes with its 95% interval."""
    if not independent or independent >= _A_HANDFUL:
        return f"{score:.1%}"
    interval = share_interval(min(1.0, max(0.0, score)), independent)
    return f"{score:.1%} ({abs(interval.low):.0%} to {interval.high:.0%})"
