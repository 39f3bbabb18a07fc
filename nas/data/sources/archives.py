"""Unpacking a zip or tar into the cache, once. Only plain files are written, and only inside that folder."""

import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath

from nas.common.errors import UserError, require
from nas.common.files import naming_failures
from nas.common.progress import log, warn_once
from nas.data.pictures.cache_folders import cache_folder

MAX_EXPANSION = 200  # times the archive's size...
ALWAYS_ALLOWED_BYTES = 2**30  # ...once past this
MAX_MEMBERS = 20_000_000

_COMPLETE = ".complete"
_DIRECTORY_ENTRY = b"PK\x01\x02"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, KeyError, RuntimeError, OSError)
SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def unpack(archive: Path, cache: Path) -> Path:
    return unpacked_once([archive], cache, partial(_extract, archive))


def unpacked_once(sources: Sequence[Path], cache: Path, extract: Callable[[Path], None]) -> Path:
    stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, sources)]
    with cache_folder(cache, f"unpacked {list(map(str, sources))}", str(stamps)) as folder:
        if not (folder / _COMPLETE).exists() or (folder / _COMPLETE).read_bytes() != _inventory(folder):
            shutil.rmtree(folder, ignore_errors=True)  # what a killed attempt, or a cleaning of the disk, left
            folder.mkdir(exist_ok=True)
            try:
                with naming_failures(folder):
                    extract(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            (folder / _COMPLETE).write_bytes(_inventory(folder))
        return folder


def _inventory(folder: Path) -> bytes:
    """How many files it holds, and their size in all."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names if name != _COMPLETE)
    sizes = list(map(os.path.getsize, paths))
    return b"%d %d" % (len(sizes), sum(sizes))


def _extract(archive: Path, folder: Path) -> None:
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
    free, total, entries = shutil.disk_usage(folder).free, 0, 0
    if archive.suffix.lower() != ".npz":
        log.info("Unpacking %s", archive.name)

    def admit(name: str, size: int) -> None:
        nonlocal total, entries
        total, entries, path = total + size, entries + 1, PureWindowsPath(name)  # it reads both kinds of slash
        require(total <= limit, f"{archive} expands past the limit of {MAX_EXPANSION}x its size. Unpack it yourself")
        require(entries <= MAX_MEMBERS, f"{archive} holds more than the limit of {MAX_MEMBERS:,} files")
        require(total < free, f"{archive} does not fit in {folder.parent}. Pass --cache-dir on a larger disk")
        is_inside = not path.anchor and ".." not in path.parts
        require(is_inside, f"{archive} is refused: its entry {name!r} points outside the archive")

    try:
        (_unzip if archive.suffix.lower() in (".zip", ".npz") else _untar)(archive, folder, admit)
    except UnicodeDecodeError:
        raise UserError(f"{archive} has file names that are not UTF-8. Unpack it yourself") from None
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # the disk's own; gzip and bzip2 give none
            raise
        raise UserError(f"{archive} is damaged, incomplete or encrypted: {error}") from None


def _unzip(archive: Path, folder: Path, admit: Callable[[str, int], None]) -> None:
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
        for entry in zipped.infolist():
            if _DIRECTORY_ENTRY in entry.comment + entry.extra:  # a damaged length has swallowed later entries
                raise zipfile.BadZipFile(f"its list of files breaks off after {entry.filename!r}")
            admit(entry.filename, entry.file_size)
            require(entry.is_dir() or zipped.getinfo(entry.orig_filename) is entry, f"{archive} holds a name twice")
            entry.filename = entry.filename.replace("\\", "/")  # as Windows PowerShell writes them
        zipped.extractall(folder, zipped.infolist())


def _untar(archive: Path, folder: Path, admit: Callable[[str, int], None]) -> None:
    def checked(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        admit(member.name, member.size)
        if member.isfile() or member.isdir() or member.islnk():
            return tarfile.data_filter(member, destination)
        return warn_once(f"{archive.name} holds links or special files, which are left out")

    with tarfile.open(archive, tarinfo=_CheckedHeader) as tarred:
        tarred.extractall(folder, filter=checked)
        # Reading on finds anything after a header that was wiped, and makes gzip check its checksum.
        while rest := tarred.fileobj.read(2**20):  # type: ignore[union-attr]
            if rest.strip(b"\0"):
                raise tarfile.ReadError("there is more data after its end")


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tarred: tarfile.TarFile) -> "_CheckedHeader":  # type: ignore[override]
        try:
            return super().fromtarfile(tarred)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"{error} at byte {tarred.offset:,}") from None
