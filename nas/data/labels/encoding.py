"""The labels as the numbers that a network learns."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas.common.errors import UserError, allowed, require
from nas.data.catalog import SEPARATOR, Catalog
from nas.data.labels.targets import parts
from nas.tasks import CLASSIFICATION, MULTILABEL
from nas.tasks.regression import needs_float64


class Encoded(NamedTuple):
    """As the fields of Dataset that have these names."""

    classes: list[str]
    labels: np.ndarray
    targets: np.ndarray


def encode_labels(
    catalog: Catalog, classes: Sequence[str], readable: np.ndarray, training: np.ndarray, digests: np.ndarray
) -> Encoded:
    """`classes` are a trained model's, when there is one. `readable` and `training` are masks of the pictures."""
    owner = "the model" if classes else "the training split"
    if catalog.task == CLASSIFICATION:
        names = list(classes) or _class_names(catalog.labels, training)
        labels = _label_indices(catalog, range(len(readable)), catalog.labels, names, readable, owner)
        return Encoded(names, labels, targets=labels)
    if catalog.task == MULTILABEL:
        names, targets = _label_sets(catalog, list(classes), readable, training, digests, owner)
        return Encoded(names, _rarest(targets), targets)
    return _quantities(catalog, list(classes))


def _quantities(catalog: Catalog, classes: list[str]) -> Encoded:
    targets = np.array([label.split(SEPARATOR) for label in catalog.labels], float)
    if not needs_float64(targets.mean(axis=0), targets.std(axis=0)):
        targets = targets.astype(np.float32)
    titles = catalog.label_titles
    is_same = not classes or classes == titles or len(classes) == len(titles) == 1
    require(is_same, f"the model predicts {', '.join(classes)}. Name those in --label-column")
    return Encoded(classes or titles, np.zeros(len(targets), np.int64), targets)


def _label_sets(
    catalog: Catalog, names: list[str], readable: np.ndarray, training: np.ndarray, digests: np.ndarray, owner: str
) -> tuple[list[str], np.ndarray]:
    pairs = [(index, label) for index, labels in enumerate(catalog.labels) for label in parts(labels)]
    require(bool(pairs), "no picture has a label")
    pictures, labels = np.array([index for index, _ in pairs]), [label for _, label in pairs]
    names = names or _sorted({label for label, wanted in zip(labels, training[pictures], strict=True) if wanted})
    # With a folder for each label, a picture that has several is there once for each.
    copies = np.unique(digests, return_inverse=True)[1]
    targets = np.zeros((copies.max() + 1, len(names)), np.float32)
    targets[copies[pictures], _label_indices(catalog, pictures.tolist(), labels, names, readable[pictures], owner)] = 1
    return names, targets[copies]


def _rarest(targets: np.ndarray) -> np.ndarray:
    """Each picture's rarest label, or one past the last if it has none. It stratifies the splits."""
    counts = np.where(targets > 0, targets.sum(axis=0), np.inf)
    return np.where(targets.any(axis=1), counts.argmin(axis=1), targets.shape[1])


def _class_names(labels: list[str], training: np.ndarray) -> list[str]:
    names = {label for label, wanted in zip(labels, training, strict=True) if wanted}
    require(len(names) > 1, f"only one class was found ({min(names)}), and classification needs at least two")
    return _sorted(names)


def _sorted(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name))


def _label_indices(
    catalog: Catalog, pictures: Sequence[int], texts: list[str], names: list[str], readable: np.ndarray, owner: str
) -> np.ndarray:
    spellings = Counter(name.casefold() for name in names)
    index = {name.casefold(): number for number, name in enumerate(names) if spellings[name.casefold()] == 1}
    index |= {name: number for number, name in enumerate(names)}
    labels = np.array([index.get(label, index.get(label.casefold(), -1)) for label in texts], np.int64)
    unknown = np.flatnonzero((labels < 0) & readable)
    if len(unknown):
        label = texts[unknown[0]]
        picture = catalog.pictures.name(pictures[unknown[0]])
        advice = "Rename or remove it"
        if owner == "the model":
            advice += ", or teach it with `nas fit DATA --init FIT`"
        raise UserError(
            f"the class {label!r} (of {picture}) is not in {owner}. {advice}. " + allowed(label, names)[:400]
        )
    return labels.clip(0)
