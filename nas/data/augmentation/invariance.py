"""Deciding from the data which kinds of augmentation keep the label.

A cheap model, ridge regression on patch features, is fitted with and without each kind. Both are scored on unchanged
pictures that they were not fitted to, so a kind is blamed only if training with it makes a class or target worse.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nas.common.progress import log
from nas.data.augmentation.augment import Augmentation, augment, resize
from nas.data.catalog import TRAIN
from nas.data.dataset import Dataset
from nas.data.pictures.pixels import Shape
from nas.data.pictures.survey import same_area
from nas.data.splits import places_in_class
from nas.tasks import REGRESSION

_PICTURES, _SIZE = 1200, 40
_FILTERS, _PATCH = 48, 5
_RIDGE = 0.1  # relative to a picture's similarity to itself
_LEAST_EXPLAINED = 0.45  # a class that is hardly learnt is judged as if this much were, since its share is noisy
_SURE = 3.5  # standard errors, since every class is tested
# A squared error may grow by this factor, and by this share of the variance besides.
_ALLOWED_FOR_TARGETS, _ALLOWED_FOR_CLASSES = (1.5, 0.01), (2.5, 0.08)


class _Kind(NamedTuple):
    change: dict[str, float]  # what is tried
    off: dict[str, float]  # the recipe's keys that turn it off
    tolerated: float  # the share of a class's explained variance that may be lost


# The cheap model needs its pictures aligned more than a network does, so moving them is blamed only for a large loss.
_KINDS = {
    "mirroring": _Kind({"flip": True}, {"flip": False}, 0.35),
    "shifting": _Kind({"shift": 0.125}, {"shift": 0, "min_area": 1, "randaugment": 0}, 0.7),
    "cropping": _Kind({"min_area": 0.4}, {"min_area": 1}, 0.7),
    "changing colours": _Kind({"randaugment": 5, "jitter": 0.4}, {"randaugment": 0, "jitter": 0}, 0.35),
}
_DECIDED: dict[tuple[str, str], dict[str, float]] = {}


def keys_for(images: Dataset, shape: Shape) -> dict[str, float]:
    """The recipe keys in which this data must differ from the built-in recipes."""
    if (key := (images.fingerprint, shape.framing)) not in _DECIDED:
        harmed = harmed_outputs(images, shape)
        phrases = (f"{kind} harms {harmed[kind]!r}" if kind in harmed else f"{kind} is safe" for kind in _KINDS)
        advice = ". What harms is off unless you ask for it" if harmed else ""
        log.info("Augmentation: %s%s", "; ".join(phrases), advice)
        _DECIDED[key] = {name: value for kind in harmed for name, value in _KINDS[kind].off.items()}
        if images.is_imbalanced:
            log.info("The classes are imbalanced, so by default they count equally, in training and in accuracy")
            _DECIDED[key]["balanced"] = True
    return _DECIDED[key]


@torch.no_grad()
def harmed_outputs(images: Dataset, shape: Shape) -> dict[str, str]:
    """For each kind that harms any, the class, label or target that suffers most surely."""
    train = images.splits[TRAIN]
    kinds = np.c_[images.copies[train], images.labels[train]]  # a mirror image with another label is the best evidence
    train = train[np.sort(np.unique(kinds, axis=0, return_index=True)[1])]
    train = train[np.argsort(places_in_class(images.labels[train]), kind="stable")[:_PICTURES]]
    examples = images.select(train, images.decoded.shape or shape)
    size = min(examples.shape.size, same_area(_SIZE, shape.aspect))
    parts = np.array_split(np.arange(len(train)), -(-len(train) // 100))
    pictures = torch.cat([resize(torch.from_numpy(examples.read(part)).permute(0, 3, 1, 2), size) for part in parts])
    targets = torch.from_numpy(examples.labels)
    targets = (F.one_hot(targets, len(images.classes)) if targets.ndim == 1 else targets).double()
    targets = ((targets - targets.mean(0)) / targets.std(0).clamp_min(1e-30)).float()
    plain, harmed = Augmentation(size=size, flip=False, shift=0), dict[str, str]()
    is_odd = torch.from_numpy(places_in_class(images.labels[train]) % 2 == 1)
    factor, floor = _ALLOWED_FOR_TARGETS if images.task.name == REGRESSION else _ALLOWED_FOR_CLASSES
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        features = _PatchFeatures(unchanged := augment(pictures, plain))
        clean = features(unchanged)
        before = _left_out_errors(clean, clean, targets)
        for name, kind in _KINDS.items():
            changed = features(augment(pictures, replace(plain, **kind.change)))  # type: ignore[arg-type]
            rise = _left_out_errors(changed, clean, targets) - before
            allowed = (factor - 1) * before.mean(0) + floor
            if images.task.name != REGRESSION:
                allowed = allowed.minimum(kind.tolerated * (1 - before.mean(0)).clamp_min(_LEAST_EXPLAINED))
            if (output := _most_harmed(rise, allowed, is_odd)) is not None:
                harmed[name] = images.classes[output]
    return harmed


def _most_harmed(rise: Tensor, allowed: Tensor, is_odd: Tensor) -> int | None:
    """`rise` is in each picture's squared error, for each output."""
    sureness = _sureness(rise, allowed)
    if sureness.max() > _SURE:
        return int(sureness.argmax())
    # Among many classes, each has too few pictures to be sure of. Half of them pick suspects, and the rest judge those.
    suspects = rise[~is_odd].mean(0) > allowed
    together = rise[is_odd][:, suspects].sum(1, keepdim=True)
    return int(sureness.argmax()) if _sureness(together, allowed[suspects].sum()) > _SURE else None


