"""The output folder of a fit, a search or a training run, and what must not change when it is resumed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self, TypeGuard

from filelock import FileLock, Timeout

from nas.common.errors import UserError, require
from nas.common.files import PathLike, from_plain, read_document, write_document

_LOCK = ".lock"


class FolderRecord:
    """A dataclass that its folder keeps as KIND.json."""

    KIND: ClassVar[str]
    VERSION: ClassVar[int]
    COMMAND: ClassVar[str]  # that writes such a folder

    @classmethod
    def file_in(cls, folder: PathLike) -> Path:
        return Path(folder).expanduser() / f"{cls.KIND}.json"

    @classmethod
    def is_in(cls, folder: object) -> TypeGuard[PathLike]:
        return isinstance(folder, str | os.PathLike) and cls.file_in(folder).is_file()

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        path = cls.file_in(folder)
        advice = f"Give the folder that `nas {cls.COMMAND}` wrote"
        require(path.is_file(), f"{folder} is no {cls.KIND} folder: it has no {path.name}. {advice}")
        return cls._from_body(read_document(path, cls.KIND, cls.VERSION), path)

    @classmethod
    def _from_body(cls, body: dict[str, Any], path: Path) -> Self:
        return from_plain(cls, body, path)

    def save(self, folder: Path) -> None:
        write_document(self.file_in(folder), self.KIND, self.VERSION, self)


def output_folder(out: PathLike | None, kind: str, *names: str) -> Path:
    """--out, or else a folder under results/ that is named after the command's arguments."""
    words = [re.sub(r"[^\w-]+", "-", Path(name).resolve().name.split(".")[0]).strip("-") for name in names]
    return Path(out).expanduser() if out else Path("results", kind, "-".join(filter(None, words)) or "data")


def changes(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """A phrase for each setting in `now` that had another value."""
    return [
        f"{name} was {'not set' if before.get(name) in (None, {}) else before[name]}, now {value}"[:300]
        for name, value in now.items()
        if value != before.get(name)
    ]


def refuse_changes(folder: object, found: Sequence[str], advice: str = "Undo that, or pass another --out") -> None:
    require(not found, f"{folder} cannot be resumed: {'; '.join(found[:3])}. {advice}")


@contextmanager
def lock_folder(
    folder: Path, record: type[FolderRecord], also_ours: tuple[str, ...] = (), shared: bool = False
) -> Iterator[None]:
    """Keep other writers out, unless `shared`. Without its `record` the folder must be empty.

    A new one that is left empty is removed.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    other_files = [path for path in folder.iterdir() if not path.name.startswith((".", *also_ours))]
    require(
        record.is_in(folder) or not other_files,
        f"{folder} holds other files. Give --out a new or empty folder",
    )
    lock = FileLock(folder / _LOCK)
    try:
        if not shared:
            lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"another command is writing to {folder}. Wait for it, or pass another --out") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):  # another node may be doing the same
            if is_new and {path.name for path in folder.iterdir()} <= {_LOCK}:
                (folder / _LOCK).unlink(missing_ok=True)
                folder.rmdir()
