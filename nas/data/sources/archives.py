"""Unpacking a zip or tar into the cache, once. Only plain files are written, and only inside that folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from nas.common.errors import UserError, require
from nas.common.files import naming_failures
from nas.common.progress import log, warn_once
from nas.data.pictures.cache_folders import cache_folder

MAX_EXPANSION = 200  # times the archive's size...
ALWAYS_ALLOWED_BYTES = 2**30  # ...once past this
MAX_MEMBERS = 20_000_000

_DIRECTORY_ENTRY = b"PK\x01\x02"
_UTF8_FLAG = 0x800
SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def unpack(archive: Path, cache: Path) -> Path:
    return unpacked_once([archive], cache, partial(_extract, archive))


def unpacked_once(sources: Sequence[Path], cache: Path, extract: Callable[[Path], None]) -> Path:
    stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, sources)]
    with cache_folder(cache, f"unpacked {list(map(str, sources))}", str(stamps)) as folder:
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)  # what a killed attempt left
            folder.mkdir(exist_ok=True)
            try:
                with naming_failures(folder):
                    extract(folder)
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
            require(not (target.exists() and archive.suffix.lower() == ".zip"), f"{archive} holds {name!r} twice")
            with target.open("wb") as out:
                shutil.copyfileobj(content, out)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError) as error:
        if getattr(error, "errno", None):  # the disk's own; gzip and bzip2 give none
            raise
        raise UserError(f"{archive} is damaged, incomplete or encrypted: {error}") from None


def _check_expansion(archive: Path, total: int, limit: int) -> None:
    require(total <= limit, f"{archive} expands past the limit of {MAX_EXPANSION} times its size. Unpack it yourself")


def _members(archive: Path, limit: int) -> Iterator[tuple[str, int, IO[bytes]]]:
    if archive.suffix.lower() in (".zip", ".npz"):
        with zipfile.ZipFile(archive) as zipped:
            _check_expansion(archive, sum(entry.file_size for entry in zipped.infolist()), limit)
            for entry in zipped.infolist():
                if _DIRECTORY_ENTRY in entry.comment + entry.extra:  # a damaged length has swallowed later entries
                    raise zipfile.BadZipFile(f"its list of files breaks off after {entry.filename!r}")
                if not entry.filename.endswith(("/", "\\")):
                    with zipped.open(entry) as content:
                        yield _zip_name(entry), entry.file_size, content
        return
    with tarfile.open(archive, tarinfo=_CheckedHeader) as tarred:
        for member in tarred:
            if (member.isfile() or member.islnk()) and (opened := _open_member(tarred, member)):
                # A hard link has no size of its own.
                size = member.size or opened.seek(0, 2)
                opened.seek(0)
                yield member.name, size, opened
            elif not member.isdir():
                warn_once(f"{archive.name} holds links or special files, which are left out")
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


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """`zip` and macOS write UTF-8 names without the flag that says so."""
    with suppress(UnicodeError):
        if not entry.flag_bits & _UTF8_FLAG:
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _open_member(tarred: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    try:
        return tarred.extractfile(member)
    except KeyError:  # a link to something that the archive does not hold
        return None
