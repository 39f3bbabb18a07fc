"""A study in PostgreSQL: its plan, Optuna's journal, and a heartbeat for each command that works on it.

Optuna's own SQL storage is not used. Its writes cannot be repeated after a restart of the server, which also ends its
heartbeat thread, and it re-reads every running trial on each poll.
"""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from nas.common.errors import require
from nas.common.files import check_version, from_plain, to_plain, write_text
from nas.runs.search_record import Budget, SearchRecord
from nas.search.storage.database import Database, connection_settings
from nas.search.storage.folder import JOURNAL, FolderStorage

DEFAULT_STUDY = "stepnas"
_OUTAGE_SECONDS = 1800
_OUTAGE_SECONDS_WHEN_STOPPING = 3
_LONGEST_GRACE_SECONDS = 60  # without a heartbeat, before a node counts as dead

_TABLES = """
CREATE TABLE IF NOT EXISTS stepnas_studies (study text PRIMARY KEY, version integer, record text, budget text);
CREATE TABLE IF NOT EXISTS stepnas_journal (
    study text, number bigint, token uuid UNIQUE, entry text, PRIMARY KEY (study, number));
CREATE TABLE IF NOT EXISTS stepnas_nodes (
    study text, node text, workers integer, seconds float8, seen timestamptz, PRIMARY KEY (study, node))
"""
_APPEND = """
INSERT INTO stepnas_journal SELECT %s, coalesce(max(number) + 1, 0), %s, %s FROM stepnas_journal WHERE study = %s
ON CONFLICT DO NOTHING RETURNING number
"""
_HEARTBEAT = """
INSERT INTO stepnas_nodes VALUES (%s, %s, %s, %s, now())
ON CONFLICT (study, node) DO UPDATE SET workers = excluded.workers, seconds = excluded.seconds, seen = now()
"""


class PostgresJournal(BaseJournalBackend):
    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        statement = "SELECT entry FROM stepnas_journal WHERE study = %s AND number >= %s ORDER BY number"
        return [json.loads(entry) for (entry,) in self.database.run(statement, self.name, log_number_from)]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        """Entries are numbered without gaps. If two writers race for a number, the loser retries."""
        for entry in logs:
            token = uuid.uuid4()  # detects an insert that committed but whose reply was lost
            while not self.database.run(_APPEND, self.name, token, json.dumps(entry), self.name):
                if self.database.run("SELECT 1 FROM stepnas_journal WHERE token = %s", token):
                    break


class PostgresStorage(FolderStorage):
    """The run folder is only a copy, so commands may have one each, or all write to the same one."""

    is_shared = True
    new_run_flags = "--study and --out"

    def __init__(self, folder: Path, database: Database, name: str, hang_timeout: float) -> None:
        super().__init__(folder)
        self._database, self._name, self._grace = database, name, min(hang_timeout, _LONGEST_GRACE_SECONDS)
        self._last_heartbeat = self._connected_since = float("-inf")

    def record(self) -> SearchRecord | None:
        """The stored record, without its trials, which are in the journal."""
        own, record = SearchRecord.load(self.folder) if SearchRecord.is_in(self.folder) else None, self._stored_record()
        require(
            own is None or (record is not None and (own.study, own.plan) == (record.study, record.plan)),
            f"{self.folder} holds a run that is not this database's study {self._name}. "
            "Check --storage and --study, or pass another --out",
        )
        return record

    def _stored_record(self) -> SearchRecord | None:
        rows = self._database.run("SELECT version, record, budget FROM stepnas_studies WHERE study = %s", self._name)
        if not rows:
            return None
        (version, record, budget), source = rows[0], f"the study {self._name}"
        check_version(version, SearchRecord.VERSION, source)
        ((seconds,),) = self._database.run("SELECT max(seconds) FROM stepnas_nodes WHERE study = %s", self._name)
        budget = from_plain(Budget, json.loads(budget), source)
        return replace(from_plain(SearchRecord, json.loads(record), source), budget=budget, seconds=seconds or 0)

    def creation_lock(self) -> AbstractContextManager[None]:
        return self._database.advisory_lock()

    def create(self, record: SearchRecord) -> None:
        texts = (json.dumps(to_plain(part)) for part in (replace(record, study=self._name), record.budget))
        statement = "INSERT INTO stepnas_studies VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING"
        self._database.run(statement, self._name, SearchRecord.VERSION, *texts)

    def change_budget(self, budget: Budget) -> None:
        require(
            not any(self._workers_by_node().values()),
            f"the study {self._name} is running with another budget. Leave out --trials and --time to join it",
        )
        statement = "UPDATE stepnas_studies SET budget = %s WHERE study = %s"
        self._database.run(statement, json.dumps(to_plain(budget)), self._name)

    def journal(self) -> BaseJournalBackend:
        return PostgresJournal(self._database, self._name)

    def send_heartbeat(self, node: str, workers: int, seconds: float) -> tuple[int, set[str]]:
        self._database.run(_HEARTBEAT, self._name, node, workers, seconds)
        nodes, now = self._workers_by_node(), time.perf_counter()
        if now > self._last_heartbeat + self._grace / 2:
            self._connected_since = now
        self._last_heartbeat = now
        # After an outage every node looks dead, so none is declared dead until a full grace period has passed.
        can_judge = now > self._connected_since + self._grace
        return sum(nodes.values()), {name for name, number in nodes.items() if can_judge and not number} - {node}

    def _workers_by_node(self) -> dict[str, int]:
        """0 for a node that has left, or has sent no heartbeat for the grace period, by the server's clock."""
        statement = (
            "SELECT node, workers * (seen > now() - make_interval(secs => %s))::int FROM stepnas_nodes WHERE study = %s"
        )
        return dict(self._database.run(statement, self._grace, self._name))

    def leave(self, node: str, seconds: float) -> None:
        """Mark this node as stopped, and copy the journal to the run folder for optuna-dashboard."""
        self._database.run(_HEARTBEAT, self._name, node, 0, seconds)
        write_text(self.folder / JOURNAL, "".join(f"{json.dumps(entry)}\n" for entry in self.journal().read_logs(0)))

    def shorten_retries(self) -> None:
        self._database.close()  # a signal may have come in the middle of a statement
        self._database.retry_seconds = _OUTAGE_SECONDS_WHEN_STOPPING


@contextmanager
def open_postgres(folder: Path, url: str, study: str | None, hang_timeout: float) -> Iterator[PostgresStorage]:
    database, name = Database(connection_settings(url)), study or DEFAULT_STUDY
    try:
        with database.advisory_lock():
            database.run(_TABLES)
        database.retry_seconds = _OUTAGE_SECONDS  # only now, so that a wrong address or password fails at once
        yield PostgresStorage(folder, database, name, hang_timeout)
    finally:
        database.close()
