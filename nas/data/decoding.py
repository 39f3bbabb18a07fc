"""From a picture file to the RGB pixels that a viewer shows, at the size a network takes."""

import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nas.architecture.input import InputSpec

MAX_PIXELS = 150_000_000
RESIZE_FILTER = "bicubic"  # as Pillow does it, which antialiases
FITS = ("crop", "pad", "squash")

Image.init()
# Raster formats only: Pillow would hand an EPS file to Ghostscript.
_FORMATS: list[str] = [
    name for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF") if name in Image.OPEN
]
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS applies instead


class Shape(NamedTuple):
    """The square that pictures are brought to, and how."""

    size: int
    fit: str = "crop"

    @property
    def input(self) -> InputSpec:
        """What every picture is decoded to."""
        return InputSpec.rgb(self.size)


class UnreadableError(Exception):
    """The message is the reason, without the path."""


def open_picture(path: str) -> Image.Image:
    too_large = f"over the limit of {MAX_PIXELS:,} pixels"
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableError(too_large)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return to_rgb(image)
    except UnidentifiedImageError:
        raise UnreadableError("empty, or not a picture in a supported format") from None
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged input
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None


def looks_like_picture(path: str) -> bool:
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these at 255, which turns them white.
        values: np.ndarray = np.nan_to_num(np.asarray(image, np.float32))
        if image.mode.startswith("I;16") or values.max() > 255:
            values = values / 257
        elif image.mode == "F" and values.max() <= 1:
            values = values * 255
        image = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def fit_picture(image: Image.Image, shape: Shape) -> np.ndarray:
    """Height × width × 3, uint8. A picture that already has the size is used whole."""
    square = (shape.size, shape.size)
    if image.size == square:
        return np.asarray(image)
    if shape.fit == "crop":
        return np.asarray(ImageOps.fit(image, square))
    if shape.fit == "squash":
        return np.asarray(image.resize(square))
    inner = [max(1, round(side * shape.size / max(image.size))) for side in image.size]
    canvas = Image.new("RGB", square)
    canvas.paste(image.resize((inner[0], inner[1])), ((shape.size - inner[0]) // 2, (shape.size - inner[1]) // 2))
    return np.asarray(canvas)
