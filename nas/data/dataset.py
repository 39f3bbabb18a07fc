"""A catalog decoded, given its targets, and split."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nas.architecture.input import InputSpec, PixelFormat
from nas.common.errors import UserError, require
from nas.common.units import is_none
from nas.data.catalog import SPLITS, TEST, TRAIN, VALIDATION, Catalog
from nas.data.examples import Examples
from nas.data.labels.encoding import encode_labels
from nas.data.labels.targets import parts
from nas.data.options import DataOptions
from nas.data.pictures.cache import Decoded, PictureChangedError, decode, refuse_skipped
from nas.data.pictures.normalisation import pixel_statistics
from nas.data.pictures.pixels import Shape
from nas.data.relatives.finding import find_relatives
from nas.data.relatives.sets import joined
from nas.data.relatives.signatures import is_recognised
from nas.data.seen import NOTHING, Seen, group_digest, marks_of, united
from nas.data.splits import inseparable_units, shuffled_by_content, stratified_subset, with_copies_together
from nas.runs.data_record import SkippedFile, Statistics
from nas.tasks import CLASSIFICATION, REGRESSION, TASKS
from nas.tasks.task import Task

_IMBALANCED = 3.0  # largest class over smallest
_TRAIN_NUMBER = SPLITS.index(TRAIN)


@dataclass(frozen=True)
class Dataset:
    catalog: Catalog
    options: DataOptions
    decoded: Decoded
    classes: list[str]  # the names of the network's outputs
    labels: np.ndarray  # for each picture of the catalog: its class, or whatever else splits are stratified by
    targets: np.ndarray  # what the network learns. For classification these are the labels
    splits: dict[str, np.ndarray]  # indices into the catalog
    copies: np.ndarray  # for each picture, the number of its set of near-copies and frames of one clip
    signatures: np.ndarray
    seen_before: Seen = NOTHING  # by the models that this training starts or learns from

    @property
    def task(self) -> Task:
        return TASKS[str(self.catalog.task)]

    @property
    def is_imbalanced(self) -> bool:
        """Whether plain accuracy would hide a failure on the rare classes."""
        if self.task.name != CLASSIFICATION:
            return False
        counts = np.bincount(self.labels[self.splits[TRAIN]], minlength=len(self.classes))
        scored = counts[self.labels[self.splits[VALIDATION]]]  # a stray class of one picture is not
        return bool(counts.max() >= _IMBALANCED * scored.min())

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
    def _group_digests(self) -> np.ndarray:
        """A picture in no group has its own digest here."""
        groups = self.catalog.groups or [""] * len(self.digests)
        by_name = {name: group_digest(str(self.catalog.group_column), name) for name in set(groups) - {""}}
        return np.array([by_name.get(group, own) for group, own in zip(groups, self.digests, strict=True)], np.uint64)

    @cached_property
    def units(self) -> np.ndarray:
        """For each picture, a number that it shares with its relatives and its group. Units are independent."""
        return joined(self._group_digests, self.copies)

    def marks(self, indices: np.ndarray) -> np.ndarray:
        return united(marks_of(self.digests[indices], self.signatures[indices]), marks_of(self._group_digests[indices]))

    def unseen(self, indices: np.ndarray, seen: np.ndarray) -> np.ndarray:
        is_seen = np.isin(self.digests, seen[:, 0]) | np.isin(self._group_digests, seen[:, 0])
        return indices[~np.isin(self.copies[indices], self.copies[is_seen])]

    def recognise(self, seen: np.ndarray, pixels: PixelFormat) -> np.ndarray:
        """Add this data's digests for the pictures in `seen` that have been saved again, or are read in another way."""
        facts = self.decoded.facts
        if replace(pixels, bands=()) != replace(self.pixels, bands=()):
            facts = decode(self.catalog.pictures, self.decoded.indices, pixels, None, self.options.cache).facts
        is_seen = facts["decoded"] & np.isin(facts["digest"], seen[:, 0])
        # Those that are here as they were have had their copies found already.
        others, elsewhere = np.flatnonzero(facts["decoded"] & ~is_seen), seen[~np.isin(seen[:, 0], facts["digest"])]
        is_seen[others] = is_recognised(facts["thumbnail"][others], elsewhere[:, 1:])
        return united(seen, marks_of(self.digests[is_seen]))

    @cached_property
    def seen(self) -> Seen:
        """The pictures and groups that a model has seen once it is trained on this data."""
        return self.seen_before | Seen(self.marks(self.splits[TRAIN]), self.marks(self.splits[VALIDATION]))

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
        is_alike = (
            cached._replace(size=shape.size).input.shape[1:] == shape.input.shape[1:]
            and cached.framing == shape.framing
        )
        return is_alike and cached.size != shape.size and cached.size >= min(shape.size, self.catalog.survey.size)

    def select(self, indices: np.ndarray, shape: Shape) -> Examples:
        shape, pictures, rows = shape._replace(pixels=self.pixels), self.catalog.pictures, indices
        key = (shape.input, shape.framing)
        if key not in self._whole and 2 * len(indices) > len(pictures):  # one cache then serves every split and command
            self._whole[key] = decode(pictures, self.decoded.indices, self.pixels, shape, self.options.cache)
        if (store := self._whole.get(key)) is None or not store.facts["decoded"][indices].all():
            store = decode(pictures, np.sort(indices), self.pixels, shape, self.options.cache)
            rows = np.searchsorted(store.indices, indices)
        is_changed = ~store.facts["decoded"][rows] | (store.facts["digest"][rows] != self.digests[indices])
        if is_changed.any() and (pictures.origin or store.skipped):  # a torch Dataset may augment as it is read
            raise PictureChangedError(pictures.name(int(indices[is_changed][0])))
        return Examples(
            store, rows, self.targets[indices], shape, self.task, self.units[indices], self.digests[indices]
        )

    @cached_property
    def _whole(self) -> dict[tuple[InputSpec, str], Decoded]:
        """All the pictures, at each size and fit that they have been decoded to."""
        shape = self.decoded.shape
        return {(shape.input, shape.framing): self.decoded} if shape else {}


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
    _refuse_lost_classes(catalog, decoded)
    given = np.array([SPLITS.index(split) for split in catalog.splits], np.int8)
    if not classes and not (given[readable] == _TRAIN_NUMBER).any():
        given[:] = _TRAIN_NUMBER
    names, labels, targets = encode_labels(catalog, classes, readable, readable & (given == _TRAIN_NUMBER), digests)
    order = shuffled_by_content(digests, labels, options.split_seed)
    order = order[readable[order]]
    splits = {split: order[given[order] == number] for number, split in enumerate(SPLITS)}
    copies, signatures = find_relatives(decoded, order, labels, not is_none(options.group or ""), options.cache)
    if not classes:
        splits = _with_held_out(splits, catalog, labels, copies, digests, options.validation)
    return Dataset(catalog, options, decoded, names, labels, targets, splits, copies, signatures)


