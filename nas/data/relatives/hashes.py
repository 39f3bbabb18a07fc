"""Perceptual hashes of thumbnails in all eight orientations, and finding the hashes that are close to one another."""

from typing import NamedTuple

import numpy as np
from scipy import fft

ORIENTATIONS = 8  # four turns, each also mirrored
_AT_ONCE = 4096  # thumbnails
_MOST_PAIRS = 24  # that are kept for each picture, which bounds the memory


class Pairs(NamedTuple):
    """Each `first`, in that orientation, has a hash close to its `second`."""

    first: np.ndarray
    orientation: np.ndarray
    second: np.ndarray
    bits_apart: np.ndarray

    def where(self, kept: np.ndarray) -> "Pairs":
        return Pairs(*(column[kept] for column in self))


def oriented(thumbnails: np.ndarray, orientation: int) -> np.ndarray:
    """Its three bits say whether to mirror, to turn upside down, and then to transpose."""
    turned = thumbnails[:, :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]
    return turned.transpose(0, 2, 1) if orientation & 4 else turned


def low_frequencies(thumbnails: np.ndarray, count: int) -> np.ndarray:
    parts = (thumbnails[start : start + _AT_ONCE].astype(np.float32) for start in range(0, len(thumbnails), _AT_ONCE))
    return np.concatenate([fft.dctn(part, axes=(1, 2))[:, :count, :count] for part in parts])


def oriented_frequencies(frequencies: np.ndarray, orientation: int) -> np.ndarray:
    """Those of the oriented thumbnail, a row for each. Mirroring only changes the signs of the odd ones."""
    signs = np.where(np.arange(frequencies.shape[1]) % 2, np.float32(-1), np.float32(1))
    if orientation & 1:
        frequencies = frequencies * signs
    if orientation & 2:
        frequencies = frequencies * signs[:, None]
    return (frequencies.transpose(0, 2, 1) if orientation & 4 else frequencies).reshape(len(frequencies), -1)


def packed(bits: np.ndarray) -> np.ndarray:
    """Each row's bits as 64-bit words."""
    return np.ascontiguousarray(np.packbits(bits, axis=1)).view("<u8")


def perceptual_hashes(thumbnails: np.ndarray) -> np.ndarray:
    """Pictures × orientations. A bit says whether one of the 64 lowest frequencies is above their median."""
    frequencies = low_frequencies(thumbnails, 8)
    rows = (oriented_frequencies(frequencies, orientation) for orientation in range(ORIENTATIONS))
    return np.hstack([packed(each > np.median(each, axis=1, keepdims=True)) for each in rows])


def close_pairs(asked: np.ndarray, known: np.ndarray, most_apart: int, sortings: int, window: int) -> Pairs:
    """`asked` has a hash for each orientation, and `known` just one. The pairs come by `first`, closest first.

    Close hashes are neighbours when they are sorted by their bits in some order, so several orders are tried.
    """
    queries, rng, found = asked.ravel(), np.random.default_rng(0), np.empty(0, np.int64)
    shape = (len(asked), most_apart + 1, len(known), ORIENTATIONS)
    for _ in range(sortings):
        bits = rng.permutation(64)[:32]
        # Both sides are sorted, so that memory is read in order.
        known_order, known_keys = _sorted_by(known, bits)
        query_order, query_keys = _sorted_by(queries, bits)
        sorted_known, sorted_queries = known[known_order], queries[query_order]
        # Equal hashes would all meet the same few, so they are spread over the run of equals.
        low, high = np.searchsorted(known_keys, query_keys, "left"), np.searchsorted(known_keys, query_keys, "right")
        places = low + query_order // ORIENTATIONS * (high - low) // len(asked)
        codes = [found]
        for offset in range(-window, window + 1):
            others = (places + offset).clip(0, len(known) - 1)
            apart = np.bitwise_count(sorted_queries ^ sorted_known[others])
            near = np.flatnonzero(apart <= most_apart)
            first, orientation = np.divmod(query_order[near], ORIENTATIONS)
            codes.append(np.ravel_multi_index((first, apart[near], known_order[others[near]], orientation), shape))
        found = _closest(np.concatenate(codes), int(np.prod(shape[1:])))
    first, apart, second, orientation = np.unravel_index(found, shape)
    return Pairs(first, orientation, second, apart)


def _closest(codes: np.ndarray, codes_for_each: int) -> np.ndarray:
    codes = np.sort(codes)
    codes = codes[np.diff(codes, prepend=-1) > 0]
    return codes[places_among_equals(codes // codes_for_each) < _MOST_PAIRS]


def places_among_equals(ascending: np.ndarray) -> np.ndarray:
    places = np.arange(len(ascending))
    return places - np.maximum.accumulate(np.where(np.diff(ascending, prepend=-1) > 0, places, 0))


def _keys(hashes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """These bits of each hash, as one number. It looks them up a byte at a time."""
    weights = np.zeros(64, np.uint32)
    weights[bits] = 1 << np.arange(len(bits), dtype=np.uint32)
    tables = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) @ weights.reshape(8, 8).T
    columns = np.ascontiguousarray(hashes).view(np.uint8).reshape(-1, 8).T
    return np.bitwise_or.reduce([tables[column, place] for place, column in enumerate(columns)])


def _sorted_by(hashes: np.ndarray, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the hashes by these bits, and their keys in that order. Equal keys keep their order."""
    # Sorting each key with its place behind it is several times as fast as a stable argsort.
    both = np.sort(_keys(hashes, bits).astype(np.uint64) << np.uint64(32) | np.arange(len(hashes), dtype=np.uint64))
    return both.astype(np.uint32).astype(np.int64), (both >> np.uint64(32)).astype(np.uint32)
