"""The small grey copy of each picture, in which related pictures are looked for."""

import numpy as np
from PIL import Image

SIDE = 32


def thumbnail_of(values: np.ndarray) -> np.ndarray:
    step = max(1, min(values.shape[:2]) // (8 * SIDE))
    grey = np.nan_to_num(values[::step, ::step] @ np.full(values.shape[2], 1 / values.shape[2], np.float32))
    small = np.asarray(Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    small = small if values.dtype == np.uint8 else np.interp(small, (small.min(), small.max()), (0, 255))
    return small.round().clip(0, 255).astype(np.uint8)
