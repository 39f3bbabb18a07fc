"""A search's two ledgers, and handing back the trials of workers that are gone."""

from collections.abc import Callable
from typing import Literal

from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend

from nas.runs.search_record import Plan
from nas.search.ledger import Ledger
from nas.search.worker import value_for_optuna


class Study:
    def __init__(self, journal: BaseJournalBackend, plan: Plan) -> None:
        storage = JournalStorage(journal)
        self.search, self.finals = Ledger(storage, "search"), Ledger(storage, "finalists")
        self._plan = plan

    def abandon(self, is_gone: Callable[[str], bool], lost: Literal["interrupted", "died"], reason: str) -> None:
        for ledger in (self.search, self.finals):
            ledger.abandon(is_gone, lost, reason, lambda trial: value_for_optuna(trial, self._plan))

    def running(self) -> frozenset[tuple[str, int | None]]:
        trials = self.search.trials() + self.finals.trials()
        return frozenset((trial.id, trial.repeat) for trial in trials if trial.state == "running")

    def has_results_of(self, worker: str) -> bool:
        trials = self.search.trials() + self.finals.trials()
        return any(trial.worker == worker and trial.state != "running" and not trial.lost for trial in trials)
