"""A study in PostgreSQL: its plan, Optuna's journal, and a heartbeat for each command that works on it.

Optuna's own SQL storage is not used. Its writes cannot be repeated after a restart of the server, which also ends its
heartbeat thread, and it reads every running trial afresh at each look.
"""

import json
import uuid
from dataclasses import replace
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from nas.files import check_version, from_plain, to_plain
from nas.runs import search_record
from nas.runs.search_record import Budget, SearchRecord
from nas.search.database import Database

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
_BEAT = """
INSERT INTO stepnas_nodes VALUES (%s, %s, %s, %s, now())
ON CONFLICT (study, node) DO UPDATE SET workers = excluded.workers, seconds = excluded.seconds, seen = now()
"""


class SharedStudy(BaseJournalBackend):
    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name

    def create_tables(self) -> None:
        with self.database.exclusively():
            self.database.run(_TABLES)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        statement = "SELECT entry FROM stepnas_journal WHERE study = %s AND number >= %s ORDER BY number"
        return [json.loads(entry) for (entry,) in self.database.run(statement, self.name, log_number_from)]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        """Numbers have no gaps: of two writers that take the same one, the loser tries again."""
        for entry in logs:
            token = uuid.uuid4()  # shows whether a write whose answer was lost went through
            while not self.database.run(_APPEND, self.name, token, json.dumps(entry), self.name):
                if self.database.run("SELECT 1 FROM stepnas_journal WHERE token = %s", token):
                    break

    def record(self) -> SearchRecord | None:
        """Without its trials, which are in the journal."""
        rows = self.database.run("SELECT version, record, budget FROM stepnas_studies WHERE study = %s", self.name)
        if not rows:
            return None
        (version, record, budget), source = rows[0], f"the study {self.name}"
        check_version(version, search_record.VERSION, source)
        return replace(
            from_plain(SearchRecord, json.loads(record), source),
            budget=from_plain(Budget, json.loads(budget), source),
            seconds=self.database.run("SELECT max(seconds) FROM stepnas_nodes WHERE study = %s", self.name)[0][0] or 0,
        )

    def found(self, record: SearchRecord) -> None:
        """The first to do so settles the plan for all."""
        texts = (json.dumps(to_plain(part)) for part in (record, record.budget))
        statement = "INSERT INTO stepnas_studies VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING"
        self.database.run(statement, self.name, search_record.VERSION, *texts)

    def set_budget(self, budget: Budget) -> None:
        statement = "UPDATE stepnas_studies SET budget = %s WHERE study = %s"
        self.database.run(statement, json.dumps(to_plain(budget)), self.name)

    def beat(self, node: str, workers: int, seconds: float) -> None:
        self.database.run(_BEAT, self.name, node, workers, seconds)

    def workers_by_node(self, grace: float) -> dict[str, int]:
        """None for a node that has left, or has been silent for `grace` seconds of the server's clock."""
        statement = (
            "SELECT node, workers * (seen > now() - make_interval(secs => %s))::int FROM stepnas_nodes WHERE study = %s"
        )
        return dict(self.database.run(statement, grace, self.name))
