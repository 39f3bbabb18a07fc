"""A file is replaced only by a newer one of its own kind, so that a slip in --out never destroys a user's work."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from nas.common.errors import require
from nas.common.files import default_cache, write_text
from nas.common.progress import log

_SIGNATURE = "# Written by stepnas, which will not replace this file once you edit it. Checksum: "
_PEEK_BYTES = 2**24
Recogniser = Callable[[bytes, bytes], bool]  # whether a file is of one kind, given its first and last bytes


def signed(code: str) -> str:
    return f"{code}{_SIGNATURE}{hashlib.sha256(code.encode()).hexdigest()[:12]}\n"


def is_unedited_code(head: bytes, _tail: bytes) -> bool:
    text = head.decode(errors="replace")
    return text == signed(text.rpartition(_SIGNATURE)[0])


def document_of(kind: str) -> Recogniser:
    return lambda head, _: bool(re.search(rb'"format"\s*:\s*"stepnas-%s"' % kind.encode(), head))


def _main_file(path: Path) -> Path:
    """A Core ML package is a folder."""
    return path / "Data/com.apple.CoreML/model.mlmodel" if path.suffix == ".mlpackage" and path.is_dir() else path


def _ends_of(path: Path) -> tuple[bytes, bytes]:
    with path.open("rb") as file:
        head = file.read(_PEEK_BYTES)
        file.seek(max(0, path.stat().st_size - _PEEK_BYTES))
        return head, file.read()


def _mark_of(head: bytes, tail: bytes) -> Path:
    return default_cache() / "written" / hashlib.sha256(head + tail).hexdigest()


def remember(path: Path) -> None:
    """For a file that has no place for a checksum. If the cache cannot be written, it will count as edited."""
    with suppress(OSError):
        write_text(_mark_of(*_ends_of(path)), "")


def is_remembered(head: bytes, tail: bytes) -> bool:
    return _mark_of(head, tail).exists()


def is_of_kind(path: Path, kind: Recogniser) -> bool:
    return _main_file(path).is_file() and kind(*_ends_of(_main_file(path)))


def may_replace(path: Path, kind: Recogniser) -> bool:
    return not path.exists() or (path.is_file() and not path.stat().st_size) or is_of_kind(path, kind)


def refuse_to_destroy(path: Path, kind: Recogniser, force: bool = False) -> None:
    require(not path.is_dir() or _main_file(path).is_file(), f"--out {path} is a folder. Name a file")
    require(
        force or may_replace(path, kind),
        f"{path} exists, and is not an unedited file that this command wrote. Choose another --out, or pass --force "
        "to replace it",
    )


@contextmanager
def keeping_edits(path: Path) -> Iterator[None]:
    """For rewriting a table in one of our own folders. If the user has changed it, their version is kept beside it."""
    mark = path.with_name(f".{path.name}.sha256")
    if path.is_file() and not (mark.is_file() and mark.read_bytes() == _checksum(path).encode()):
        names = (f"{path.stem}-edited{f'-{number}' if number > 1 else ''}{path.suffix}" for number in count(1))
        kept = next(path.with_name(name) for name in names if not path.with_name(name).exists())
        shutil.copyfile(path, kept)
        log.warning("%s may hold your edits, so it is kept as %s", path, kept.name)
    yield
    write_text(mark, _checksum(path))


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
