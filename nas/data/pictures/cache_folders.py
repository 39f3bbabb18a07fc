"""Folders in the cache: one for each purpose, replaced when its source changes and nothing uses it any more."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nas.common.errors import explaining

CACHE_TAG = ".stepnas-cache"  # marks a cache that lies inside a dataset's folder
_LAYOUT_VERSION = 4
_IN_USE: dict[Path, FileLock] = {}  # by purpose: the lock that shows which folder this process is using


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


@contextmanager
def cache_folder(cache: Path, purpose: str, stamp: str) -> Iterator[Path]:
    """Holds a file lock during the `with` block, so that only one process fills the folder."""
    family = _short_hash(f"{_LAYOUT_VERSION} {purpose}")
    folder = cache / f"{family}-{_short_hash(stamp)}"
    with explaining(OSError, "the cache folder cannot be used", "Pass --cache-dir"):
        cache.mkdir(parents=True, exist_ok=True)
        (cache / CACHE_TAG).touch()
    with FileLock(cache / f"{family}.lock"):
        if earlier := _IN_USE.pop(cache / family, None):
            earlier.release()
        _remove_unused(cache, family, keep=folder)
        _IN_USE[cache / family] = FileLock(f"{folder}.{uuid.uuid4().hex[:8]}.in-use", thread_local=False)
        _IN_USE[cache / family].acquire()
        folder.mkdir(exist_ok=True)
        yield folder


def _remove_unused(cache: Path, family: str, keep: Path) -> None:
    """Delete this family's other folders, unless a running process holds an in-use lock on them."""
    for folder in [path for path in cache.glob(f"{family}-*") if path.is_dir()]:
        users = 0
        for mark in cache.glob(f"{folder.name}.*.in-use"):
            try:
                with FileLock(mark, timeout=0):
                    pass
                mark.unlink(missing_ok=True)
            except Timeout:
                users += 1
        if not users and folder != keep:
            shutil.rmtree(folder, ignore_errors=True)
