"""How unlike its training pictures a picture is to a model (Lee et al., arXiv 1807.03888).

The measure is the squared Mahalanobis distance from the picture's features, at unit length, to the nearest class. The
classes share one covariance. Only its main directions are kept, so that it is far smaller than the network.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from scipy.special import stdtrit

from nas.common.errors import explaining
from nas.common.files import check_version
from nas.training.checkpoint import load_tensors, save_tensors

VERSION = 1
FLAGGED_SHARE = 0.05  # of the pictures that are like the validation ones
NOVELTY_PICTURES = 768  # of the training split, if their features have to be worked out for it
_MOST_DIRECTIONS = 96  # with 16, a third fewer strange pictures were flagged. More add little, and enlarge the file
_PICTURES_FOR_A_DIRECTION = 4


class NoveltyMeasure(NamedTuple):
    """For unit features z, the novelty is min(z @ centres + offsets) − |z @ directions|². Over 1 means unknown."""

    directions: np.ndarray  # features × directions
    centres: np.ndarray  # features × classes
    offsets: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        unit = _unit_length(features)
        return (unit @ self.centres + self.offsets).min(1) - np.square(unit @ self.directions).sum(1)

    def save(self, path: Path) -> None:
        save_tensors(
            {name: torch.tensor(each) for name, each in self._asdict().items()}, path, {"version": str(VERSION)}
        )

    @classmethod
    def load(cls, path: Path) -> "NoveltyMeasure":
        tensors, notes = load_tensors(path)
        check_version(notes.get("version"), VERSION, path)
        with explaining(KeyError, f"{path} is damaged"):
            return cls(*(tensors[name].numpy() for name in cls._fields))


def fit_novelty(training: np.ndarray, labels: np.ndarray, validation: np.ndarray) -> NoveltyMeasure:
    """From the features of some training pictures, and of the validation pictures, which set the threshold."""
    unit = _unit_length(training)
    # For several labels or for numbers, all the pictures count as one class.
    classes = np.unique(labels, return_inverse=True)[1] if labels.ndim == 1 else np.zeros(len(unit), int)
    means = np.stack([unit[classes == number].mean(0) for number in range(classes.max() + 1)])
    directions = _discounted_directions(unit - means[classes])
    # Up to a factor, the inverse covariance is I − directions @ directions.T, and z @ z is 1.
    pulled = means - means @ directions @ directions.T
    measure = NoveltyMeasure(directions, -2 * pulled.T, 1 + (pulled * means).sum(1))
    threshold = max(_threshold(measure(validation)), 1e-4)  # float32 cannot tell less from 0
    scaled = (measure.directions / math.sqrt(threshold), measure.centres / threshold, measure.offsets / threshold)
    return NoveltyMeasure(*(np.ascontiguousarray(each, np.float32) for each in scaled))


def _unit_length(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)


def _discounted_directions(deviations: np.ndarray) -> np.ndarray:
    """Those in which a class varies most, each scaled by how much less than the others it counts."""
    pictures, width = deviations.shape
    count = max(1, min(_MOST_DIRECTIONS, width // 2, pictures // _PICTURES_FOR_A_DIRECTION))
    covariance = deviations.T @ deviations / pictures
    variances, vectors = scipy.linalg.eigh(covariance, subset_by_index=(width - count, width - 1))
    other_variance = (np.trace(covariance) - variances.sum()) / max(1, width - count)
    return vectors * np.sqrt(np.clip(1 - other_variance / variances.clip(1e-12), 0, 1))


def _threshold(distances: np.ndarray) -> float:
    """That a new picture of the same kind passes with a chance of FLAGGED_SHARE."""
    count = len(distances)
    rank = math.ceil((count + 1) * (1 - FLAGGED_SHARE))
    if rank <= count:
        return float(np.sort(distances)[rank - 1])
    # Too few pictures reach that far, so their logarithms are taken to be normal.
    logs = np.log(distances.clip(1e-12))
    spread = logs.std(ddof=1) if count > 1 else 1.0
    reach = stdtrit(max(2, count - 1), 1 - FLAGGED_SHARE) * spread * math.sqrt(1 + 1 / count)
    return max(float(distances.max()), math.exp(logs.mean() + reach))
