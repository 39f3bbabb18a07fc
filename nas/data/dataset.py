"""A catalog decoded, given class indices, and split."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from nas.architecture.input import InputSpec
from nas.data.cache import Decoded, decode, refuse_skipped
from nas.data.catalog import SPLITS, TRAIN, VALIDATION, Catalog, Skipped
from nas.data.decoding import Shape
from nas.data.options import DataOptions
from nas.data.splits import complete_splits, inseparable_units, shuffled_by_content, stratified_subset
from nas.errors import UserError, allowed, require


class Store(Protocol):
    def read(self, rows: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Examples:
    """Labelled pictures of one shape, read on demand."""

    store: Store
    rows: np.ndarray
    labels: np.ndarray
    input: InputSpec

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, positions: np.ndarray) -> np.ndarray:
        return self.store.read(self.rows[positions])

    def part(self, positions: slice) -> "Examples":
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])


@dataclass(frozen=True)
class ImageData:
    catalog: Catalog
    options: DataOptions
    decoded: Decoded
    classes: list[str]
    labels: np.ndarray  # for each picture of the catalog
    splits: dict[str, np.ndarray]  # indices into the catalog

    @property
    def digests(self) -> np.ndarray:
        return np.asarray(self.decoded.facts["digest"])

    @property
    def skipped(self) -> list[Skipped]:
        return self.catalog.missing + self.decoded.skipped

    @property
    def fingerprint(self) -> str:
        """Identifies the pictures, labels and splits by content, wherever they are stored."""
        digest = hashlib.sha256("\0".join(self.classes).encode())
        for indices in self.splits.values():
            digest.update(
                b"/" + self.digests[indices].astype("<u8").tobytes() + self.labels[indices].astype("<i8").tobytes()
            )
        return digest.hexdigest()[:16]

    def examples(self, split: str, shape: Shape, limit: int | None = None) -> Examples:
        return self.select(stratified_subset(self.splits[split], self.labels, limit), shape)

    def select(self, indices: np.ndarray, shape: Shape) -> Examples:
        if self.decoded.shape == shape:
            return Examples(self.decoded, indices, self.labels[indices], shape.input)
        store = decode(self.catalog.pictures, np.sort(indices), shape, self.options.cache, strict=True)
        return Examples(store, np.searchsorted(store.indices, indices), self.labels[indices], shape.input)


def load(catalog: Catalog, options: DataOptions, shape: Shape | None = None, classes: Sequence[str] = ()) -> ImageData:
    """Check every picture, keeping its pixels if `shape` is given. With a model's `classes`, no split is made."""
    if options.strict:
        refuse_skipped(catalog.missing)
    decoded = decode(catalog.pictures, np.arange(len(catalog.pictures)), shape, options.cache, options.strict)
    readable, digests = np.asarray(decoded.facts["decoded"]), np.asarray(decoded.facts["digest"])
    if not readable.any():
        raise UserError(f"no picture can be read. The first: {decoded.skipped[0].path}: {decoded.skipped[0].reason}")
    given = np.array([SPLITS.index(split) for split in catalog.splits], np.int8)
    if not classes and not (given[readable] == 0).any():
        given[:] = 0
    names = list(classes) or _class_names(catalog, readable & (given == 0))
    labels = _label_indices(catalog, names, readable, "the model" if classes else "the training split")
    order = shuffled_by_content(digests, labels, options.split_seed)
    order = order[readable[order]]
    splits = {split: order[given[order] == number] for number, split in enumerate(SPLITS)}
    if not classes:
        splits = complete_splits(splits, labels, inseparable_units(digests, catalog.groups), options.validation)
        require(
            len(splits[VALIDATION]) > 0 and len(splits[TRAIN]) > 1,
            "there are too few different pictures or groups to hold any out. Give each class at least 3",
        )
    return ImageData(catalog, options, decoded, names, labels, splits)


def _class_names(catalog: Catalog, training: np.ndarray) -> list[str]:
    names = {label for label, wanted in zip(catalog.labels, training, strict=True) if wanted}
    require(len(names) > 1, f"only one class was found ({min(names)}), and classification needs at least two")
    return sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name))


def _label_indices(catalog: Catalog, names: list[str], readable: np.ndarray, owner: str) -> np.ndarray:
    spellings = Counter(name.casefold() for name in names)
    index = {name.casefold(): number for number, name in enumerate(names) if spellings[name.casefold()] == 1}
    index |= {name: number for number, name in enumerate(names)}
    labels = np.array([index.get(label, index.get(label.casefold(), -1)) for label in catalog.labels], np.int64)
    for position in np.flatnonzero((labels < 0) & readable)[:1]:
        label = catalog.labels[position]
        raise UserError(
            f"the class {label!r} (of {catalog.pictures.name(position)}) is not in {owner}. Rename or remove it; "
            + allowed(label, names)[:400]
        )
    return labels.clip(0)
