"""Finding copies of a picture: re-encoded, resized, brightened, slightly cropped, turned or mirrored.

Perceptual hashes propose a few candidates for each picture, and the edges of their aligned thumbnails confirm them.
Labels play no part in that.
"""

import numpy as np

from nas.data.relatives.agreement import agreement
from nas.data.relatives.hashes import ORIENTATIONS, Pairs, close_pairs, oriented, perceptual_hashes, places_among_equals
from nas.data.relatives.sets import connected, is_in_huge_set

_SORTINGS, _WINDOW = 24, 3  # more of either finds more cropped copies, and takes longer
_MOST_BITS_APART, _CANDIDATES = 16, 3  # of 64 bits; for each picture
_ROUNDS = 4  # in which sets that have grown look further
_AGREEMENTS = (0.85, 0.95, 0.99)  # a set that is too large to be copies must meet the next
_PAIRS_AT_ONCE = 256


def near_copies(thumbnails: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The number of each picture's set of copies."""
    first, second, agreements = _confirmed_pairs(thumbnails)
    needed, is_too_large = np.zeros(len(classes)), np.ones(len(classes), bool)
    for threshold in (*_AGREEMENTS, np.inf):  # look-alikes, such as parts on one conveyor, would chain into a huge set
        needed[is_too_large] = threshold
        is_linked = agreements >= needed[first]
        sets = connected(len(classes), first[is_linked], second[is_linked])
        is_too_large = is_in_huge_set(sets, classes)
    return sets


def _confirmed_pairs(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A picture with many copies has only those as its closest candidates, so it is given others in later rounds."""
    hashes = perceptual_hashes(thumbnails)
    waiting = close_pairs(hashes, hashes[:, 0], _MOST_BITS_APART, _SORTINGS, _WINDOW)
    sets, has_grown = np.arange(len(thumbnails)), np.ones(len(thumbnails), bool)
    first, second, agreements = np.empty(0, int), np.empty(0, int), np.empty(0)
    for _ in range(_ROUNDS):
        waiting = waiting.where(has_grown[waiting.first] & (sets[waiting.first] != sets[waiting.second]))
        is_next = places_among_equals(waiting.first) < _CANDIDATES
        tried, waiting = waiting.where(is_next), waiting.where(~is_next)
        tried = _each_once(tried, len(thumbnails))
        found = _agreements(thumbnails, tried)
        is_copy = found >= _AGREEMENTS[0]
        first, second = np.r_[first, tried.first[is_copy]], np.r_[second, tried.second[is_copy]]
        agreements = np.r_[agreements, found[is_copy]]
        sets = connected(len(thumbnails), first, second)
        has_grown = np.isin(sets, sets[tried.first[is_copy]])
    return first, second, agreements


def _each_once(pairs: Pairs, count: int) -> Pairs:
    """Most are proposed from both ends. Orientations 5 and 6 undo each other, and every other undoes itself."""
    is_reversed = pairs.first > pairs.second
    orientation = np.where(is_reversed, np.array([0, 1, 2, 3, 4, 6, 5, 7])[pairs.orientation], pairs.orientation)
    ends = np.minimum(pairs.first, pairs.second) * count + np.maximum(pairs.first, pairs.second)
    return pairs.where(np.unique(ends * ORIENTATIONS + orientation, return_index=True)[1])


def _agreements(thumbnails: np.ndarray, pairs: Pairs) -> np.ndarray:
    found = np.zeros(len(pairs.first))
    for orientation in range(ORIENTATIONS):
        rows = np.flatnonzero(pairs.orientation == orientation)
        for start in range(0, len(rows), _PAIRS_AT_ONCE):
            part = rows[start : start + _PAIRS_AT_ONCE]
            first, second = oriented(thumbnails[pairs.first[part]], orientation), thumbnails[pairs.second[part]]
            found[part] = agreement(first.astype(np.float32), second.astype(np.float32))
    return found
