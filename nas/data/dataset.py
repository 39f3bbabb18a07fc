"""A catalog decoded, given its targets, and split."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from nas.architecture.input import InputSpec, PixelFormat
from nas.common.errors import UserError, allowed, require
from nas.common.files import replacing
from nas.data.catalog import SEPARATOR, SPLITS, TRAIN, VALIDATION, Catalog
from nas.data.labels.targets import parts
from nas.data.options import DataOptions
from nas.data.pictures.cache import Decoded, decode, refuse_skipped
from nas.data.pictures.cache_folders import cache_folder
from nas.data.pictures.near_copies import near_copies
from nas.data.pictures.normalisation import pixel_statistics
from nas.data.pictures.pixels import Shape
from nas.data.seen import NOTHING, Seen, group_digest
from nas.data.splits import inseparable_units, shuffled_by_content, stratified_subset, with_copies_together
from nas.runs.data_record import SkippedFile, Statistics
from nas.tasks import CLASSIFICATION, MULTILABEL, TASKS
from nas.tasks.regression import needs_float64
from nas.tasks.task import Task

_IMBALANCED = 3.0  # largest class over smallest


class Store(Protocol):
    """An array of pictures, or anything that gives them as one does."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Examples:
    """Labelled pictures of one shape, read on demand."""

    store: Store
    rows: np.ndarray
    labels: np.ndarray  # class numbers, or a row of targets for each picture
    shape: Shape
    task: Task = TASKS[CLASSIFICATION]

    @property
    def input(self) -> InputSpec:
        return self.shape.input

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(self.store[self.rows[positions]])

    def part(self, positions: slice | np.ndarray) -> "Examples":
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])

    def in_memory(self) -> "Examples":
        """For a process that cannot see the cache."""
        rows = np.arange(len(self))
        return replace(self, store=self.read(rows), rows=rows)


