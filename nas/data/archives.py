"""Unpacking a zip or tar into the cache, once. Only plain files are written, and only inside that folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from nas.data.cache_folders import cache_folder
from nas.errors import UserError, require
from nas.progress import log

MAX_EXPANSION = 200  # times the archive's size...
ALWAYS_ALLOWED_BYTES = 2**30  # ...once past this
MAX_MEMBERS = 20_000_000

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def unpack(archive: Path, cache: Path) -> Path:
    status = archive.stat()
    with cache_folder(
        cache, f"unpacked {archive}", f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    ) as folder:
        if not (folder / ".complete").exists():
            try:
                _extract(archive, folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            (folder / ".complete").touch()
        return folder


def _extract(archive: Path, folder: Path) -> None:
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
    free, total = shutil.disk_usage(folder).free, 0
    if archive.suffix.lower() != ".npz":
        log.info("Unpacking %s", archive.name)
    try:
        for number, (name, size, content) in enumerate(_members(archive, limit)):
            total += size
            _check_expansion(archive, total, limit)
            require(number < MAX_MEMBERS, f"{archive} holds more than the limit of {MAX_MEMBERS:,} files")
            require(total < free, f"{archive} does not fit in {folder.parent}. Pass --cache-dir on a larger disk")
            path = PureWindowsPath(name)  # reads both kinds of slash, and drives
            require(
                not path.anchor and not any(part == ".." or PureWindowsPath(part).drive for part in path.parts),
                f"{archive} is refused: its entry {name!r} points outside the archive",
            )
            target = folder.joinpath(*path.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as out:
                shutil.copyfileobj(content, out)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise UserError(f"{archive} is damaged, incomplete or encrypted: {error}") from None


def _check_expansion(archive: Path, total: int, limit: int) -> None:
    require(total <= limit, f"{archive} expands past the limit of {MAX_EXPANSION} times its size. Unpack it yourself")


def _members(archive: Path, limit: int) -> Iterator[tuple[str, int, IO[bytes]]]:
    if archive.suffix.lower() in (".zip", ".npz"):
        with zipfile.ZipFile(archive) as zipped:
            _check_expansion(archive, sum(entry.file_size for entry in zipped.infolist()), limit)
            for entry in zipped.infolist():
                if not entry.filename.endswith(("/", "\\")):
                    with zipped.open(entry) as content:
                        yield entry.filename, entry.file_size, content
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if (member.isfile() or member.islnk()) and (opened := _open_member(tarred, member)):
                # A hard link has no size of its own.
                size = member.size or opened.seek(0, 2)
                opened.seek(0)
                yield member.name, size, opened


def _open_member(tarred: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    try:
        return tarred.extractfile(member)
    except KeyError:  # a link to something that the archive does not hold
        return None