def _with_held_out(
    given: dict[str, np.ndarray],
    catalog: Catalog,
    labels: np.ndarray,
    copies: np.ndarray,
    digests: np.ndarray,
    validation: float | None,
) -> dict[str, np.ndarray]:
    """The given splits, with whichever of validation and test is missing taken from the training pictures."""
    pool = given[TRAIN]
    units = inseparable_units(digests, catalog.groups)
    # What the user has marked for training is never held out, and nor are its relatives.
    together = joined(units, copies)
    is_kept = np.isin(together[pool], together[np.flatnonzero(catalog.marked_for_training or ())])
    candidates = pool if is_kept.all() else pool[~is_kept]
    splits = with_copies_together(given | {TRAIN: candidates}, labels, units, copies, digests, validation)
    splits[TRAIN] = pool[~np.isin(pool, np.r_[splits[VALIDATION], splits[TEST]])]
    require(
        len(splits[VALIDATION]) > 0 and len(splits[TRAIN]) > 1,
        "there are too few different pictures or groups to hold any out. Give each class at least 3",
    )
    return splits


def _decode_all(catalog: Catalog, options: DataOptions, shape: Shape | None, pixels: PixelFormat | None) -> Decoded:
    """A format that was guessed from a sample is corrected, if it would lose something of any other picture."""
    format, indices = pixels or catalog.survey.pixels(options, catalog.holds_8_bits), np.arange(len(catalog.pictures))
    decoded, needed = decode(catalog.pictures, indices, format, shape, options.cache, options.strict), format
    if format == PixelFormat(1) and not options.channels and (decoded.facts["channels"] >= 3).any():
        needed = PixelFormat()
    if format.is_viewable and decoded.facts["vanishes_on_white"].any():
        needed = replace(needed, contrasting_ground=True)
    if pixels or needed == format:
        return decoded
    return decode(catalog.pictures, indices, needed, shape, options.cache, options.strict)


def _refuse_lost_classes(catalog: Catalog, decoded: Decoded) -> None:
    readable = np.asarray(decoded.facts["decoded"])
    if readable.all() or catalog.task == REGRESSION:
        return
    kept = {label for index in np.flatnonzero(readable) for label in parts(catalog.labels[index])}
    reasons = {entry.path: entry.reason for entry in decoded.skipped}
    for index in np.flatnonzero(~readable).tolist():
        for label in set(parts(catalog.labels[index])) - kept:
            name = catalog.pictures.name(index)
            raise UserError(
                f"no picture of the class {label!r} can be read, such as {name}: {reasons[name]}. "
                "Convert them, or remove the class"
            )