@dataclass(frozen=True)
class Dataset:
    catalog: Catalog
    options: DataOptions
    decoded: Decoded
    classes: list[str]  # the names of the network's outputs
    labels: np.ndarray  # for each picture of the catalog: its class, or whatever else splits are stratified by
    targets: np.ndarray  # what the network learns. For classification these are the labels
    splits: dict[str, np.ndarray]  # indices into the catalog
    copies: np.ndarray  # for each picture, the number of its set of near-copies
    seen_before: Seen = NOTHING  # by the models that this training starts or learns from

    @property
    def task(self) -> Task:
        return TASKS[str(self.catalog.task)]

    @property
    def is_imbalanced(self) -> bool:
        """Whether plain accuracy would hide a failure on the rare classes."""
        counts = np.bincount(self.labels[self.splits[TRAIN]], minlength=len(self.classes))
        scored = counts[self.labels[self.splits[VALIDATION]]]  # a stray class of one picture is not
        return self.task.name == CLASSIFICATION and bool(counts.max() >= _IMBALANCED * scored.min())

    @property
    def needs_float64(self) -> bool:
        return self.targets.dtype == np.float64

    @property
    def pixels(self) -> PixelFormat:
        return self.decoded.format

    @property
    def digests(self) -> np.ndarray:
        return np.asarray(self.decoded.facts["digest"])

    @property
    def skipped(self) -> list[SkippedFile]:
        return self.catalog.missing + self.decoded.skipped + self.catalog.left_out

    @property
    def fingerprint(self) -> str:
        """Identifies the pictures, labels and splits by content, wherever they are stored."""
        digest = hashlib.sha256("\0".join([*self.classes, *map(str, self.pixels.bands)]).encode())
        targets = self.targets.astype("<i8" if self.targets.ndim == 1 else "<f4")
        for indices in self.splits.values():
            digest.update(b"/" + self.digests[indices].astype("<u8").tobytes() + targets[indices].tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def statistics(self) -> Statistics:
        training = self.splits[TRAIN]
        scale = self.task.output_scale(self.targets[training].astype(float))
        offset, factor = (tuple(each.tolist()) for each in scale) if scale else ((), ())
        found = (
            pixel_statistics(self.catalog.pictures, training, self.pixels) if self.pixels.full_depth else Statistics()
        )
        return replace(found, output_offset=offset, output_factor=factor)

    def input(self, shape: Shape) -> InputSpec:
        """What a network for this data takes."""
        return replace(shape._replace(pixels=self.pixels).input, value_range=self.statistics.value_range)

    @cached_property
    def marks(self) -> np.ndarray:
        """For each picture, the digests by which it is recognised: its own, and its group's."""
        groups = self.catalog.groups or [""] * len(self.digests)
        by_name = {name: group_digest(str(self.catalog.group_column), name) for name in set(groups) - {""}}
        return np.column_stack(
            [
                self.digests,
                np.array([by_name.get(g, own) for g, own in zip(groups, self.digests, strict=True)], np.uint64),
            ]
        )

    def unseen(self, indices: np.ndarray, seen: np.ndarray) -> np.ndarray:
        is_seen = np.isin(self.marks, seen).any(axis=1)
        return indices[~np.isin(self.copies[indices], self.copies[is_seen])]

    def recognise(self, seen: np.ndarray, pixels: PixelFormat) -> np.ndarray:
        """Add this data's digests for the pictures in `seen`, which a model read in another pixel format."""
        if replace(pixels, bands=()) == replace(self.pixels, bands=()):
            return seen
        facts = decode(self.catalog.pictures, self.decoded.indices, pixels, None, self.options.cache).facts
        return np.union1d(seen, self.digests[facts["decoded"] & np.isin(facts["digest"], seen)])

    @cached_property
    def seen(self) -> Seen:
        """The pictures and groups that a model has seen once it is trained on this data."""
        return self.seen_before | Seen(*(self.marks[self.splits[split]].ravel() for split in (TRAIN, VALIDATION)))

    def unleaked(self, split: str) -> np.ndarray:
        """The split's pictures that were not trained on or, for the test split, validated on. There may be none."""
        return self.unseen(self.splits[split], self.seen.trained if split == VALIDATION else self.seen.everything)

    def examples(self, split: str, shape: Shape, limit: int | None = None) -> Examples:
        fair = self.splits[split] if split == TRAIN else self.unleaked(split)
        cause = f"every {split} picture, a near-copy of it or its group has been trained on, so there is no accuracy"
        require(len(fair) > 0, f"{cause}. Give other pictures for that split")
        indices, cached = stratified_subset(fair, self.labels, limit), self.decoded.shape
        if split == TRAIN and cached and self._has_detail_for(cached, shape):
            from nas.data.resized import resized  # needs torch

            return resized(self.select(indices, cached), shape)
        return self.select(indices, shape)

    def _has_detail_for(self, cached: Shape, shape: Shape) -> bool:
        """Training pictures are resized from the cache if so. Held-out ones are always prepared as served ones are."""
        is_alike = cached._replace(size=shape.size).input.shape[1:] == shape.input.shape[1:] and cached.fit == shape.fit
        return is_alike and cached.size != shape.size and cached.size >= min(shape.size, self.catalog.survey.size)

    def select(self, indices: np.ndarray, shape: Shape) -> Examples:
        shape, pictures, rows = shape._replace(pixels=self.pixels), self.catalog.pictures, indices
        key = (shape.input, shape.fit)
        if key not in self._whole and 2 * len(indices) > len(pictures):  # one cache then serves every split and command
            self._whole[key] = decode(pictures, self.decoded.indices, self.pixels, shape, self.options.cache)
        if (store := self._whole.get(key)) is None or not store.facts["decoded"][indices].all():
            store = decode(pictures, np.sort(indices), self.pixels, shape, self.options.cache, strict=True)
            rows = np.searchsorted(store.indices, indices)
        return Examples(store, rows, self.targets[indices], shape, self.task)

    @cached_property
    def _whole(self) -> dict[tuple[InputSpec, str], Decoded]:
        """All the pictures, at each size and fit that they have been decoded to."""
        shape = self.decoded.shape
        return {(shape.input, shape.fit): self.decoded} if shape else {}


def load(
    catalog: Catalog,
    options: DataOptions,
    shape: Shape | None = None,
    classes: Sequence[str] = (),
    pixels: PixelFormat | None = None,
) -> Dataset:
    """Check every picture, keeping its pixels if `shape` is given. With a model's `classes`, no split is made.

    `pixels` is the format of a model or run that exists already. Otherwise the pictures decide it.
    """
    if options.strict:
        refuse_skipped(catalog.missing)
    decoded = _decode_all(catalog, options, shape, pixels)
    readable, digests = np.asarray(decoded.facts["decoded"]), np.asarray(decoded.facts["digest"])
    if not readable.any():
        raise UserError(f"no picture can be read. The first: {decoded.skipped[0].path}: {decoded.skipped[0].reason}")
    given = np.array([SPLITS.index(split) for split in catalog.splits], np.int8)
    if not classes and not (given[readable] == 0).any():
        given[:] = 0
    owner = "the model" if classes else "the training split"
    if catalog.task == CLASSIFICATION:
        names = list(classes) or _class_names(catalog.labels, readable & (given == 0))
        targets = labels = _label_indices(catalog, range(len(readable)), catalog.labels, names, readable, owner)
    elif catalog.task == MULTILABEL:
        names, targets = _label_sets(catalog, list(classes), readable, readable & (given == 0), digests, owner)
        labels = _rarest(targets)
    else:
        names = catalog.label_titles
        targets = np.array([label.split(SEPARATOR) for label in catalog.labels], float)
        targets = targets if needs_float64(targets.mean(axis=0), targets.std(axis=0)) else targets.astype(np.float32)
        is_same = not classes or list(classes) == names or len(classes) == len(names) == 1
        require(is_same, f"the model predicts {', '.join(classes)}. Name those in --label-column")
        names, labels = list(classes) or names, np.zeros(len(targets), np.int64)
    order = shuffled_by_content(digests, labels, options.split_seed)
    order = order[readable[order]]
    splits = {split: order[given[order] == number] for number, split in enumerate(SPLITS)}
    copies = _copies(decoded, order, labels, targets, options.cache)
    if not classes:
        units = inseparable_units(digests, catalog.groups)
        splits = with_copies_together(splits, labels, units, copies, digests, options.validation)
        require(
            len(splits[VALIDATION]) > 0 and len(splits[TRAIN]) > 1,
            "there are too few different pictures or groups to hold any out. Give each class at least 3",
        )
    return Dataset(catalog, options, decoded, names, labels, targets, splits, copies)


def _copies(decoded: Decoded, readable: np.ndarray, labels: np.ndarray, targets: np.ndarray, cache: Path) -> np.ndarray:
    """Each different picture is compared once, in the order of its digest, so that paths and seeds play no part."""
    facts = np.asarray(decoded.facts)
    _, first, same = np.unique(facts["digest"][readable], return_index=True, return_inverse=True)
    rows, copies = readable[first], np.full(len(facts), len(readable))  # one set for the unreadable
    kinds = np.unique(targets[rows], axis=0, return_inverse=True)[1].ravel()
    stamp = hashlib.sha256(facts["digest"][rows].tobytes() + kinds.tobytes()).hexdigest()
    with cache_folder(cache, f"near-copies {decoded.pictures.origin}", stamp) as folder:
        if not (file := folder / "sets.npy").exists():
            with replacing(file) as draft:
                np.save(draft, near_copies(facts["thumbnail"][rows], facts["hashes"][rows], kinds, labels[rows]))
        copies[readable] = np.load(file)[same]
    return copies


def _decode_all(catalog: Catalog, options: DataOptions, shape: Shape | None, pixels: PixelFormat | None) -> Decoded:
    format, indices = pixels or catalog.survey.pixels(options, catalog.holds_8_bits), np.arange(len(catalog.pictures))
    decoded = decode(catalog.pictures, indices, format, shape, options.cache, options.strict)
    is_guessed_grey = format == PixelFormat(1) and not pixels and not options.channels
    if is_guessed_grey and (decoded.facts["channels"] >= 3).any():  # the sample missed the colour pictures
        return decode(catalog.pictures, indices, PixelFormat(), shape, options.cache, options.strict)
    return decoded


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
    for position in np.flatnonzero((labels < 0) & readable)[:1]:
        label, picture = texts[position], catalog.pictures.name(pictures[position])
        raise UserError(
            f"the class {label!r} (of {picture}) is not in {owner}. Rename or remove it; " + allowed(label, names)[:400]
        )
    return labels.clip(0)
