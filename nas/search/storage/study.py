"""Our Trial records, kept as user attributes in Optuna studies. run.json is only a copy of them, for readers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from nas.common.files import from_plain, to_plain
from nas.runs.search_record import Plan, Trial

optuna.logging.set_verbosity(optuna.logging.ERROR)

_RECORD = "stepnas"


def value_for_optuna(trial: Trial, plan: Plan) -> float:
    return plan.objective.reward(trial.accuracy or 0.0, trial.cost, plan.baseline)


class TrialStore:
    """One Optuna study. An Optuna trial without a record is a withdrawn proposal, such as a duplicate."""

    def __init__(self, storage: BaseStorage, name: str) -> None:
        self.storage = storage
        self.study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="maximize",
            sampler=optuna.samplers.RandomSampler(),
            pruner=optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        self._finished: dict[int, Trial | None] = {}
        # GridSampler and BruteForceSampler end with study.stop(), which Optuna allows only inside study.optimize().
        self.sampler_is_exhausted = False
        self.study.stop = partial(setattr, self, "sampler_is_exhausted", True)  # type: ignore[method-assign]

    def trials(self) -> list[Trial]:
        return [trial for frozen in self.study.get_trials(deepcopy=False) if (trial := self._read(frozen))]

    def _read(self, frozen: FrozenTrial) -> Trial | None:
        if frozen.number in self._finished:
            return self._finished[frozen.number]
        plain = frozen.user_attrs.get(_RECORD)
        trial = from_plain(Trial, plain, "the study") if plain else None
        if frozen.state.is_finished():
            if trial and trial.state == "running":
                trial = replace(trial, state="failed", lost="died", reason="its worker stopped answering")
            self._finished[frozen.number] = trial
        return trial

    def proposals(self) -> int:
        """The number of non-failed Optuna trials. It seeds the next proposal, so a restart repeats or skips none."""
        return sum(frozen.state != TrialState.FAIL for frozen in self.study.get_trials(deepcopy=False))

    def write(self, running: optuna.Trial, trial: Trial | None) -> None:
        running.set_user_attr(_RECORD, trial and to_plain(trial))

    def ask(self, sampler: BaseSampler) -> optuna.Trial:
        self.study.sampler = sampler
        return self.study.ask()

    def tell(self, running: optuna.Trial, sampler: BaseSampler, state: TrialState, value: float | None = None) -> None:
        """`sampler` is the one that proposed it. Optuna calls its after_trial()."""
        self.study.sampler = sampler
        self.study.tell(running, value, state, skip_if_finished=True)

    def fail_orphans(
        self,
        is_gone: Callable[[str], bool],
        lost: Literal["interrupted", "died"],
        reason: str,
        value_of: Callable[[Trial], float],
    ) -> None:
        """Fail the running trials of dead workers. A trial whose result was already recorded keeps it."""
        for frozen in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            trial = self._read(frozen)
            if not is_gone(trial.worker if trial else ""):
                continue
            with suppress(UpdateFinishedTrialError):  # another node got there first
                if trial and trial.state == "running":
                    trial = replace(trial, state="failed", lost=lost, reason=reason)
                    self.storage.set_trial_user_attr(frozen._trial_id, _RECORD, to_plain(trial))
                if trial and trial.state == "complete":
                    self.storage.set_trial_state_values(frozen._trial_id, TrialState.COMPLETE, [value_of(trial)])
                else:
                    state = TrialState.PRUNED if trial and not trial.lost else TrialState.FAIL
                    self.storage.set_trial_state_values(frozen._trial_id, state)


class Study:
    """A run has two Optuna studies in one journal: the proxies' trials, and the finalists' retrainings."""

    def __init__(self, journal: BaseJournalBackend, plan: Plan) -> None:
        storage = JournalStorage(journal)
        self.search, self.finals = TrialStore(storage, "search"), TrialStore(storage, "finalists")
        self._plan = plan

    def fail_orphans(self, is_gone: Callable[[str], bool], lost: Literal["interrupted", "died"], reason: str) -> None:
        for store in (self.search, self.finals):
            store.fail_orphans(is_gone, lost, reason, lambda trial: value_for_optuna(trial, self._plan))

    def running(self) -> frozenset[tuple[str, int | None]]:
        trials = self.search.trials() + self.finals.trials()
        return frozenset((trial.id, trial.repeat) for trial in trials if trial.state == "running")

    def has_results_of(self, worker: str) -> bool:
        trials = self.search.trials() + self.finals.trials()
        return any(trial.worker == worker and trial.state != "running" and not trial.lost for trial in trials)
