"""The output folder of a fit, a search or a training run, and what must not change when it is resumed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nas.common.errors import UserError, require

_LOCK = ".lock"


def default_folder(kind: str, *names: str) -> Path:
    words = [re.sub(r"[^\w-]+", "-", Path(name).resolve().name.split(".")[0]).strip("-") for name in names]
    return Path("results", kind, "-".join(filter(None, words)) or "data")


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
    folder: Path, record_name: str, also_ours: tuple[str, ...] = (), shared: bool = False
) -> Iterator[None]:
    """Keep other writers out, unless `shared`. Without `record_name` the folder must be empty.

    A new one that is left empty is removed.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    other_files = [path for path in folder.iterdir() if not path.name.startswith((".", *also_ours))]
    require(
        (folder / record_name).exists() or not other_files,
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
