"""Where a study lives: in its run folder, or in a database that many commands share."""

import json
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from optuna.storages.journal import BaseJournalBackend

from nas.errors import require
from nas.files import write_text
from nas.runs.search_record import Budget, SearchRecord, is_run, load_record, save_record
from nas.search.database import Database, connection_settings
from nas.search.shared_study import SharedStudy
from nas.search.storage import JOURNAL, file_journal

DEFAULT_STUDY = "stepnas"
_OUTAGE_SECONDS = 1800
_OUTAGE_SECONDS_WHEN_STOPPING = 3
_LONGEST_GRACE = 60


class FolderHome:
    """The folder's lock keeps every other command out."""

    is_shared = False
    fresh_start = "--out"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def record(self) -> SearchRecord | None:
        if not is_run(self.folder):
            return None
        record = load_record(self.folder)
        require(not record.study, f"{self.folder} is a copy of the study {record.study} in a database. Pass --storage")
        require(
            (self.folder / JOURNAL).exists() or not record.trials,
            f"{self.folder} has lost its {JOURNAL}, so it can be shown but not resumed. Start another run with --out",
        )
        return record

    def founding(self) -> AbstractContextManager[None]:
        return nullcontext()

    def found(self, record: SearchRecord) -> None:
        save_record(record, self.folder)

    def change_budget(self, budget: Budget) -> None:
        """It is saved with the next run.json."""

    def journal(self) -> BaseJournalBackend:
        return file_journal(self.folder)

    def roll_call(self, node: str, workers: int, seconds: float) -> tuple[int, set[str]]:
        """Say that this node is alive. Gives the number of workers in all, and the nodes that are gone."""
        return workers, set()

    def leave(self, node: str, seconds: float) -> None:
        pass

    def hurry(self) -> None:
        """The command is stopping, and must not wait long for anything."""


class DatabaseHome(FolderHome):
    """The run folder is only a copy, so commands may have one each, or all write to the same one."""

    is_shared = True
    fresh_start = "--study and --out"

    def __init__(self, folder: Path, study: SharedStudy, hang_timeout: float) -> None:
        super().__init__(folder)
        self._study, self._grace = study, min(hang_timeout, _LONGEST_GRACE)
        self._last_beat = self._unbroken_since = float("-inf")

    def record(self) -> SearchRecord | None:
        own = load_record(self.folder) if is_run(self.folder) else None
        record = self._study.record()
        require(
            own is None or (record is not None and (own.study, own.plan) == (record.study, record.plan)),
            f"{self.folder} holds a run that is not this database's study {self._study.name}. "
            "Check --storage and --study, or pass another --out",
        )
        return record

    def founding(self) -> AbstractContextManager[None]:
        return self._study.database.exclusively()

    def found(self, record: SearchRecord) -> None:
        self._study.found(replace(record, study=self._study.name))

    def change_budget(self, budget: Budget) -> None:
        require(
            not any(self._study.workers_by_node(self._grace).values()),
            f"the study {self._study.name} is running with another budget. Leave out --trials and --time to join it",
        )
        self._study.set_budget(budget)

    def journal(self) -> BaseJournalBackend:
        return self._study

    def roll_call(self, node: str, workers: int, seconds: float) -> tuple[int, set[str]]:
        self._study.beat(node, workers, seconds)
        nodes, now = self._study.workers_by_node(self._grace), time.monotonic()
        if now > self._last_beat + self._grace / 2:
            self._unbroken_since = now
        self._last_beat = now
        # After an outage every node looks silent, so each gets its full grace to be heard again.
        can_judge = now > self._unbroken_since + self._grace
        return sum(nodes.values()), {name for name, number in nodes.items() if can_judge and not number} - {node}

    def leave(self, node: str, seconds: float) -> None:
        self._study.beat(node, 0, seconds)
        # For optuna-dashboard.
        write_text(self.folder / JOURNAL, "".join(f"{json.dumps(entry)}\n" for entry in self._study.read_logs(0)))

    def hurry(self) -> None:
        self._study.database.close()  # a signal may have come in the middle of a statement
        self._study.database.patience = _OUTAGE_SECONDS_WHEN_STOPPING


@contextmanager
def open_home(folder: Path, storage: str | None, study: str | None, hang_timeout: float) -> Iterator[FolderHome]:
    if storage is None:
        require(study is None, "--study names a study in a database, so it needs --storage")
        yield FolderHome(folder)
        return
    database = Database(connection_settings(storage))
    try:
        shared = SharedStudy(database, study or DEFAULT_STUDY)
        shared.create_tables()
        database.patience = _OUTAGE_SECONDS  # only now, so that a wrong address or password fails at once
        yield DatabaseHome(folder, shared, hang_timeout)
    finally:
        database.close()
