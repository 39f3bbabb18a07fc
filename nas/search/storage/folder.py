"""A study kept in its run folder, as run.json and Optuna's journal file."""

import os
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend

from nas.common.errors import import_extra, require
from nas.common.heartbeat import heartbeat
from nas.executors.ray import actor_on_this_node
from nas.runs.search_record import Budget, SearchRecord

JOURNAL = "study.log"
# Not study.log.lock: Optuna makes that a link to the journal, and locking through it would empty the journal.
_LOCK = ".study.lock"


class FolderStorage:
    """Single-node storage. The folder's lock keeps other commands out, so the multi-node methods are no-ops."""

    is_shared = False
    new_run_flags = "--out"  # what to change, to start another run

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def record(self) -> SearchRecord | None:
        if not SearchRecord.is_in(self.folder):
            return None
        record = SearchRecord.load(self.folder)
        require(not record.study, f"{self.folder} is a copy of the study {record.study} in a database. Pass --storage")
        require(
            (self.folder / JOURNAL).exists() or not record.trials,
            f"{self.folder} has lost its {JOURNAL}, so it can be shown but not resumed. Start another run with --out",
        )
        return record

    def creation_lock(self) -> AbstractContextManager[None]:
        """Held by the command that makes the plan, while any others wait."""
        return nullcontext()

    def create(self, record: SearchRecord) -> None:
        record.save(self.folder)

    def change_budget(self, budget: Budget) -> None:
        """A no-op: the budget is saved with the next run.json."""

    def journal(self) -> BaseJournalBackend:
        return file_journal(self.folder)

    def send_heartbeat(self, node: str, workers: int, seconds: float) -> tuple[int, set[str]]:
        """Gives the number of workers on all nodes, and the names of the nodes that are dead."""
        return workers, set()

    def leave(self, node: str, seconds: float) -> None:
        pass

    def shorten_retries(self) -> None:
        """Called on shutdown, so that a storage outage does not delay the exit."""


class _JournalLock:
    """An operating-system lock, which cannot go stale. Its holder first cuts off any half-written last line."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = FileLock(journal.with_name(_LOCK))

    def __reduce__(self) -> tuple[Any, ...]:
        return _JournalLock, (self._journal,)

    def acquire(self) -> bool:
        while not self._try():
            heartbeat()  # the holder may have hung, but this worker has not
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


class _JournalActor:
    def __init__(self, folder: Path) -> None:
        self._journal = file_journal(folder)

    def read(self, start: int) -> list[dict[str, Any]]:
        return list(self._journal.read_logs(start))

    def append(self, logs: list[dict[str, Any]]) -> None:
        self._journal.append_logs(logs)


class RayJournal(BaseJournalBackend):
    """The journal file, for Ray workers on machines that cannot see the folder."""

    def __init__(self, folder: Path) -> None:
        self._actor = actor_on_this_node(_JournalActor, folder.resolve())

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return import_extra("ray", "ray").get(self._actor.read.remote(log_number_from))

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        import_extra("ray", "ray").get(self._actor.append.remote(logs))
