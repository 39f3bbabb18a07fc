"""The journal file in a run folder."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from optuna.storages.journal import JournalFileBackend

from nas.pulse import pulse

JOURNAL = "study.log"
# Not study.log.lock: Optuna makes that a link to the journal, and locking through it would empty the journal.
_LOCK = ".study.lock"


class _JournalLock:
    """An operating-system lock, which cannot go stale. Its holder first cuts off any half-written last line."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = FileLock(journal.with_name(_LOCK))

    def acquire(self) -> bool:
        while not self._try():
            pulse()  # whoever holds it may have hung, but we have not
        with self._journal.open("rb+") as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def _try(self) -> bool:
        with suppress(Timeout):
            self._lock.acquire(timeout=0.5, poll_interval=0.005)
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()


def file_journal(folder: Path) -> JournalFileBackend:
    journal = folder / JOURNAL
    return JournalFileBackend(str(journal), _JournalLock(journal))  # type: ignore[arg-type]
