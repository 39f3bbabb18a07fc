"""What a worker should do next, decided from the study alone, so that workers need no coordinator."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from nas.common.errors import UserError
from nas.runs.search_record import COUNTED, Budget, Plan, Trial
from nas.search.finalists import choose_finalists, finals_seconds, retraining_seconds

MAX_ATTEMPTS = 3  # for a trial whose worker dies
MAX_FAILURES_IN_A_ROW = 8
MAX_REJECTIONS_IN_A_ROW = 300
_FINALS_SHARE = 0.3  # of --time. The finalists' later seeds get only what fits in this, since trials tell more
_OVERTIME = 0.08  # the allowed overrun, as a share of --time
_MAX_NETWORK_SHARE = 0.3  # the largest share of --time for one network's proxy and retraining


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    budget: Budget
    deadline: float | None  # on time.time()'s clock
    workers: int = 1
    most_trials_at_once: float = float("inf")  # in one worker's pack
    backlog: Sequence[tuple[Trial, float]] = ()  # that pack's trials, and the seconds spent on each

    def _backlog_seconds(self, trials: Sequence[Trial], finalists: bool) -> float:
        """Estimated seconds left for the proxies in this worker's pack, or for its finalists."""
        usual = fmean([trial.seconds for trial in trials if trial.state in COUNTED] or [0])
        return sum(
            max(0, (retraining_seconds(trial.id, trials, self.plan) if finalists else usual) - spent)
            for trial, spent in self.backlog
            if (trial.repeat is not None) == finalists
        )

    def trials_left(self, trials: Sequence[Trial], states: Sequence[str] = COUNTED) -> float:
        return (self.budget.trials or float("inf")) - sum(trial.state in states for trial in trials)

    def is_time_for_finals(self, trials: Sequence[Trial], retrainings: Sequence[Trial]) -> bool:
        counted = [trial.seconds for trial in trials if trial.state in COUNTED]
        if self.deadline is None or not counted:
            return False
        plans = (replace(self.plan, finalist_seeds=seeds) for seeds in range(self.plan.finalist_seeds + 1))
        finals = [finals_seconds(trials, retrainings, plan) / self.workers for plan in plans]
        affordable = [seconds for seconds in finals if seconds <= _FINALS_SHARE * (self.budget.seconds or 0)]
        needed = fmean(counted) / 2 + max([*finals[:2], *affordable])
        return time.time() + self._backlog_seconds(trials, finalists=False) + needed > self.deadline

    def slowest_ms(self, trials: Sequence[Trial], retrainings: Sequence[Trial]) -> float:
        """The largest step time at which a new network could still be trained, and retrained as a finalist, in time."""
        plan = self.plan
        trained = [trial for trial in trials if trial.curve]
        if self.deadline is None or self.budget.seconds is None or not (trained and plan.proxy.steps):
            return float("inf")
        rivals = [retraining_seconds(id, trials, plan) for id in choose_finalists(trials, plan)[:-1]]
        displaced = plan.finalist_seeds * min(rivals) if len(rivals) >= plan.finalists else 0
        others = (finals_seconds(trials, retrainings, plan) - displaced) / self.workers
        latest_end = self.deadline + _OVERTIME * self.budget.seconds
        left = latest_end - time.time() - others - self._backlog_seconds(trials, finalists=False)
        pace = fmean(trial.training_seconds / trial.curve[-1].step / trial.cost.step_ms for trial in trained)
        steps = plan.proxy.steps + max(1, plan.finalist_seeds / self.workers) * plan.finalist_steps
        return max(plan.baseline.step_ms, min(left, _MAX_NETWORK_SHARE * self.budget.seconds) / (pace * steps))

    def seconds_left(self, trials: Sequence[Trial], retrainings: Sequence[Trial]) -> float:
        recent = [trial.seconds for trial in trials if trial.state in COUNTED][-10:] or [0.0]
        left = max(0, self.trials_left(trials)) if self.budget.trials or self.deadline else 0  # only finalists remain
        work = left * (fmean(recent) or 1) + finals_seconds(trials, retrainings, self.plan)
        return min(work / self.workers, self.deadline - time.time() if self.deadline else float("inf"))

    def next_retraining(self, trials: Sequence[Trial], retrainings: Sequence[Trial]) -> tuple[str, int] | None:
        """Seed by seed, so that a run which is out of time drops whole seeds and the finalists stay comparable."""
        ids = choose_finalists(trials, self.plan)
        taken = taken_jobs(retrainings)
        for repeat in range(self.plan.finalist_seeds):
            waiting = [id for id in ids if (id, repeat) not in taken]
            if repeat and len(waiting) == len(ids) and self.deadline is not None:
                needed = sum(retraining_seconds(id, trials, self.plan) for id in ids) / self.workers
                if time.time() + self._backlog_seconds(trials, finalists=True) + needed / 2 > self.deadline:
                    return None
            if waiting:
                return waiting[0], repeat
        return None


def taken_jobs(trials: Sequence[Trial]) -> set[tuple[str, int | None]]:
    """The (id, repeat) pairs not to start again: finished, running, or out of attempts."""
    crashes = Counter((trial.id, trial.repeat) for trial in trials if trial.lost == "died")
    given_up = {job for job, number in crashes.items() if number >= MAX_ATTEMPTS}
    return given_up | {(trial.id, trial.repeat) for trial in trials if not trial.lost}


def is_stuck(trials: Sequence[Trial]) -> bool:
    """Whether the last MAX_REJECTIONS_IN_A_ROW trials were all rejected or failed. Raises on too many failures."""
    taken = taken_jobs(trials)
    latest = {trial.id: trial for trial in trials if (trial.id, None) in taken}  # a trial awaiting a retry is not over
    ended = sorted((trial for trial in latest.values() if trial.state != "running"), key=lambda trial: trial.number)
    last_counted = max((place for place, trial in enumerate(ended) if trial.state in COUNTED), default=-1)
    streak = ended[last_counted + 1 :]
    failures = [trial for trial in streak if trial.state == "failed" or "out of memory" in (trial.reason or "")]
    if len(failures) >= MAX_FAILURES_IN_A_ROW * (1 if last_counted < 0 else 3):
        raise UserError(f"{len(failures)} trials in a row failed, so the search stops. The last: {failures[-1].reason}")
    return len(streak) >= MAX_REJECTIONS_IN_A_ROW
