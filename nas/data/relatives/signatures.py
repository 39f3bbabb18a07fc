"""A signature by which a model recognises a picture that has been saved again, resized, brightened or turned.

It is the signs of 256 fixed random projections of a thumbnail's coarse edges (Charikar, 2002). So a model folder can
keep it without holding the picture. Zeros stand for no signature.
"""

from functools import cache

import numpy as np

from nas.data.pictures.thumbnails import SIDE
from nas.data.relatives.hashes import ORIENTATIONS, close_pairs, low_frequencies, oriented_frequencies, packed

WORDS = 4
_FREQUENCIES = 12  # along each side. Higher ones do not survive compression
_MOST_BITS_APART = 24  # which is a correlation of 0.96. Hard compression of a smooth picture changes up to 22
_SORTINGS, _WINDOW = 8, 2
_LEAST_CONTRAST = 2.0  # in 8-bit levels. In a flatter picture, rounding decides the signature


@cache
def _projections() -> np.ndarray:
    """Stored signatures depend on these, and RandomState's stream never changes."""
    steepness = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES))).reshape(-1, 1)
    return (steepness * np.random.RandomState(0).standard_normal((_FREQUENCIES**2, 64 * WORDS))).astype(np.float32)


def _in_every_orientation(thumbnails: np.ndarray) -> np.ndarray:
    frequencies = low_frequencies(thumbnails, _FREQUENCIES)
    turned = (oriented_frequencies(frequencies, orientation) for orientation in range(ORIENTATIONS))
    return np.stack([packed(each @ _projections() > 0) for each in turned], axis=1)


def _matches(asked: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs = close_pairs(asked[:, :, 0], known[:, 0], _MOST_BITS_APART // 2, _SORTINGS, _WINDOW)
    apart = np.bitwise_count(asked[pairs.first, pairs.orientation] ^ known[pairs.second]).sum(1)
    return pairs.first[apart <= _MOST_BITS_APART], pairs.second[apart <= _MOST_BITS_APART]


def signatures_of(thumbnails: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """A picture gets none if it would be mistaken for one that is not in its own set of relatives."""
    every = _in_every_orientation(thumbnails)
    signatures = every[:, 0].copy()
    first, second = _matches(every, signatures)
    are_strangers = sets[first] != sets[second]
    signatures[np.r_[first[are_strangers], second[are_strangers]]] = 0
    sums = thumbnails.reshape(-1, SIDE // 4, 4, SIDE // 4, 4).mean((2, 4), dtype=np.float32)
    signatures[sums.std((1, 2)) < _LEAST_CONTRAST] = 0
    return signatures


def is_recognised(thumbnails: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """For each thumbnail, whether it has one of these signatures."""
    found, known = np.zeros(len(thumbnails), bool), signatures[signatures.any(axis=1)]
    if len(known) and len(thumbnails):
        found[_matches(_in_every_orientation(thumbnails), known)[0]] = True
    return found
