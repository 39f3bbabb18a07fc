"""A Gaussian process for log accuracy, with a linear and an RBF kernel for each feature group of Encoding.views()."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

Views = Sequence[np.ndarray]  # for each view, networks × features, scaled to a squared length of about 1

# Prior standard deviations of log accuracy: linear and RBF for each view, then the noise between seeds.
ACCURACY_PRIOR = np.array([0.03, 0.025, 0.018, 0.007, 0.014, 0.004, 0.011, 0.005, 0.007])
# The same for the error of a predicted log step time. Counts already explain size, so single choices matter most.
STEP_TIME_PRIOR = np.array([0.02, 0.01, 0.05, 0.005, 0.03, 0.005, 0.15, 0.02, 0.015])
_PRIOR_WIDTH = 0.8  # the prior spread of each log standard deviation, around a scale that they share
_SCALE_WIDTH = 1.0  # the prior spread of that log scale, which varies much more between datasets
_LENGTH = 1.5
_MAX_FITTED = 120  # networks used to fit the deviations


def _kernels(first: Views, second: Views) -> list[np.ndarray]:
    kernels = []
    for a, b in zip(first, second, strict=True):
        kernels += [a @ b.T, np.exp(cdist(a, b, "sqeuclidean") / (-2 * _LENGTH**2))]
    return kernels


class Surrogate:
    def __init__(
        self, views: Views, values: np.ndarray, extra_noise: np.ndarray, prior: np.ndarray = ACCURACY_PRIOR
    ) -> None:
        """`extra_noise` is each value's added noise variance: 0 for a complete trial, more for a forecast."""
        self._views, self._values, self._extra, self._centre = views, values, extra_noise, values.mean()
        fitted = np.linspace(0, len(values) - 1, min(len(values), _MAX_FITTED)).astype(int)
        some = [view[fitted] for view in views]
        self._variances = _fit_variances(
            _kernels(some, some), values[fitted] - self._centre, extra_noise[fitted], prior
        )
        self._factorise()

    def _covariance(self, first: Views, second: Views) -> np.ndarray:
        parts = zip(self._variances, _kernels(first, second), strict=False)
        return sum((variance * kernel for variance, kernel in parts), np.array(_mean_variance(self._variances)))

    def _factorise(self) -> None:
        covariance = self._covariance(self._views, self._views) + np.diag(self._variances[-1] + self._extra)
        self._root = linalg.cholesky(covariance, lower=True)
        self._weights = linalg.cho_solve((self._root, True), self._values - self._centre)

    def predict(self, views: Views) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation, without the noise."""
        cross = self._covariance(views, self._views)
        prior = _mean_variance(self._variances) + sum(
            linear * (view**2).sum(axis=1) + rbf
            for view, linear, rbf in zip(views, self._variances[:-1:2], self._variances[1::2], strict=True)
        )
        explained = (linalg.solve_triangular(self._root, cross.T, lower=True, check_finite=False) ** 2).sum(axis=0)
        return self._centre + cross @ self._weights, np.sqrt(np.maximum(prior - explained, 1e-12))

    def add_pending(self, views: Views) -> None:
        """Add running trials with pessimistic values (mean - 1 std), so that parallel proposals avoid them."""
        mean, deviation = self.predict(views)
        self._views = [np.vstack(pair) for pair in zip(self._views, views, strict=True)]
        self._values = np.concatenate([self._values, mean - deviation])
        self._extra = np.concatenate([self._extra, np.zeros(len(mean))])
        self._factorise()


def _mean_variance(variances: np.ndarray) -> float:
    """The variance of the constant kernel, which models the unknown overall mean."""
    return float(4 * variances.sum())


def _fit_variances(
    kernels: list[np.ndarray], values: np.ndarray, extra_noise: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """The most probable variances, under log-normal priors."""
    parts = np.array([*kernels, np.eye(len(values))]) + 4
    precision = np.linalg.inv(_PRIOR_WIDTH**2 * np.eye(len(prior)) + _SCALE_WIDTH**2)

    def cost(shift: np.ndarray) -> tuple[float, np.ndarray]:
        variances = (prior * np.exp(shift)) ** 2
        root = linalg.cho_factor(
            np.tensordot(variances, parts, 1) + np.diag(extra_noise), lower=True, check_finite=False
        )
        inverse = linalg.cho_solve(root, np.eye(len(values)), check_finite=False)
        weights = inverse @ values
        value = values @ weights / 2 + np.log(np.diag(root[0])).sum() + shift @ precision @ shift / 2
        return value, variances * np.tensordot(parts, inverse - np.outer(weights, weights)) + precision @ shift

    bounds = [(-3, 4)] * len(prior)
    found = optimize.minimize(cost, np.zeros(len(prior)), jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-4)
    return (prior * np.exp(found.x)) ** 2
