"""How unlike its training pictures a picture is to a model (Lee et al., arXiv 1807.03888).

The measure is the squared Mahalanobis distance from the picture's features, at unit length, to the nearest class. The
classes share one covariance. Only its main directions are kept, so that it is far smaller than the network.

A failed camera's frames, which are blank or noise, can lie close to the classes. So each such frame also gets a linear
score that tells it from the usual pictures, if one can.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from scipy.special import stdtrit

from nas.architecture.input import InputSpec
from nas.common.errors import explaining
from nas.common.files import check_version
from nas.training.checkpoint import load_tensors, save_tensors

VERSION = 1
FLAGGED_SHARE = 0.05  # of the pictures that are like the validation ones
NOVELTY_PICTURES = 768  # of the training split, if their features have to be worked out for it
_MOST_DIRECTIONS = 96  # with 16, a third fewer strange pictures were flagged. More add little, and enlarge the file
_PICTURES_FOR_A_DIRECTION = 4
_LEAST_THRESHOLD = 1e-4  # float32 cannot tell less from 0
_NOISE_CONTRASTS = (1.0, 0.5, 0.2)
_CLEAR_GAP = 2.0  # standard deviations of the usual pictures' scores, so that new ones do not raise the alarm


class NoveltyMeasure(NamedTuple):
    """For unit features z, the distance is min(z @ centres + offsets) − |z @ directions|².

    The novelty is the largest of that and z @ alarms + alarm_offsets. Over 1 means unknown.
    """

    directions: np.ndarray  # features × directions
    centres: np.ndarray  # features × classes
    offsets: np.ndarray
    alarms: np.ndarray  # features × failed frames
    alarm_offsets: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        unit = _unit_length(features)
        distances = _distances(unit, self.directions, self.centres, self.offsets)
        return np.maximum(distances, (unit @ self.alarms + self.alarm_offsets).max(1))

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


def failed_frames(input: InputSpec) -> torch.Tensor:
    """Black, grey and white, and noise at three contrasts, since shrinking a noisy frame weakens its noise."""
    noise = torch.rand(len(_NOISE_CONTRASTS), *input.shape, generator=torch.Generator().manual_seed(0))
    noise = 0.5 + (noise - 0.5) * torch.tensor(_NOISE_CONTRASTS).view(-1, 1, 1, 1)
    blank = torch.tensor([0.0, 0.5, 1.0]).view(-1, 1, 1, 1).expand(-1, *input.shape)
    low, high = input.value_range
    return low + (high - low) * torch.cat([blank, noise])


def fit_novelty(training: np.ndarray, labels: np.ndarray, validation: np.ndarray, failed: np.ndarray) -> NoveltyMeasure:
    """From the features of some training pictures, of the validation pictures, and of failed_frames()."""
    unit, validation = _unit_length(training), _unit_length(validation)
    # For several labels or for numbers, all the pictures count as one class.
    classes = np.unique(labels, return_inverse=True)[1] if labels.ndim == 1 else np.zeros(len(unit), int)
    means = np.stack([unit[classes == number].mean(0) for number in range(classes.max() + 1)])
    directions = _discounted_directions(unit - means[classes])
    # Up to a factor, the inverse covariance is I − directions @ directions.T, and z @ z is 1.
    pulled = means - means @ directions @ directions.T
    centres, offsets = -2 * pulled.T, 1 + (pulled * means).sum(1)
    threshold = max(_threshold(_distances(validation, directions, centres, offsets)), _LEAST_THRESHOLD)
    alarms = _alarms(_unit_length(failed), np.concatenate([unit, validation]), directions)
    parts = (directions / math.sqrt(threshold), centres / threshold, offsets / threshold, *alarms)
    return NoveltyMeasure(*(np.ascontiguousarray(each, np.float32) for each in parts))


def _distances(unit: np.ndarray, directions: np.ndarray, centres: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return (unit @ centres + offsets).min(1) - np.square(unit @ directions).sum(1)


def _alarms(failed: np.ndarray, usual: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fisher's discriminant for each frame, scaled to be 0 at the nearest usual picture and 2 at the frame.

    It is always 0 for a frame that is like some usual picture, as a blank one is among pictures of the sea.
    """
    apart = failed - usual.mean(0)
    weights = (apart - apart @ directions @ directions.T).T
    scores = usual @ weights
    gaps = (failed * weights.T).sum(1) - scores.max(0)
    is_clear = gaps > _CLEAR_GAP * scores.std(0) + _LEAST_THRESHOLD
    factors = np.where(is_clear, 2 / gaps.clip(_LEAST_THRESHOLD), 0)
    return weights * factors, -scores.max(0) * factors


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
