"""How well two thumbnails agree, once one has been moved and scaled onto the other."""

import numpy as np
from scipy import ndimage

from nas.data.pictures.thumbnails import SIDE

_COARSE_AGREEMENT = 0.7  # of blurred thumbnails, below which aligning them is not worth its time
_FAINTEST_EDGE, _LEAST_DETAIL = 3.0, 0.1  # in 8-bit levels; a picture with less detail is only like itself
_LARGEST_CROP = 0.25


def agreement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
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
