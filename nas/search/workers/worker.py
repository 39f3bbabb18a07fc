"""The worker loop. A worker claims a network's hash before training it, so any number can share a study."""

import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal, NamedTuple

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from nas.common.errors import UserError
from nas.common.files import to_plain
from nas.common.heartbeat import heartbeat
from nas.common.seeds import derive_seed
from nas.costs.counts import count
from nas.executors.base import describe_error
from nas.runs.search_record import COUNTED, CurvePoint, Plan, Trial
from nas.search.samplers.choosing import Strategy, fixed_sampler, make_sampler, suggest
from nas.search.storage.study import TrialStore, value_for_optuna
from nas.search.workers import stopping
from nas.search.workers.evaluator import Evaluator
from nas.search.workers.runner import TrialRunner
from nas.search.workers.schedule import MAX_ATTEMPTS, Schedule, is_stuck, taken_jobs
from nas.space.space import Picks

WORKERS = "workers"  # a user attribute of the study: how many there are, over all machines
_CLOSED = "closed"
_MAX_DUPLICATES_IN_A_ROW = 5
_WAIT_SECONDS = 0.25
_STEP_MS_MARGIN = 0.9  # a margin on the step-time limit, since the sampler's times are only predicted


def stopped_by(search: TrialStore, schedule: Schedule) -> str | None:
    """Why no more trials are to start. A larger budget opens a closed search again."""
    if schedule.trials_left(search.trials()) <= 0:
        return "trials"
    closed = search.study.user_attrs.get(_CLOSED)
    return closed["reason"] if closed and closed["budget"] == to_plain(schedule.budget) else None


def with_workers(schedule: Schedule, search: TrialStore) -> Schedule:
    return replace(schedule, workers=search.study.user_attrs.get(WORKERS) or 1)


class _Next(Enum):
    LOOK_AGAIN = "there may be more to start"
    WAIT = "nothing can start until a running trial ends"
    DONE = "nothing is left to start, or running"


class _Claim(NamedTuple):
    store: TrialStore
    asked: optuna.Trial
    sampler: BaseSampler
    trial: Trial


