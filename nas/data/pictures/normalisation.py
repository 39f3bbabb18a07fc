"""The one rule by which a dataset's full-depth pictures are scaled, fitted to its training split."""

import numpy as np

from nas.architecture.input import PixelFormat
from nas.data.catalog import Pictures
from nas.data.pictures.cache import open_as
from nas.data.pictures.pixels import pick_and_fill
from nas.runs.data_record import Statistics

_PICTURES, _PIXELS_OF_EACH = 256, 1024
_OUTLIERS = 0.001  # at each end. They are left out of the statistics, but the network still sees them


def pixel_statistics(pictures: Pictures, shuffled: np.ndarray, format: PixelFormat) -> Statistics:
    rng, sample = np.random.default_rng(0), []
    for index in shuffled[:_PICTURES].tolist():
        pixels = pick_and_fill(open_as(pictures, index, format), format).reshape(-1, format.used_channels)
        sample.append(pixels[rng.integers(len(pixels), size=_PIXELS_OF_EACH)])
    values = np.concatenate(sample).astype(float)
    usual = values.clip(*np.quantile(values, (_OUTLIERS, 1 - _OUTLIERS), axis=0))
    std = np.select([usual.std(axis=0) > 0, values.std(axis=0) > 0], [usual.std(axis=0), values.std(axis=0)], 1)
    low, high = float(usual.min()), float(usual.max())
    value_range = (low, high if high > low else low + max(1, abs(low)))
    return Statistics(mean=tuple(usual.mean(axis=0).tolist()), std=tuple(std.tolist()), value_range=value_range)
