"""How well rankings of networks agree, as Kendall's tau with a bootstrap interval."""

from collections.abc import Callable, Sequence

import numpy as np

from nas.statistics.intervals import Interval

_RESAMPLES = 999


def kendall_tau(scores: Sequence[float], *others: Sequence[float]) -> Interval:
    """The mean tau between `scores` and each of the others."""
    return _bootstrap(_tau, scores, *others)


def share_of_ceiling(scores: Sequence[float], first: Sequence[float], second: Sequence[float]) -> Interval:
    """The scores' tau with two long runs, over the noise ceiling, which is the tau between those runs."""
    return _bootstrap(lambda own, a, b: _tau(own, a, b) / max(_tau(a, b), 0.05), scores, first, second)


def _tau(scores: np.ndarray, *others: np.ndarray) -> float:
    from scipy import stats  # slow to import

    taus = [stats.kendalltau(scores, other).statistic if np.ptp(scores) and np.ptp(other) else 0 for other in others]
    return float(np.mean(taus))


def _bootstrap(statistic: Callable[..., float], *columns: Sequence[float]) -> Interval:
    """A percentile bootstrap over networks. Each column has a value for each network."""
    arrays = np.array(columns, float)
    draws = np.random.default_rng(0).integers(arrays.shape[1], size=(_RESAMPLES, arrays.shape[1]))
    low, high = np.quantile([statistic(*arrays[:, draw]) for draw in draws], (0.025, 0.975))
    return Interval(statistic(*arrays), float(low), float(high))
