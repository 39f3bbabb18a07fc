"""Decoding pictures once, in parallel, into memory-mapped files."""

import atexit
import hashlib
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nas.architecture.input import PixelFormat
from nas.common.errors import UserError
from nas.common.files import replacing
from nas.common.progress import bar, log
from nas.data.catalog import Pictures
from nas.data.pictures.cache_folders import cache_folder
from nas.data.pictures.decoding import UnreadableError
from nas.data.pictures.pixels import Shape, convert, digest_of, frame_picture, vanishes_on_white
from nas.data.pictures.thumbnails import SIDE, thumbnail_of
from nas.runs.data_record import SkippedFile

# Of each picture as it is stored. `missing` counts its NaN and no-data values.
_FACTS = np.dtype(
    [
        ("decoded", "?"),
        ("digest", "u8"),
        ("width", "u4"),
        ("height", "u4"),
        ("channels", "u2"),
        ("deep", "?"),
        ("missing", "u4"),
        ("thumbnail", "u1", (SIDE, SIDE)),
        ("vanishes_on_white", "?"),
    ]
)
_CHUNK = 2048  # pictures decoded between flushes to disk
_SPARE_BYTES = 2**29
_THREADS = min(32, os.cpu_count() or 1)


class PictureChangedError(UserError):
    """Its argument is the picture's name."""

    def __str__(self) -> str:
        return f"{self.args[0]} has been moved or changed since this command began. Put it back, and run that again"


@dataclass(frozen=True)
class Decoded:
    """Row i describes picture `indices[i]`."""

    pictures: Pictures
    indices: np.ndarray
    format: PixelFormat
    shape: Shape | None
    facts: np.ndarray
    pixels: np.ndarray | None  # None when only facts were wanted, or the disk had no room
    skipped: list[SkippedFile]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """N × height × width × channels."""
        if self.pixels is not None:
            return self.pixels[rows]
        with ThreadPoolExecutor(_THREADS) as pool:
            return np.stack(list(pool.map(self._decode_now, self.indices[rows].tolist())))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A worker needs only the pixels, so it is sent their file's name, and every process maps that one file."""
        if isinstance(self.pixels, np.memmap):
            return np.load, (self.pixels.filename, "r")
        return super().__reduce_ex__(protocol)

    def _decode_now(self, index: int) -> np.ndarray:
        assert self.shape is not None
        try:
            return frame_picture(open_as(self.pictures, index, self.format), self.shape)
        except UnreadableError:
            raise PictureChangedError(self.pictures.name(index)) from None


def open_as(pictures: Pictures, index: int, format: PixelFormat) -> np.ndarray:
    return convert(pictures.open(index, not format.full_depth), format)


def decode(
    pictures: Pictures, indices: np.ndarray, format: PixelFormat, shape: Shape | None, cache: Path, strict: bool = False
) -> Decoded:
    shape = shape and shape._replace(pixels=format)
    if pictures.origin is None:
        cache.mkdir(parents=True, exist_ok=True)
        cache = Path(tempfile.mkdtemp(prefix="transient-", dir=cache))
        atexit.register(shutil.rmtree, cache, ignore_errors=True)
    selection = "all" if len(indices) == len(pictures) else hashlib.sha256(indices.tobytes()).hexdigest()
    with cache_folder(
        cache,
        f"decoded {pictures.origin} {format!r} {shape and (shape.input, shape.framing)} {selection}",
        pictures.stamp(),
    ) as folder:
        facts = _open_array(folder / "facts.npy", (len(indices),), _FACTS)
        pixels = _open_pixels(folder, facts, shape) if shape else None
        decoded = Decoded(pictures, indices, format, shape, facts, pixels, [])
        _fill(decoded, strict)
        return decoded


def _is_whole(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Mapping a file that was cut short for writing would fill it up with zeros."""
    try:
        stored = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError):
        return False
    return stored.shape == shape and stored.dtype == dtype


def _open_array(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.memmap:
    if not _is_whole(path, shape, dtype):
        with replacing(path) as draft:
            np.lib.format.open_memmap(draft, "w+", dtype, shape).flush()
            if hasattr(os, "posix_fallocate"):  # a full disk under a sparse mapping would be a SIGBUS
                with draft.open("rb+") as file:
                    os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
    return np.lib.format.open_memmap(path, "r+")


def _open_pixels(folder: Path, facts: np.memmap, shape: Shape) -> np.memmap | None:
    path, needed = folder / "pixels.npy", len(facts) * shape.bytes
    sides, dtype = (len(facts), *shape.input.stored_shape), np.dtype(shape.pixels.dtype)
    if not _is_whole(path, sides, dtype):
        path.unlink(missing_ok=True)
        if needed + _SPARE_BYTES > shutil.disk_usage(folder).free:
            log.warning(
                "a cache of %.1f GB does not fit in %s, so pictures are decoded as they are used, which is slower. "
                "--cache-dir can name a larger disk",
                needed / 1e9,
                folder.parent,
            )
            return None
        facts["decoded"] = False
    return _open_array(path, sides, dtype)


def _fill(decoded: Decoded, strict: bool) -> None:
    """Decode the missing rows. Damaged pictures are never marked decoded, so each load retries and reports them."""
    facts, pixels, shape = np.asarray(decoded.facts), decoded.pixels, decoded.shape

    def decode_rows(rows: np.ndarray) -> dict[int, str]:
        failures = {}
        for row in rows.tolist():
            try:
                stored = decoded.pictures.open(int(decoded.indices[row]), not decoded.format.full_depth)
                image = convert(stored, decoded.format)
            except UnreadableError as error:
                failures[row] = str(error)
                continue
            (height, width, channels), missing = stored.shape, np.isnan(image).sum() if decoded.format.full_depth else 0
            # Relatives are looked for in the whole dataset, and not again in each part of it.
            thumbnail = thumbnail_of(image) if len(facts) == len(decoded.pictures) else 0
            facts[row] = (
                False,
                digest_of(image),
                width,
                height,
                channels,
                stored.dtype != np.uint8,
                missing,
                thumbnail,
                vanishes_on_white(stored),
            )
            if pixels is not None and shape is not None:
                pixels[row] = frame_picture(image, shape)
        return failures

    todo = np.flatnonzero(~facts["decoded"])
    # A user's Dataset need not be safe to read from several threads.
    threads = _THREADS if decoded.pictures.origin else 1
    with ThreadPoolExecutor(threads) as pool, bar("Decoding", len(todo), "pictures") as progress:
        for start in range(0, len(todo), _CHUNK):
            chunk = todo[start : start + _CHUNK]
            failures: dict[int, str] = {}
            batches = np.array_split(chunk, -(-len(chunk) // 32))
            for batch, found in zip(batches, pool.map(decode_rows, batches), strict=True):
                failures |= found
                progress.update(len(batch))
            if isinstance(pixels, np.memmap):
                pixels.flush()  # before they are marked as done
            facts["decoded"][np.setdiff1d(chunk, list(failures))] = True
            for row, reason in failures.items():
                decoded.skipped.append(SkippedFile(decoded.pictures.name(int(decoded.indices[row])), reason))
            if strict:
                refuse_skipped(decoded.skipped)


def refuse_skipped(skipped: list[SkippedFile]) -> None:
    if skipped:
        raise UserError(f"{skipped[0].path}: {skipped[0].reason}. Fix or remove it, or leave out --strict to skip it")
