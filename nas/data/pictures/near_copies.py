"""Finding pictures that are copies of one another: re-encoded, resized, brightened, slightly cropped or mirrored.

Perceptual hashes propose a few candidates for each picture, and the edges of their aligned thumbnails confirm them.
"""

import imagehash
import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.sparse import coo_array, csgraph

SIDE = 32  # of a thumbnail
_SORTINGS, _WINDOW = 24, 6  # the index: hashes are sorted by their bits in so many orders, and meet so many neighbours
_MOST_BITS_APART, _CANDIDATES = 16, 3  # of 64 bits; for each picture
_COARSE_AGREEMENT = 0.7
_AGREEMENTS = (0.85, 0.95, 0.99)  # a set that is too large to be copies must meet the next
_FAINTEST_EDGE, _LEAST_DETAIL = 3.0, 0.1  # in 8-bit levels; a picture with less detail is only like itself
_LARGEST_CROP = 0.25
_FEW_COPIES, _MOST_OF_ALL, _MOST_OF_A_CLASS = 12, 0.05, 0.5
_PAIRS_AT_ONCE = 256


def sketch(values: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """A grey thumbnail, and the hashes of it and of its mirror image."""
    step = max(1, min(values.shape[:2]) // (8 * SIDE))
    grey = np.nan_to_num(values[::step, ::step] @ np.full(values.shape[2], 1 / values.shape[2], np.float32))
    small = np.asarray(Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    small = small if values.dtype == np.uint8 else np.interp(small, (small.min(), small.max()), (0, 255))
    thumbnail = small.round().clip(0, 255).astype(np.uint8)
    hashes = (imagehash.phash(Image.fromarray(each)).hash for each in (thumbnail, thumbnail[:, ::-1]))
    return thumbnail, [int.from_bytes(np.packbits(bits).tobytes()) for bits in hashes]


def connected(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` items, the number of the set that these pairs join it into."""
    return csgraph.connected_components(coo_array((np.ones(len(first)), (first, second)), (count,) * 2), False)[1]


def near_copies(thumbnails: np.ndarray, hashes: np.ndarray, kinds: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The number of each picture's set of copies. Only pictures of one kind, which is their whole label, are compared.

    A copy with another label cannot raise a score, and may well differ in just the detail that the label is about.
    """
    pairs = _candidates(hashes, kinds)
    agreement = np.zeros(len(pairs))
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        first, second, is_mirrored = pairs[start : start + _PAIRS_AT_ONCE].T
        others = np.where(is_mirrored[:, None, None], thumbnails[second, :, ::-1], thumbnails[second])
        agreement[start : start + len(first)] = _agreement(thumbnails[first].astype("f4"), others.astype("f4"))
    most = np.minimum(_MOST_OF_ALL * len(kinds), _MOST_OF_A_CLASS * np.bincount(classes)[classes]).clip(_FEW_COPIES)
    needed = np.zeros(len(kinds))
    is_too_large = np.ones(len(kinds), bool)
    for threshold in (*_AGREEMENTS, np.inf):  # look-alikes, such as parts on one conveyor, would chain into a huge set
        needed[is_too_large] = threshold
        sets = connected(len(kinds), *pairs[agreement >= needed[pairs[:, 0]], :2].T)
        is_too_large = np.bincount(sets)[sets] > most
    return sets


def _candidates(hashes: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Rows of two pictures, and whether the second is mirrored. Close hashes are neighbours in some of the sortings."""
    flat, kinds, rng = np.ascontiguousarray(hashes).ravel(), kinds.repeat(2).astype(np.uint64), np.random.default_rng(0)
    bits = np.unpackbits(flat.view(np.uint8).reshape(-1, 8), axis=1).T.copy()
    found = [np.empty((0, 3), np.int64)]
    for _ in range(_SORTINGS):
        keys = kinds.copy()
        for bit in rng.permutation(64)[:32]:
            keys += keys + bits[bit]
        order = np.argsort(keys, kind="stable")
        ordered, own = flat[order], kinds[order]
        for gap in range(1, _WINDOW + 1):
            apart = np.bitwise_count(ordered[:-gap] ^ ordered[gap:])
            near = np.flatnonzero((apart <= _MOST_BITS_APART) & (own[:-gap] == own[gap:]))
            found.append(np.column_stack([order[near], order[near + gap], apart[near]]))
    first, second, apart = np.concatenate(found).T
    count, is_mirrored = len(hashes), (first ^ second) & 1
    owners, others = np.r_[first, second] // 2, np.r_[second, first] // 2
    # One number for each pair, which sorts them by picture and then by distance.
    codes = ((owners * 64 + np.tile(apart, 2)) * count + others) * 2 + np.tile(is_mirrored, 2)
    owners, _, others, is_mirrored = np.unravel_index(np.unique(codes[owners != others]), (count, 64, count, 2))
    is_near = np.arange(len(owners)) - np.searchsorted(owners, owners) < _CANDIDATES
    return np.unique(np.c_[np.minimum(owners, others), np.maximum(owners, others), is_mirrored][is_near], axis=0)


def _agreement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of thumbnails, the correlation of their edges once they are aligned. Faint ones count as much."""
    coarse = [_standardised(ndimage.gaussian_filter(each, 2, axes=(1, 2))) for each in (first, second)]
    likely, found = (coarse[0] * coarse[1]).mean((1, 2)) > _COARSE_AGREEMENT, np.zeros(len(first))
    first, second, moves = first[likely], second[likely], np.zeros((likely.sum(), 4), np.float32)
    halves = np.linspace(-1, 1, SIDE, dtype=np.float32)
    for blur in (2, 2, 1, 1):  # Lucas and Kanade's method, on the scale and shift of each axis
        (a, b), inside = _aligned(first, second, moves)
        a, b = (_standardised(ndimage.gaussian_filter(each, blur, axes=(1, 2))) for each in (a, b))
        down, across = np.gradient((a + b) / 2 * SIDE / 2, axis=(1, 2))
        slopes = np.stack([down * halves[:, None], down, across * halves, across], 1) * inside[:, None]
        slopes, errors = slopes.reshape(-1, 4, SIDE**2), (a - b).reshape(-1, SIDE**2, 1)
        step = np.linalg.solve(slopes @ slopes.transpose(0, 2, 1) + np.eye(4, dtype=np.float32), slopes @ errors)
        moves = (moves + step[..., 0]).clip(-_LARGEST_CROP, _LARGEST_CROP)
    pair, inside = _aligned(first, second, moves)
    a, b = (np.tanh(np.stack(np.gradient(each, axis=(1, 2))) / _FAINTEST_EDGE) * inside for each in pair)
    shared, *details = ((x * y).mean((0, 2, 3)) for x, y in ((a, b), (a, a), (b, b)))
    found[likely] = shared / np.sqrt(details[0] * details[1]).clip(_LEAST_DETAIL)
    return found


def _standardised(pictures: np.ndarray) -> np.ndarray:
    return (pictures - pictures.mean((1, 2), keepdims=True)) / (pictures.std((1, 2), keepdims=True) + 1e-3)


def _aligned(first: np.ndarray, second: np.ndarray, moves: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each is moved half of the way, so that both are blurred alike. With a mask of where they overlap."""
    pixels, pair, inside = np.arange(SIDE, dtype=np.float32), [], np.True_
    offsets = moves[:, ::2, None] * (pixels - (SIDE - 1) / 2) + moves[:, 1::2, None] * SIDE / 2
    for pictures, places in ((first, pixels - offsets / 2), (second, pixels + offsets / 2)):
        weights = (1 - np.abs(places.clip(0, SIDE - 1)[..., None] - pixels)).clip(0)
        pair.append(weights[:, 0] @ pictures @ weights[:, 1].transpose(0, 2, 1))
        is_within = (places > -0.5) & (places < SIDE - 0.5)
        inside = inside & is_within[:, 0, :, None] & is_within[:, 1, None, :]
    return pair, inside  # type: ignore[return-value]
