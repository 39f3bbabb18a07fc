"""Splitting the pictures so that the baseline has seen none of those that it is compared on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nas.architecture.input import PixelFormat
from nas.common.errors import require
from nas.data.catalog import SPLITS, TEST, TRAIN, VALIDATION
from nas.data.dataset import Dataset
from nas.data.seen import NO_MARKS, Seen, load_seen
from nas.data.splits import HELD_OUT_SHARE, MAX_HELD_OUT, shuffled_by_content, topped_up
from nas.runs.fits.baseline import EARLIER, Baseline
from nas.runs.fits.record import TESTED
from nas.runs.model_record import SEEN, TRAINED


def split_for_baseline(images: Dataset, baseline: Baseline, folder: Path) -> Dataset:
    if baseline.is_file:
        return _with_own_held_out(images, baseline.source)
    return _with_splits_kept(images, folder / EARLIER, baseline.pixels)


def _users_held_out(images: Dataset) -> list[str]:
    given = set(images.catalog.splits)
    return [split for split in (TEST, VALIDATION) if split in given and TRAIN in given]


def _shuffled(images: Dataset, splits: list[str]) -> np.ndarray:
    order = shuffled_by_content(images.digests, images.labels, images.options.split_seed)
    return order[np.isin(order, np.concatenate([images.splits[split] for split in splits]))]


def _with_own_held_out(images: Dataset, file: str) -> Dataset:
    """It may have trained on any picture that the user has not held out. One held-out split is shared between two."""
    own = _users_held_out(images)
    require(
        bool(own),
        f"{file} was fine-tuned on these classes, so it may have trained on any of these pictures. Put those that it "
        "has never seen in a folder test/, and the others in train/, or mark them in a split column",
    )
    if len(own) == 2:
        return images
    training, held_out = _shuffled(images, [split for split in SPLITS if split not in own]), _shuffled(images, own)
    places = topped_up(np.full(len(images.labels), -1), held_out, [VALIDATION], images.labels, images.units, 0.5)
    is_validation = places[held_out] == SPLITS.index(VALIDATION)
    require(is_validation.any(), f"the {own[0]} split has too few pictures to both choose a model and test it")
    return replace(
        images, splits={TRAIN: training, VALIDATION: held_out[is_validation], TEST: held_out[~is_validation]}
    )


def _with_splits_kept(images: Dataset, earlier: Path, pixels: PixelFormat) -> Dataset:
    """A picture keeps its split, and its new relatives follow it. The user's own held-out splits stay as they are."""
    trained, seen, tested = (
        images.recognise(load_seen(earlier / name), pixels) if (earlier / name).exists() or name != TESTED else NO_MARKS
        for name in (TRAINED, SEEN, TESTED)
    )
    ours = [split for split in (TEST, VALIDATION) if split not in _users_held_out(images)]
    pool, places = _shuffled(images, [TRAIN, *ours]), np.full(len(images.labels), -1)

    def related_to(marks: np.ndarray) -> np.ndarray:
        return np.isin(images.units, images.units[np.setdiff1d(pool, images.unseen(pool, marks))])

    def number(split: str) -> int:
        return SPLITS.index(split if split in ours else TRAIN)

    # Each line overrules those before it.
    places[related_to(tested)] = number(TEST)
    places[related_to(seen)] = number(VALIDATION)
    places[related_to(trained)] = number(TRAIN)
    places[np.isin(images.units, images.units[np.flatnonzero(images.catalog.marked_for_training or ())])] = 0
    places[np.isin(images.digests, tested[:, 0])] = number(TEST)

    share = images.options.validation or min(HELD_OUT_SHARE, MAX_HELD_OUT / len(pool))
    places = topped_up(places, pool, ours, images.labels, images.units, share / len(pool) if share >= 1 else share)
    splits = images.splits | {split: pool[places[pool] == SPLITS.index(split)] for split in (TRAIN, *ours)}
    require(
        len(splits[VALIDATION]) > 0, "the model has trained on all of these pictures. Add some that it has not seen"
    )
    return replace(images, splits=splits, seen_before=Seen(trained, seen))
