"""Stratified, seeded splits. They depend on the pictures' pixels, never on their paths, order or decoded size."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nas.common.errors import require
from nas.data.catalog import SPLITS, TEST, TRAIN, VALIDATION
from nas.data.relatives.sets import connected, joined

HELD_OUT_SHARE = 0.15
MAX_HELD_OUT = 25_000
UNPLACED = -1  # in place of the number of a split
MIN_PER_CLASS = 10  # in a subset


def shuffled_by_content(digests: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    salt = np.random.default_rng(seed).integers(2**63, size=2, dtype=np.uint64)
    return np.lexsort((labels, (digests ^ salt[0]) * (salt[1] | np.uint64(1))))


def inseparable_units(digests: np.ndarray, groups: Sequence[str] | None) -> np.ndarray:
    """A unit id per picture. Duplicates and pictures of one group share an id, so that they stay in one split."""
    units = np.unique(digests, return_inverse=True)[1]
    if groups is None:
        return units
    named = np.flatnonzero([bool(group) for group in groups])
    nodes = len(units) + np.unique(np.asarray(groups)[named], return_inverse=True)[1]
    return connected(2 * len(units), units[named], nodes)[units]


def complete_splits(
    given: dict[str, np.ndarray], labels: np.ndarray, units: np.ndarray, validation: float | None
) -> dict[str, np.ndarray]:
    """Take whichever of test and validation is missing from the training pictures, which come shuffled."""
    splits = dict(given)
    total = len(splits[TRAIN])
    per_class = np.bincount(labels[splits[TRAIN]], minlength=labels.max() + 1)
    usual = min(HELD_OUT_SHARE, MAX_HELD_OUT / total)
    shares = {TEST: usual, VALIDATION: usual}
    if validation is not None:  # a number of pictures, or a share
        shares[VALIDATION] = validation / total if validation >= 1 else validation
    require(shares[VALIDATION] <= 0.5, f"--validation {validation} is over half of the {total} training pictures")
    # Test goes first, so that it stays the same whatever the size of validation.
    for split, reserve in ((TEST, 1 if len(splits[VALIDATION]) else 2), (VALIDATION, 1)):
        if not len(splits[split]):
            quota = np.maximum(1, np.round(per_class * shares[split]))
            taken = _hold_out(splits[TRAIN], labels, units, quota, reserve)
            splits[split], splits[TRAIN] = splits[TRAIN][taken], splits[TRAIN][~taken]
    return splits


def with_copies_together(
    given: dict[str, np.ndarray],
    labels: np.ndarray,
    units: np.ndarray,
    copies: np.ndarray,
    digests: np.ndarray,
    validation: float | None,
) -> dict[str, np.ndarray]:
    """Complete the splits. Each set of relatives then follows one of its members, so no other picture moves."""
    splits, pool, place = complete_splits(given, labels, units, validation), given[TRAIN], np.zeros(len(labels), int)
    for number, indices in enumerate(splits.values()):
        place[indices] = number
    together = units.copy()
    together[pool] = joined(units[pool], copies[pool])
    by_digest = pool[np.argsort(digests[pool], kind="stable")]  # not the shuffled order, whose first are held out
    sets, leaders = np.unique(together[by_digest], return_index=True)
    place = place[by_digest[leaders]][np.searchsorted(sets, together[pool])]
    moved = {
        split: given[split] if split != TRAIN and len(given[split]) else pool[place == number]
        for number, split in enumerate(splits)
    }
    keeps_classes = all(set(labels[moved[split]]) >= set(labels[splits[split]]) for split in splits)
    return moved if keeps_classes else complete_splits(given, labels, together, validation)


def topped_up(
    places: np.ndarray, pool: np.ndarray, wanted: Sequence[str], labels: np.ndarray, units: np.ndarray, share: float
) -> np.ndarray:
    """Give each picture of the shuffled pool that is UNPLACED a split, as its number in SPLITS.

    They bring each class's part of the `wanted` splits up to its share, and the rest are for training.
    """
    places, classes = places.copy(), labels.max() + 1
    per_class = np.bincount(labels[pool], minlength=classes)
    for split in wanted:
        number, waiting = SPLITS.index(split), pool[places[pool] == UNPLACED]
        present = np.bincount(labels[pool[places[pool] == number]], minlength=classes)
        usual = min(HELD_OUT_SHARE, MAX_HELD_OUT / len(pool)) if split == TEST else share
        quota = (np.maximum(1, np.round(per_class * usual)) - present).clip(0)
        if len(waiting) and quota[labels[waiting]].any():
            in_training = np.bincount(labels[pool[places[pool] == 0]], minlength=classes)
            reserve = ((2 if split == TEST else 1) - in_training).clip(0)
            places[waiting[_hold_out(waiting, labels, units, quota, reserve)]] = number
    return places.clip(0)


def _hold_out(
    pool: np.ndarray, labels: np.ndarray, units: np.ndarray, quota: np.ndarray, reserve: int | np.ndarray
) -> np.ndarray:
    """A mask of `pool` to hold out: whole units that move the classes towards `quota` and leave `reserve` of each."""
    pool_units, pool_labels = units[pool], labels[pool]
    order = np.argsort(pool_units, kind="stable")
    _, starts, sizes = np.unique(pool_units[order], return_index=True, return_counts=True)
    spare, wanted = (np.bincount(pool_labels, minlength=len(quota)) - reserve).tolist(), quota.tolist()
    taken = np.zeros(len(pool), bool)
    smallest = None
    for unit in np.argsort(order[starts]):
        members = order[starts[unit] : starts[unit] + sizes[unit]]
        classes = Counter(pool_labels[members].tolist())
        if any(spare[label] < number for label, number in classes.items()):
            continue
        if smallest is None or len(members) < len(smallest):
            smallest = members
        if sum(abs(wanted[label] - number) - abs(wanted[label]) for label, number in classes.items()) <= 0:
            taken[members] = True
            for label, number in classes.items():
                spare[label] -= number
                wanted[label] -= number
    if smallest is not None and not taken.any():  # every group is far larger than the quota
        taken[smallest] = True
    return taken


def stratified_subset(pool: np.ndarray, labels: np.ndarray, size: int | None) -> np.ndarray:
    """About `size` of the shuffled pool, in the classes' proportions, with a minimum of each."""
    if size is None or size >= len(pool):
        return pool
    pool_labels = labels[pool]
    per_class = np.bincount(pool_labels)
    quota = np.maximum(MIN_PER_CLASS, np.round(per_class * size / len(pool)))
    return pool[places_in_class(pool_labels) < quota[pool_labels]]


def places_in_class(labels: np.ndarray) -> np.ndarray:
    """How many earlier pictures have each one's label."""
    order, places = np.argsort(labels, kind="stable"), np.empty(len(labels), np.int64)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places
