"""Bringing a decoded picture to its dataset's pixel format, and to the size that a network takes."""

import hashlib
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nas.architecture.input import InputSpec, PixelFormat
from nas.common.progress import counted
from nas.data.pictures.decoding import UnreadableError

FRAMINGS = ("crop", "pad", "squash")
RESIZE_FILTER = "bicubic"  # as Pillow does it, which antialiases
USUAL_NO_DATA = (-9999, -32768)
LARGEST_VALUE = 1e30  # float rasters mark missing values with the type's own extreme
_GROUNDS = (255, 0, 128)  # the grey levels that transparency may go on
_LEAST_CONTRAST = 32
_HIDES_LITTLE, _HIDES_MUCH = 0.1, 0.4  # of a picture's visible pixels


class Shape(NamedTuple):
    """The size that pictures are brought to, and how."""

    size: int  # the short side
    framing: str = "crop"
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
        return _as_a_viewer_shows(values, pixels.channels, pixels.contrasting_ground)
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


def _as_a_viewer_shows(values: np.ndarray, channels: int, contrasting_ground: bool) -> np.ndarray:
    if values.dtype == np.uint8 and values.shape[2] == channels:
        return values
    if values.dtype != np.uint8:
        values = _reduced_to_8_bits(values)
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if image.has_transparency_data:
        level = _ground_for(values) if contrasting_ground else _GROUNDS[0]
        image = Image.alpha_composite(Image.new("RGBA", image.size, (level, level, level)), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def _reduced_to_8_bits(values: np.ndarray) -> np.ndarray:
    is_16_bit = values.dtype == np.uint16
    if (is_16_bit and 0 < values.max() < 4096) or (values.dtype.kind == "i" and values.min() < 0):
        raise UnreadableError(
            f"its values run from {values.min()} to {values.max()}, so their scale in 8 bits is not known"
        )
    if is_16_bit and values.shape[2] > 1:
        return (values >> 8).astype(np.uint8)
    floats = np.nan_to_num(values.astype(np.float32))
    if is_16_bit or floats.max() > 255:
        factor = 1 / 257
    elif values.dtype.kind in "bf" and floats.max() <= 1:
        factor = 255
    else:
        factor = 1
    return (floats * factor).round().clip(0, 255).astype(np.uint8)


def _share_hidden(values: np.ndarray, ground: int) -> float:
    """Of the visible pixels of an 8-bit picture with alpha, those that cannot be told from this ground."""
    alpha = values[..., -1]
    if alpha.min() == alpha.max():  # no ground shows, or nothing else does
        return 0.0
    visible = values[alpha > alpha.max() // 2][:, :-1].astype(np.int16)
    return float((np.abs(visible - ground).max(axis=1) < _LEAST_CONTRAST).mean())


def _ground_for(values: np.ndarray) -> int:
    """The first that hides next to nothing, or else the one that hides least."""
    return min(_GROUNDS, key=lambda ground: max(_HIDES_LITTLE, _share_hidden(values, ground)))


def vanishes_on_white(values: np.ndarray) -> bool:
    if values.shape[2] not in (2, 4) or values.dtype not in (np.uint8, np.uint16):
        return False
    return _share_hidden(values >> 8 * (values.itemsize - 1), _GROUNDS[0]) > _HIDES_MUCH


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


def frame_picture(converted: np.ndarray, shape: Shape) -> np.ndarray:
    return resized_to(pick_and_fill(converted, shape.pixels), *shape.input.shape[1:], shape.framing)


def resized_to(values: np.ndarray, height: int, width: int, framing: str) -> np.ndarray:
    """A picture that already has the size is used whole."""
    if values.shape[:2] == (height, width):
        return values
    if values.dtype == np.uint8 and values.shape[2] == 3:
        return _framed(Image.fromarray(values), width, height, framing)
    bands = (Image.fromarray(np.ascontiguousarray(band)) for band in values.transpose(2, 0, 1))
    return np.dstack([_framed(band, width, height, framing) for band in bands])


def _framed(image: Image.Image, width: int, height: int, framing: str) -> np.ndarray:
    if framing == "crop":
        return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))
    if framing == "squash":
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    inner_width, inner_height = (
        max(1, round(side * min(width / image.width, height / image.height))) for side in image.size
    )
    canvas = Image.new(image.mode, (width, height))
    inner = image.resize((inner_width, inner_height), Image.Resampling.BICUBIC)
    canvas.paste(inner, ((width - inner_width) // 2, (height - inner_height) // 2))
    return np.asarray(canvas)
