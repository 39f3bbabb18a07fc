"""Bringing a decoded picture to its dataset's pixel format, and to the size that a network takes."""

import hashlib
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nas.architecture.input import InputSpec, PixelFormat
from nas.common.progress import counted
from nas.data.pictures.decoding import UnreadableError

FITS = ("crop", "pad", "squash")
RESIZE_FILTER = "bicubic"  # as Pillow does it, which antialiases
USUAL_NO_DATA = (-9999, -32768)
LARGEST_VALUE = 1e30  # float rasters mark missing values with the type's own extreme


class Shape(NamedTuple):
    """The size that pictures are brought to, and how."""

    size: int  # the short side
    fit: str = "crop"
    aspect: tuple[int, int] = (1, 1)  # height to width
    pixels: PixelFormat = PixelFormat()

    @property
    def input(self) -> InputSpec:
        height, width = (round(side * self.size / min(self.aspect)) for side in self.aspect)
        return InputSpec(self.pixels.used_channels, height, width)

    @property
    def bytes(self) -> int:
        return self.input.values * np.dtype(self.pixels.dtype).itemsize


def convert(values: np.ndarray, pixels: PixelFormat) -> np.ndarray:
    """With all the format's channels, and NaN for missing values."""
    channels = values.shape[2]
    if pixels.is_viewable and channels <= 4:
        return _as_a_viewer_shows(values, pixels.channels)
    if pixels.full_depth and values.dtype == np.uint8:
        raise UnreadableError("it has 8 bits, so its values are not on the scale of the deeper pictures")
    if not pixels.full_depth and values.dtype != np.uint8:
        raise UnreadableError(f"it holds {values.dtype}, where 8 bits are expected")
    if pixels.channels in (1, 3) and channels in (1, pixels.channels + 1):
        values = values.repeat(pixels.channels, axis=2) if channels == 1 else values[..., :-1]
    elif channels != pixels.channels:
        raise UnreadableError(f"it has {counted(channels, 'channel')}, where {pixels.channels} are expected")
    if not pixels.full_depth:
        return values
    marks = [*USUAL_NO_DATA, *([] if pixels.no_data is None else [pixels.no_data])]
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    values[~(np.abs(values) < LARGEST_VALUE) | np.isin(values, np.array(marks, np.float32))] = np.nan
    return values


def _as_a_viewer_shows(values: np.ndarray, channels: int) -> np.ndarray:
    if values.dtype == np.uint8 and values.shape[2] == channels:
        return values
    if (values.dtype == np.uint16 and 0 < values.max() < 4096) or (values.dtype.kind == "i" and values.min() < 0):
        raise UnreadableError(
            f"its values run from {values.min()} to {values.max()}, so their scale in 8 bits is not known"
        )
    if values.dtype == np.uint16 and values.shape[2] > 1:
        values = (values >> 8).astype(np.uint8)
    elif values.dtype != np.uint8:
        is_16_bit = values.dtype == np.uint16
        is_float = values.dtype.kind in "bf"
        values = np.nan_to_num(values.astype(np.float32))
        factor = 1 / 257 if is_16_bit or values.max() > 255 else 255 if is_float and values.max() <= 1 else 1
        values = (values * factor).round().clip(0, 255).astype(np.uint8)
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def digest_of(converted: np.ndarray) -> int:
    """It is the same at every resolution, for any choice of bands, and in every lossless format."""
    height, width, channels = converted.shape
    values = converted.repeat(3, axis=2) if channels == 1 else converted
    return int.from_bytes(hashlib.sha256(b"%d %d " % (width, height) + values.tobytes()).digest()[:8])


def pick_and_fill(converted: np.ndarray, pixels: PixelFormat) -> np.ndarray:
    """The bands that are used. A missing value becomes the mean of its band in that picture."""
    values = converted[..., list(pixels.bands)] if pixels.bands else converted
    if pixels.full_depth and (missing := np.isnan(values)).any():
        means = np.nansum(values, axis=(0, 1), dtype=float) / (~missing).sum(axis=(0, 1)).clip(1)
        values = np.where(missing, means.astype(np.float32), values)
    return values


def fit_picture(converted: np.ndarray, shape: Shape) -> np.ndarray:
    return resized_to(pick_and_fill(converted, shape.pixels), *shape.input.shape[1:], shape.fit)


def resized_to(values: np.ndarray, height: int, width: int, fit: str) -> np.ndarray:
    """A picture that already has the size is used whole."""
    if values.shape[:2] == (height, width):
        return values
    if values.dtype == np.uint8 and values.shape[2] == 3:
        return _fit(Image.fromarray(values), width, height, fit)
    bands = (Image.fromarray(np.ascontiguousarray(band)) for band in values.transpose(2, 0, 1))
    return np.dstack([_fit(band, width, height, fit) for band in bands])


def _fit(image: Image.Image, width: int, height: int, fit: str) -> np.ndarray:
    if fit == "crop":
        return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))
    if fit == "squash":
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    inner_width, inner_height = (
        max(1, round(side * min(width / image.width, height / image.height))) for side in image.size
    )
    canvas = Image.new(image.mode, (width, height))
    inner = image.resize((inner_width, inner_height), Image.Resampling.BICUBIC)
    canvas.paste(inner, ((width - inner_width) // 2, (height - inner_height) // 2))
    return np.asarray(canvas)
