"""Sets of related pictures, as a set's number for each picture."""

import numpy as np
from scipy.sparse import coo_array, csgraph

_FEW = 12  # a set of no more is never too large


def connected(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` items, the number of the set that these pairs join it into."""
    return csgraph.connected_components(coo_array((np.ones(len(first)), (first, second)), (count,) * 2), False)[1]


def joined(sets: np.ndarray, other_sets: np.ndarray) -> np.ndarray:
    """The smallest sets that hold every set of both."""
    own, others = (np.unique(each, return_inverse=True)[1] for each in (sets, other_sets))
    return connected(2 * len(sets), own, len(sets) + others)[own]


def is_in_huge_set(sets: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether a picture's set holds over half of some class, or of all. That is just what the class looks like."""
    _, pair, counts = np.unique(sets * (classes.max() + 1) + classes, return_inverse=True, return_counts=True)
    fills_class = counts[pair] > np.maximum(_FEW, np.bincount(classes)[classes] / 2)
    return np.isin(sets, sets[fills_class]) | (np.bincount(sets)[sets] > max(_FEW, len(sets) / 2))
