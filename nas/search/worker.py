"""The one worker function. It claims a network's hash before training it, so any number can share a study."""

import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from nas.architecture.counts import count
from nas.errors import UserError
from nas.files import to_plain
from nas.hosts.host import describe_error
from nas.pulse import pulse
from nas.runs.calibration import for_proxies
from nas.runs.search_record import COUNTED, Plan, Trial
from nas.search.distributions import suggest
from nas.search.evaluator import Evaluator
from nas.search.examination import examine
from nas.search.ledger import Ledger
from nas.search.samplers import fixed_sampler, make_sampler
from nas.search.schedule import Schedule, is_stuck, taken_jobs
from nas.space.space import Picks
from nas.timing.profile import Profile
from nas.training.seeds import derive_seed

WORKERS = "workers"  # a note in the study: how many there are, over all machines
_CLOSED = "closed"
_MAX_DUPLICATES_IN_A_ROW = 5
_WAIT_SECONDS = 0.25
_SURE_TO_FIT = 0.9  # the sampler's step times are only predicted


def value_for_optuna(trial: Trial, plan: Plan) -> float:
    return plan.objective.merit(trial.accuracy or 0.0, trial.cost, plan.baseline)


def stopped_by(search: Ledger, schedule: Schedule) -> str | None:
    """Why no more trials are to start. A larger budget opens a closed search again."""
    if schedule.trials_left(search.trials()) <= 0:
        return "trials"
    closed = search.note(_CLOSED)
    return closed["reason"] if closed and closed["budget"] == to_plain(schedule.budget) else None


def with_workers(schedule: Schedule, search: Ledger) -> Schedule:
    return replace(schedule, workers=search.note(WORKERS) or 1)