def _sureness(rise: Tensor, allowed: Tensor) -> Tensor:
    """In standard errors, or 0 where the mean rise is allowed."""
    if len(rise) < 2:  # there is no spread to judge it by
        return rise.new_zeros(rise.shape[1])
    return (rise.mean(0) > allowed) * rise.mean(0) / (rise.std(0) + 1e-9) * len(rise) ** 0.5


class _PatchFeatures:
    """Responses to whitened patches of the pictures themselves (Coates et al., 2011), and a coarse copy of each."""

    def __init__(self, pictures: Tensor) -> None:
        self._mean, self._std = pictures.mean((0, 2, 3), keepdim=True), pictures.std((0, 2, 3), keepdim=True) + 1e-12
        patches = F.unfold((pictures[:200] - self._mean) / self._std, _PATCH, stride=3).transpose(1, 2).flatten(0, 1)
        values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
        chosen = patches[torch.multinomial(patches.std(1) ** 2 + 1e-9, _FILTERS, replacement=True)]
        self._filters = (chosen @ vectors / (values.clamp_min(0) + 0.3) @ vectors.T).view(_FILTERS, -1, _PATCH, _PATCH)
        self._scales: list[tuple[Tensor, Tensor]] = []

    def __call__(self, pictures: Tensor) -> Tensor:
        """Each group of features has the same weight, as measured on the first pictures that are given."""
        groups = [torch.cat(each) for each in zip(*map(self._groups, pictures.split(100)), strict=True)]
        self._scales = self._scales or [(each.mean(0), each.var(0).sum().sqrt() + 1e-9) for each in groups]
        return torch.cat([(each - mean) / norm for each, (mean, norm) in zip(groups, self._scales, strict=True)], 1)

    def _groups(self, pictures: Tensor) -> list[Tensor]:
        pictures = (pictures - self._mean) / self._std
        responses = F.conv2d(pictures, self._filters, stride=1 + (min(pictures.shape[2:]) > 20))
        grid = torch.cat([F.adaptive_avg_pool2d(each.relu(), 3) for each in (responses, -responses)], 1)
        return [each.flatten(1) for each in (grid.mean((2, 3)).sqrt(), grid.sqrt(), F.adaptive_avg_pool2d(pictures, 8))]


def _left_out_errors(fitted: Tensor, clean: Tensor, targets: Tensor) -> Tensor:
    """Each unchanged picture's squared errors, under the model that is fitted to all the other rows of `fitted`."""
    fitted, clean = fitted - fitted.mean(0), clean - fitted.mean(0)
    kernel, cross = fitted @ fitted.T + 1, clean @ fitted.T + 1
    kernel.diagonal().add_(_RIDGE * kernel.diagonal().mean())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    weights = inverse @ targets
    return (cross @ weights - ((cross * inverse).sum(1) / inverse.diagonal())[:, None] * weights - targets) ** 2
