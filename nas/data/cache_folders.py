"""Folders in the cache: one for each purpose, replaced when its source changes."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from nas.errors import UserError

_LAYOUT_VERSION = 1


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


@contextmanager
def cache_folder(cache: Path, purpose: str, stamp: str) -> Iterator[Path]:
    """Holds a file lock during the `with` block, so that only one process fills the folder."""
    family = _short_hash(f"{_LAYOUT_VERSION} {purpose}")
    folder = cache / f"{family}-{_short_hash(stamp)}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot use the cache folder {cache}: {error.strerror}. Pass --cache-dir") from None
    with FileLock(cache / f"{family}.lock"):
        for stale in cache.glob(f"{family}-*"):
            if stale != folder:
                shutil.rmtree(stale, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        yield folder
