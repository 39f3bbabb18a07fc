"""From a picture file to its values, height × width × channels, with nothing lost."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 150_000_000
MAX_VALUES = 4 * MAX_PIXELS  # over all channels
# Raster formats only: Pillow would hand an EPS file to Ghostscript.
_FORMATS: list[str] = [
    name
    for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
    if name in Image.registered_extensions().values()
]
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PILLOWS_COMPRESSIONS = "NONE CCITTRLE CCITTFAX3 CCITTFAX4 LZW OJPEG JPEG ADOBE_DEFLATE DEFLATE PACKBITS".split()  # noqa: SIM905
_USUAL_CHANNELS = (1, 3, 4)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS applies instead


class UnreadableError(Exception):
    """The message is the reason, without the path."""


def open_picture(path: str) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            start = file.read(26)
        if start.startswith(b"\x93NUMPY"):
            values = np.load(path, mmap_mode="r", allow_pickle=False)
            _check_size(values.size, MAX_VALUES)
            return np.array(channels_last(values))
        if start.startswith(_TIFF_SIGNATURES) and (values := _read_scientific_tiff(path)) is not None:
            return values
        if _is_heic(start):
            return _read_heic(path)
        with Image.open(path, formats=_FORMATS) as image:
            _check_size(image.width * image.height, MAX_PIXELS)
            # Pillow keeps only 8 bits of a picture with several channels.
            is_deep_png = image.format == "PNG" and start[24] == 16 and start[25] != 0
            if is_deep_png or image.format == "JPEG2000":
                import imagecodecs

                decode = imagecodecs.png_decode if is_deep_png else imagecodecs.jpeg2k_decode
                if (values := np.atleast_3d(decode(Path(path).read_bytes()))).dtype != np.uint8:
                    return values
            return from_pillow(image)
    except UnidentifiedImageError:
        raise UnreadableError("empty, or not a picture in a supported format") from None
    except Image.DecompressionBombError:
        raise UnreadableError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # the decoders raise many kinds on damaged input
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None


def _is_heic(start: bytes) -> bool:
    """The general brands also cover AVIF, which Pillow reads."""
    return start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start


def _read_heic(path: str) -> np.ndarray:
    """As 8 bits, and upright."""
    import pi_heif

    file = pi_heif.open_heif(path)
    _check_size(file.size[0] * file.size[1], MAX_PIXELS)
    return from_pillow(file.to_pillow())


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise UnreadableError(f"over the limit of {limit:,} {'pixels' if limit == MAX_PIXELS else 'values'}")


def from_pillow(image: Image.Image) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if not (image.mode.startswith("I") or image.mode in ("F", "LA")):
        if image.has_transparency_data:
            mode = "RGBA"
        elif image.mode in ("1", "L"):
            mode = "L"
        else:
            mode = "RGB"
        image = image if image.mode == mode else image.convert(mode)
    values = np.atleast_3d(np.asarray(image))
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _read_scientific_tiff(path: str) -> np.ndarray | None:
    """None for an ordinary 8-bit picture. Pillow knows those best, with their palettes and colour spaces."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        alike = _largest_tiff_series(file)
        series = alike[0]
        page = series.keyframe
        if _is_ordinary_tiff(alike):
            return None
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            return (np.asarray(page.colormap).T[series.asarray()] >> 8).astype(np.uint8)
        values = _with_no_data_as_nan(_read_tiff_bands(alike), page)
        return _upright(values, int(page.tags.valueof("Orientation", 1)))


def _largest_tiff_series(file: Any) -> list[Any]:
    """All those of the largest one's shape, since some writers give each band a series of its own."""
    found = [each for each in file.series if not (each.keyframe.is_reduced or each.keyframe.is_mask)] or file.series
    shape = max(found, key=lambda each: each.size).shape
    if any(each.shape != shape and each.dtype != np.uint8 for each in found):  # smaller ones of 8 bits are previews
        raise UnreadableError("its series differ in size. Resample its bands to one size")
    return [each for each in found if each.shape == shape]


def _is_ordinary_tiff(alike: list[Any]) -> bool:
    import tifffile

    series = alike[0]
    page, kinds = series.keyframe, tifffile.PHOTOMETRIC
    is_colour = page.photometric in (kinds.RGB, kinds.YCBCR) and page.samplesperpixel == 3
    is_plain = len(alike) == 1 and series.dtype in (np.uint8, bool) and series.ndim == (3 if is_colour else 2)
    has_bands = is_colour or page.photometric in (kinds.MINISBLACK, kinds.RGB)
    pillow_reads_it = page.index == 0 and tifffile.COMPRESSION(page.compression).name in _PILLOWS_COMPRESSIONS
    return pillow_reads_it and (is_plain or not has_bands)


def _read_tiff_bands(alike: list[Any]) -> np.ndarray:
    series = alike[0]
    if len(alike) > 1 and series.ndim > 2:
        raise UnreadableError(f"it holds {len(alike)} series of several bands. Save each as a picture")
    _check_size(series.size * len(alike), MAX_VALUES)
    if len(alike) > 1:
        return np.dstack([each.asarray() for each in alike])
    values = series.asarray()
    if values.ndim == 3 and series.axes == "YXS":
        return values
    if values.ndim == 3 and series.axes in ("SYX", "CYX", "ZYX", "IYX"):
        return values.transpose(1, 2, 0)
    return channels_last(values)  # an array that was saved as it stood, whatever the order of its axes


def _with_no_data_as_nan(values: np.ndarray, page: Any) -> np.ndarray:
    # page.nodata would be 0 for a value that tifffile cannot cast.
    no_data = float(str(page.tags.valueof("GDAL_NODATA", "nan")).replace(",", ".").strip() or "nan")
    with np.errstate(over="ignore"):
        missing = values == no_data
    if values.dtype != np.uint8 and missing.any():
        return np.where(missing, np.float32("nan"), values)
    return values


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.transpose(1, 0, 2) if orientation > 4 else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def channels_last(values: np.ndarray) -> np.ndarray:
    """An array does not say which axis holds its channels. Failing other signs, it is the shorter end."""
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "buif":
        raise UnreadableError(
            f"an array of {values.dtype} with shape {values.shape}, not (H, W), (H, W, C) or (C, H, W)"
        )
    if values.ndim == 2 or values.shape[2] in _USUAL_CHANNELS:
        return np.atleast_3d(values)
    first, middle, last = values.shape
    is_first = first in _USUAL_CHANNELS or (first != middle and (middle == last or first < last))
    return values.transpose(1, 2, 0) if is_first else values


def has_picture_signature(content: bytes) -> bool:
    is_known = content.startswith((b"\x93NUMPY", *_TIFF_SIGNATURES)) or _is_heic(content[:26])
    return is_known or looks_like_picture(io.BytesIO(content))


def looks_like_picture(path: str | io.BytesIO) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=_FORMATS):
        return True
    return False
