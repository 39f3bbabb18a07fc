"""Splitting the pictures so that a model which the user brings has seen none of those that are scored."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nas.architecture.input import PixelFormat
from nas.common.errors import require
from nas.data.catalog import SPLITS, TEST, TRAIN, VALIDATION
from nas.data.dataset import Dataset
from nas.data.seen import NO_MARKS, Seen, load_seen
from nas.data.splits import HELD_OUT_SHARE, MAX_HELD_OUT, UNPLACED, shuffled_by_content, topped_up
from nas.runs.fits.record import TESTED
from nas.runs.model_record import SEEN, TRAINED

_TRAIN, _VALIDATION, _TEST = map(SPLITS.index, (TRAIN, VALIDATION, TEST))


def with_users_held_out_only(images: Dataset, file: str) -> Dataset:
    """For a model that may have trained on any picture that the user has not held out."""
    users = _held_out_by_user(images)
    require(
        bool(users),
        f"{file} has been fine-tuned, so it may have trained on these pictures. Put those that it has never seen in a "
        "folder test/ and the others in train/, or mark them in a split column. If it has seen none, pass --all-new",
    )
    return images if len(users) == 2 else _sharing_one_split(images, users[0], np.full(len(images.labels), UNPLACED))


def with_splits_kept(images: Dataset, earlier: Path, pixels: PixelFormat) -> Dataset:
    """A picture keeps the split that the marks in `earlier` give it, and its new relatives follow it."""
    trained, seen = (images.recognise(load_seen(earlier / name), pixels) for name in (TRAINED, SEEN))
    tested = images.recognise(load_seen(earlier / TESTED), pixels) if (earlier / TESTED).exists() else NO_MARKS
    images, users = replace(images, seen_before=Seen(trained, seen)), _held_out_by_user(images)
    made_here = [split for split in (TEST, VALIDATION) if split not in users]
    pool, places = _shuffled(images, [TRAIN, *made_here]), _earlier_places(images, trained, seen, tested)

    has_trained_on_all = set(places[pool].tolist()) - {UNPLACED} == {_TRAIN}
    if len(users) == 1 and has_trained_on_all:  # as a fit of a file of weights does
        return _sharing_one_split(images, users[0], places)
    places[np.isin(places, [SPLITS.index(split) for split in users])] = _TRAIN  # the user has put them there
    share = images.options.validation or min(HELD_OUT_SHARE, MAX_HELD_OUT / len(pool))
    places = topped_up(places, pool, made_here, images.labels, images.units, share / len(pool) if share >= 1 else share)
    splits = images.splits | {split: pool[places[pool] == SPLITS.index(split)] for split in (TRAIN, *made_here)}
    require(
        len(splits[VALIDATION]) > 0, "the model has trained on all of these pictures. Add some that it has not seen"
    )
    return replace(images, splits=splits)


def _earlier_places(images: Dataset, trained: np.ndarray, seen: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """For each picture, the number of its split, or UNPLACED if it is new."""
    every, places = np.concatenate(list(images.splits.values())), np.full(len(images.labels), UNPLACED)

    def related_to(indices: np.ndarray) -> np.ndarray:
        return np.isin(images.units, images.units[indices])

    def marked(marks: np.ndarray) -> np.ndarray:
        return np.setdiff1d(every, images.unseen(every, marks))

    # Each line overrules those before it.
    places[related_to(marked(tested))] = _TEST
    places[related_to(marked(seen))] = _VALIDATION
    places[related_to(marked(trained))] = _TRAIN
    places[related_to(np.flatnonzero(images.catalog.marked_for_training or ()))] = _TRAIN
    places[np.isin(images.digests, tested[:, 0])] = _TEST
    return places


def _sharing_one_split(images: Dataset, split: str, places: np.ndarray) -> Dataset:
    """The user's one held-out split is halved, for choosing a model and for testing it."""
    training, held_out = _shuffled(images, [each for each in SPLITS if each != split]), _shuffled(images, [split])
    places = topped_up(places, held_out, [VALIDATION], images.labels, images.units, 0.5)
    is_validation = places[held_out] == _VALIDATION
    require(is_validation.any(), f"the {split} split has too few pictures to both choose a model and test it")
    splits = {TRAIN: training, VALIDATION: held_out[is_validation], TEST: held_out[~is_validation]}
    return replace(images, splits=splits)


def _held_out_by_user(images: Dataset) -> list[str]:
    given = set(images.catalog.splits)
    return [split for split in (TEST, VALIDATION) if split in given and TRAIN in given]


def _shuffled(images: Dataset, splits: list[str]) -> np.ndarray:
    order = shuffled_by_content(images.digests, images.labels, images.options.split_seed)
    return order[np.isin(order, np.concatenate([images.splits[split] for split in splits]))]
