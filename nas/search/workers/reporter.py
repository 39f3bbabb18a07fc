"""Keeping run.json, the terminal and the user's callbacks up to date while a search runs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nas.common.progress import count, duration, log
from nas.runs.result import Entry, SearchResult
from nas.runs.search_record import COUNTED, SearchRecord, Trial
from nas.search.finalists import choose_finalists
from nas.search.storage.study import Study
from nas.search.workers.schedule import Schedule
from nas.search.workers.worker import stopped_by, with_workers

_SAVE_SECONDS = 10  # at most this much of a killed run's time goes unrecorded


class Reporter:
    def __init__(
        self,
        record: SearchRecord,
        folder: Path,
        schedule: Schedule,
        study: Study,
        started: float,
        callbacks: Sequence[Callable[[SearchResult, Entry], object]] = (),
    ) -> None:
        self.record = replace(record, trials=study.search.trials(), retrainings=study.finals.trials(), finished=False)
        self.study, self._folder, self._schedule = study, folder, schedule
        self._callbacks = callbacks
        self._origin = started - record.seconds

    @property
    def seconds(self) -> float:
        return time.time() - self._origin

    def update_if_due(self) -> None:
        found = (self.study.search.trials(), self.study.finals.trials())
        if found != (self.record.trials, self.record.retrainings) or self.seconds > self.record.seconds + _SAVE_SECONDS:
            self.update()

    def update(self, finished: bool = False) -> None:
        trials, retrainings = self.study.search.trials(), self.study.finals.trials()
        schedule = with_workers(self._schedule, self.study.search)
        known = {(t.number, t.repeat) for t in self.record.trials + self.record.retrainings if t.state != "running"}
        reason = stopped_by(self.study.search, schedule)
        self.record = replace(
            self.record,
            seconds=self.seconds,
            finished=finished,
            stopped_by=reason,
            trials=trials,
            finalist_ids=choose_finalists(trials, self.record.plan) if reason else [],
            retrainings=retrainings,
        )
        self.record.save(self._folder)
        for trial in trials + retrainings:
            if trial.state != "running" and (trial.number, trial.repeat) not in known:
                left = duration(schedule.seconds_left(trials, retrainings))
                log.info("%s  %s  %s  [%s left]", self._label(trial), trial.id, self._outcome(trial), left)
                if self._callbacks and not trial.lost:
                    result = SearchResult(self._folder, self.record, self.record.plan.objective)
                    for callback in self._callbacks:
                        callback(result, result.entry_of(trial))

    def _label(self, trial: Trial) -> str:
        record = self.record
        if trial.repeat is not None:
            return f"finalist, seed {trial.repeat + 1}/{record.plan.finalist_seeds}"
        done = sum(other.state in COUNTED for other in record.trials)
        # The first number is the one that RUN:N takes. It also counts proposals that were rejected or withdrawn.
        return f"trial {trial.number:>3} ({done}{f'/{record.budget.trials}' if record.budget.trials else ''} done)"

    def _outcome(self, trial: Trial) -> str:
        if trial.accuracy is None:
            return f"{trial.state}: {trial.reason}"
        plan = self.record.plan
        reward = plan.objective.reward(trial.accuracy, trial.cost, plan.baseline)
        ending = f"reward {reward:.4f}" if trial.state == "complete" else f"stopped at step {trial.curve[-1].step}"
        return f"{trial.accuracy:6.1%}  {trial.step_ms:7.1f} ms  {count(trial.params):>8} params  {ending}"