@dataclass
class Worker:
    name: str
    schedule: Schedule
    search: Ledger
    finals: Ledger
    evaluator: Evaluator
    profile: Profile | None = None
    sampler: BaseSampler | None = None  # the user's own
    on_change: Callable[[], None] = lambda: None
    _duplicates: int = 0
    _inherited: int = 0  # trials from before this start, whose faults may have been put right since

    @property
    def plan(self) -> Plan:
        """With the objective as it applies to proxies."""
        plan = self.schedule.plan
        if plan.objective.min_accuracy is None:
            return plan
        return replace(plan, objective=for_proxies(plan.objective, self.search.trials(), self.finals.trials()))

    def run(self, inherited: int | None = None) -> None:
        """Until nothing is left to do, and no other worker holds a trial that may yet come back."""
        self._inherited = len(self.search.trials()) if inherited is None else inherited
        for work_once in (self._search_once, self._retrain_once):
            pulse()
            while work_once():
                pulse()

    def _search_once(self) -> bool:
        self.schedule = with_workers(self.schedule, self.search)
        # In this order, every claim that was made before the search closed is among the trials.
        is_closed, trials = stopped_by(self.search, self.schedule), self.search.trials()
        running = any(trial.state == "running" for trial in trials)
        if is_closed or self.schedule.trials_left(trials, (*COUNTED, "running")) <= 0:
            return running and _wait()
        is_late = self.schedule.is_time_for_finals(trials, self.finals.trials())
        # Calibrations come before closing: they change who the finalists are, which may leave time for more trials.
        if job := self.schedule.calibration(trials, self.finals.trials(), all_due=is_late):
            return self._retrain(job)
        if is_late:
            return self._close("time")
        if is_stuck(trials[self._inherited :]):
            return self._close("limits")
        sampler = self._next_sampler(trials)
        if sampler is None:
            return _wait() if running else self._close("exhausted")
        self.search.study.sampler = sampler
        return self._run_one(self.search, self._proxy_objective)

    def _run_one(self, ledger: Ledger, objective: Callable[[optuna.Trial], float]) -> bool:
        running = ledger.study.ask()
        # A worker that was given up for dead finds its trial closed, and its result is dropped: the retry counts.
        with suppress(UpdateFinishedTrialError):
            try:
                value = objective(running)
            except optuna.TrialPruned:
                ledger.close(running, TrialState.PRUNED)
            except BaseException:
                with suppress(UpdateFinishedTrialError):
                    ledger.close(running, TrialState.FAIL)
                raise
            else:
                ledger.close(running, TrialState.COMPLETE, value)
        self.on_change()
        return True

    def _close(self, reason: str) -> bool:
        self.search.set_note(_CLOSED, {"reason": reason, "budget": to_plain(self.schedule.budget)})
        return True

    def _next_sampler(self, trials: list[Trial]) -> BaseSampler | None:
        """None once every network is taken."""
        space, taken = self.plan.search_space, {id for id, _ in taken_jobs(trials)}
        if self.plan.baseline_architecture.id not in taken:
            return fixed_sampler(space.baseline_picks)
        if retry := next((trial for trial in trials if trial.id not in taken), None):
            return fixed_sampler(retry.picks)
        seed = derive_seed(self.plan.seed, 1, self.search.proposals())
        if self.schedule.workers > 1:
            seed = derive_seed(seed, *self.name.encode())
        if self._duplicates < _MAX_DUPLICATES_IN_A_ROW and len(taken) < space.size:
            return self.sampler or make_sampler(self._plan_within_time(), seed, trials, self.profile)
        picks = space.unseen_picks(taken, random.Random(seed))
        return None if picks is None else fixed_sampler(picks)

    def _proxy_objective(self, running: optuna.Trial) -> float:
        claim = self._claim(self.search, running, suggest(running, self.plan.search_space), repeat=None)
        others = [trial for trial in self.search.trials() if trial.number != claim.number]
        twins = [trial for trial in others if trial.id == claim.id]
        twin = next((trial for trial in twins if not trial.lost), twins[-1]) if taken_jobs(twins) else None
        surplus = self.schedule.trials_left(others, (*COUNTED, "running")) <= 0 or stopped_by(
            self.search, self.schedule
        )
        self._duplicates = self._duplicates + 1 if twin else 0
        if twin or surplus:
            self._withdraw(self.search, running, raced=not twin or twin.state == "running")
            if twin and twin.state == "complete":
                return value_for_optuna(twin, self.plan)
            raise optuna.TrialPruned
        return self._conclude(self.search, running, claim)

    def _retrain_once(self) -> bool:
        self.schedule = with_workers(self.schedule, self.search)
        trials, retrainings = self.search.trials(), self.finals.trials()
        job = self.schedule.next_retraining(trials, retrainings)
        if job is None:
            return any(trial.state == "running" for trial in retrainings) and _wait()
        return self._retrain(job)

    def _retrain(self, job: tuple[str, int]) -> bool:
        picks = next((t.picks for t in self.search.trials() if t.id == job[0]), self.plan.search_space.baseline_picks)

        def objective(running: optuna.Trial) -> float:
            claim = self._claim(self.finals, running, picks, repeat=job[1])
            if job in taken_jobs([trial for trial in self.finals.trials() if trial.number != claim.number]):
                self._withdraw(self.finals, running, raced=True)
                raise optuna.TrialPruned
            return self._conclude(self.finals, running, claim)

        return self._run_one(self.finals, objective)

    def _claim(self, ledger: Ledger, running: optuna.Trial, picks: Picks, repeat: int | None) -> Trial:
        """Write first, then look for rivals: of two workers that race, at least one sees the other and withdraws."""
        architecture = self.plan.search_space.architecture(picks)
        params, macs = count(architecture, self.plan.target.classes)
        claim = Trial(
            number=running.number,
            id=architecture.id,
            state="running",
            picks=picks,
            params=params,
            macs=macs,
            repeat=repeat,
            worker=self.name,
        )
        ledger.write(running, claim)
        return claim

    def _withdraw(self, ledger: Ledger, running: optuna.Trial, raced: bool) -> None:
        ledger.write(running, None)
        if raced:  # both may have withdrawn, so they must not come back in step
            time.sleep(random.SystemRandom().uniform(0, _WAIT_SECONDS))

    def _slowest_ms(self) -> float:
        return self.schedule.slowest_ms(self.search.trials(), self.finals.trials())

    def _plan_within_time(self) -> Plan:
        """So that the sampler does not propose what there is no time for."""
        plan = self.plan
        limit = min(_SURE_TO_FIT * self._slowest_ms(), plan.objective.max_step_ms or math.inf)
        return plan if math.isinf(limit) else replace(plan, objective=replace(plan.objective, max_step_ms=limit))

    def _conclude(self, ledger: Ledger, running: optuna.Trial, claim: Trial) -> float:
        self.on_change()
        try:
            trial = examine(claim, self.plan, self.evaluator, self.search.trials, self._slowest_ms())
        except (KeyboardInterrupt, UserError, OSError) as error:  # not the network's doing, so no retry is spent
            reason = str(error) or "interrupted"
            ledger.write(running, replace(claim, state="failed", lost="interrupted", reason=reason))
            raise
        except Exception as error:
            ledger.write(running, replace(claim, state="failed", lost="died", reason=describe_error(error)))
            raise
        ledger.write(running, trial)
        if trial.state == "complete":
            return value_for_optuna(trial, self.plan)
        if trial.state == "pruned":
            running.report(value_for_optuna(trial, self.plan), trial.curve[-1].step)
        raise optuna.TrialPruned  # also for rejections: a sampler learns nothing from a failed trial


def _wait() -> bool:
    time.sleep(_WAIT_SECONDS)
    return True
