"""The one regression by which measured costs are predicted from counts."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize


def fit_weights(
    terms: ArrayLike, measured: ArrayLike, prior: ArrayLike = 0, pull: ArrayLike = 0, lowest: ArrayLike = 0
) -> np.ndarray:
    """Weights for each row's terms, by least squares on relative errors.

    Each weight is at least its `lowest`, and its distance from its `prior` counts as an error too, times its `pull`.
    """
    rows = np.divide(terms, np.reshape(measured, (-1, 1)))
    prior, pull, lowest = (np.broadcast_to(each, rows.shape[1]) for each in (prior, pull, lowest))
    design, wanted = np.vstack([rows, np.diag(pull)]), np.r_[np.ones(len(rows)), pull * prior]
    scale = np.where(design.any(axis=0), np.linalg.norm(design, axis=0), 1)
    return lowest + optimize.nnls(design / scale, wanted - design @ lowest)[0] / scale