@dataclass
class Worker:
    name: str
    schedule: Schedule
    search: TrialStore
    finals: TrialStore
    evaluator: Evaluator
    strategy: Strategy = field(default_factory=Strategy)
    on_change: Callable[[], None] = lambda: None
    _duplicates: int = 0
    _earlier_trials: int = 0  # from before this start; their failures do not count towards giving up
    _claims: dict[tuple[int, int | None], _Claim] = field(default_factory=dict)  # by trial number and repeat
    _seconds_reported: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.plan = self.schedule.plan
        self._runner = TrialRunner(self.plan, self.evaluator, self._should_stop)
        self.search.study.pruner = self.strategy.pruner or self.search.study.pruner

    def run(self, earlier_trials: int | None = None) -> None:
        """Run until nothing is left to start and no other worker has a running trial, which might need a retry."""
        self._earlier_trials = len(self.search.trials()) if earlier_trials is None else earlier_trials
        try:
            self._fill_pack_with(self._start_trial, self.schedule.most_trials_at_once)
            self._fill_pack_with(self._start_retraining, math.inf)
        except (KeyboardInterrupt, UserError, OSError) as error:  # does not count towards MAX_ATTEMPTS
            self._fail_claims("interrupted", str(error) or "interrupted")
            raise
        except Exception as error:
            self._fail_claims("died", describe_error(error))
            raise

    def _fill_pack_with(self, start_one: Callable[[], _Next], limit: float) -> None:
        while True:
            heartbeat()
            self.schedule = replace(with_workers(self.schedule, self.search), backlog=self._runner.in_progress())
            status = start_one() if self._runner.has_room(limit) else _Next.WAIT
            if status is _Next.DONE and not self._claims:
                return
            if status is _Next.WAIT and not self._claims:
                time.sleep(_WAIT_SECONDS)
            for trial in self._runner.take_finished(wait=status is not _Next.LOOK_AGAIN):
                self._record(trial)

    def _start_trial(self) -> _Next:
        # Read the closed flag first, so that `trials` includes every claim made before the search closed.
        is_closed = stopped_by(self.search, self.schedule)
        trials = self.search.trials()
        running = any(trial.state == "running" for trial in trials)
        if is_closed or self._is_budget_taken(trials):
            return _Next.WAIT if running else _Next.DONE
        if self.schedule.is_time_for_finals(trials, self.finals.trials()):
            return _Next.WAIT if self._claims else self._close("time")
        if is_stuck(trials[self._earlier_trials :]):
            return self._close("limits")
        with self.evaluator.timeline.during("proposing"):
            if (sampler := self._next_sampler(trials)) is None:
                return _Next.WAIT if running else self._close("exhausted")
            claim = self._claim(self.search, sampler, None, None)
        return self._start_or_withdraw(claim)

    def _start_or_withdraw(self, claim: _Claim) -> _Next:
        """The network may have been tried already, and another worker may have taken the budget's last trial."""
        others = [trial for trial in self.search.trials() if trial.number != claim.trial.number]
        same = [trial for trial in others if trial.id == claim.trial.id]
        if taken_jobs(same):
            self._duplicates += 1
            duplicate = next((trial for trial in same if not trial.lost), same[-1])
            return self._withdraw(claim, duplicate)
        self._duplicates = 0
        if self._is_budget_taken(others) or stopped_by(self.search, self.schedule):
            return self._withdraw(claim, None)
        return self._start(claim, same)

    def _is_budget_taken(self, trials: list[Trial]) -> bool:
        return self.schedule.trials_left(trials, (*COUNTED, "running")) <= 0

    def _start_retraining(self) -> _Next:
        trials, retrainings = self.search.trials(), self.finals.trials()
        if job := self.schedule.next_retraining(trials, retrainings):
            return self._retrain(*job)
        return _Next.WAIT if any(trial.state == "running" for trial in retrainings) else _Next.DONE

    def _retrain(self, id: str, repeat: int) -> _Next:
        picks = next((t.picks for t in self.search.trials() if t.id == id), self.plan.search_space.baseline_picks)
        claim = self._claim(self.finals, self.finals.study.sampler, picks, repeat)
        same = [t for t in self.finals.trials() if (t.id, t.repeat) == (id, repeat) and t.number != claim.trial.number]
        return self._withdraw(claim, None) if taken_jobs(same) else self._start(claim, same)

    def _close(self, reason: str) -> _Next:
        self.search.study.set_user_attr(_CLOSED, {"reason": reason, "budget": to_plain(self.schedule.budget)})
        return _Next.LOOK_AGAIN

    def _next_sampler(self, trials: list[Trial]) -> BaseSampler | None:
        """None once every network is taken, or the user's sampler has no more to offer."""
        space, taken = self.plan.search_space, {id for id, _ in taken_jobs(trials)}
        if self.plan.baseline_architecture.id not in taken:
            return fixed_sampler(space.baseline_picks)
        if retry := next((trial for trial in trials if trial.id not in taken), None):
            return fixed_sampler(retry.picks)
        if self.search.sampler_is_exhausted:
            return None
        seed = derive_seed(self.plan.seed, 1, self.search.proposals())
        if self.schedule.workers > 1:
            seed = derive_seed(seed, *self.name.encode())
        if self._duplicates < _MAX_DUPLICATES_IN_A_ROW and len(taken) < space.size:
            return make_sampler(self._plan_within_time(), seed, trials, self.strategy)
        picks = space.unseen_picks(taken, random.Random(seed))
        return None if picks is None else fixed_sampler(picks)

    def _slowest_ms(self) -> float:
        return self.schedule.slowest_ms(self.search.trials(), self.finals.trials())

    def _plan_within_time(self) -> Plan:
        """The plan with max_step_ms lowered, so that the sampler avoids networks too slow for the time left."""
        plan = self.plan
        limit = min(_STEP_MS_MARGIN * self._slowest_ms(), plan.objective.max_step_ms or math.inf)
        return plan if math.isinf(limit) else replace(plan, objective=replace(plan.objective, max_step_ms=limit))

    def _claim(self, store: TrialStore, sampler: BaseSampler, picks: Picks | None, repeat: int | None) -> _Claim:
        """Record a running trial. Callers check for duplicates afterwards, so in a race at least one withdraws."""
        space, asked = self.plan.search_space, store.ask(sampler)
        try:
            picks = suggest(asked, space) if picks is None else picks
        except BaseException:
            store.tell(asked, sampler, TrialState.FAIL)
            raise
        architecture = space.architecture(picks)
        params, macs = count(architecture, self.plan.target.classes)
        trial = Trial(
            number=asked.number,
            id=architecture.id,
            state="running",
            picks=picks,
            params=params,
            macs=macs,
            repeat=repeat,
            worker=self.name,
        )
        claim = self._claims[trial.number, repeat] = _Claim(store, asked, sampler, trial)
        with suppress(UpdateFinishedTrialError):
            store.write(asked, trial)
        return claim

    def _withdraw(self, claim: _Claim, duplicate: Trial | None) -> _Next:
        """Drop a claim. If it duplicates a complete trial, the sampler is told that trial's value."""
        if duplicate and duplicate.state == "complete":
            self._release(claim, None, TrialState.COMPLETE, self._value(duplicate))
        else:
            self._release(claim, None, TrialState.PRUNED)
        if not duplicate or (duplicate.state == "running" and duplicate.worker != self.name):
            time.sleep(random.SystemRandom().uniform(0, _WAIT_SECONDS))  # both may have withdrawn, and would race again
        return _Next.LOOK_AGAIN

    def _start(self, claim: _Claim, earlier_attempts: list[Trial]) -> _Next:
        self.on_change()
        # A crash loses every trial in the pack, so the last attempt runs alone and cannot fail the others.
        is_last = sum(trial.lost == "died" for trial in earlier_attempts) >= MAX_ATTEMPTS - 1
        self._runner.start(claim.trial, self._slowest_ms(), exclusive=is_last)
        return _Next.LOOK_AGAIN

    def _value(self, trial: Trial) -> float:
        return value_for_optuna(trial, self.plan)

    def _should_stop(self, trial: Trial, curve: list[CurvePoint]) -> bool:
        """The baseline is never stopped, but a pruner still sees its curve."""
        is_baseline = trial.id == self.plan.baseline_architecture.id
        asked = self._claims[trial.number, None].asked
        if self.strategy.pruner is None:
            return not is_baseline and stopping.should_stop(curve, trial.cost, self.search.trials(), self.plan)
        with suppress(UpdateFinishedTrialError):
            asked.report(self._value(replace(trial, accuracy=curve[-1].accuracy)), curve[-1].step)
            return asked.should_prune() and not is_baseline
        return True

    def _record(self, trial: Trial) -> None:
        claim = self._claims[trial.number, trial.repeat]
        totals = self.evaluator.timeline.totals()
        elapsed = {
            name: (total - self._seconds_reported.get(name, 0)) / self.schedule.workers
            for name, total in totals.items()
        }
        self._seconds_reported = totals
        trial = replace(trial, activity_seconds=elapsed)
        if trial.state == "complete":
            self._release(claim, trial, TrialState.COMPLETE, self._value(trial))
        else:  # rejections too: a sampler learns nothing from a failed trial
            self._release(claim, trial, TrialState.PRUNED)
        self.on_change()

    def _fail_claims(self, lost: Literal["interrupted", "died"], reason: str) -> None:
        for claim in list(self._claims.values()):
            self._release(claim, replace(claim.trial, state="failed", lost=lost, reason=reason), TrialState.FAIL)

    def _release(self, claim: _Claim, trial: Trial | None, state: TrialState, value: float | None = None) -> None:
        # If this worker was declared dead, its trial is already closed. The result is dropped, and the retry counts.
        del self._claims[claim.trial.number, claim.trial.repeat]
        with suppress(UpdateFinishedTrialError):
            claim.store.write(claim.asked, trial)
            # Report the last value: Optuna ranks pruned trials by it, and a user's pruner needs it for complete ones.
            if trial and trial.state == ("complete" if self.strategy.pruner else "pruned"):
                claim.asked.report(self._value(trial), trial.curve[-1].step)
            claim.store.tell(claim.asked, claim.sampler, state, value)
