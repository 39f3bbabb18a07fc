"""Taking claimed trials to their results: each is checked against the limits, timed, and trained in the pack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from nas.blocks.choices import MAX_PARAMS
from nas.common.seeds import derive_seed
from nas.costs.timed import intervals_of
from nas.runs.search_record import CurvePoint, Plan, Trial
from nas.search.workers import stopping
from nas.search.workers.evaluator import Evaluator
from nas.training.proxies.job import TrainingJob


@dataclass(eq=False)
class _Attempt:
    trial: Trial
    slowest_ms: float
    exclusive: bool  # it must have the device to itself
    job: TrainingJob | None = None  # None until it starts
    had_company: bool = False  # it shared the pack with another trial
    joined_pack_of: int = 0  # how many other trials were training when it first started
    was_crowded_out: bool = False  # it ran out of memory in a pack, and is being retried alone


class TrialRunner:
    """A trial that runs out of memory in a pack is retried alone, since the other trials may be the cause."""

    def __init__(
        self, plan: Plan, evaluator: Evaluator, should_stop: Callable[[Trial, list[CurvePoint]], bool]
    ) -> None:
        self._plan, self._evaluator, self._should_stop = plan, evaluator, should_stop
        self._attempts: list[_Attempt] = []
        self._finished: list[Trial] = []
        self.capacity = evaluator.capacity

    def has_room(self, limit: float) -> bool:
        return len(self._attempts) < min(self.capacity, limit) and not any(a.exclusive for a in self._attempts)

    def in_progress(self) -> list[tuple[Trial, float]]:
        """Each running trial, and the seconds spent on it so far."""
        return [(a.trial, a.trial.seconds + (a.job.training_seconds if a.job else 0)) for a in self._attempts]

    def start(self, trial: Trial, slowest_ms: float, exclusive: bool = False) -> None:
        self._attempts.append(attempt := _Attempt(trial, slowest_ms, exclusive))
        if not exclusive:
            self._begin(attempt)

    def take_finished(self, wait: bool) -> list[Trial]:
        if self._attempts and not any(attempt.job for attempt in self._attempts):
            self._begin(self._attempts[0])
        for job in self._evaluator.take_finished(wait and not self._finished):
            self._end(next(attempt for attempt in self._attempts if attempt.job is job))
        finished, self._finished = self._finished, []
        return finished

    def _begin(self, attempt: _Attempt) -> None:
        job = attempt.job = self._job_for(attempt)
        if len(started := [other for other in self._attempts if other.job]) > 1:
            attempt.joined_pack_of = len(started) - 1
            for other in started:
                other.had_company = True
        if not (reason := _reason_to_reject(attempt, self._plan)):
            before = self._evaluator.timeline.totals()["timing"]
            with job.catching_failure():
                step_ms, custom_costs = self._evaluator.measure(job.architecture)
                intervals = intervals_of({"step_ms": step_ms, **custom_costs})
                attempt.trial = replace(attempt.trial, step_ms=step_ms, custom_costs=custom_costs, intervals=intervals)
            attempt.trial = replace(attempt.trial, seconds=max(0, self._evaluator.timeline.totals()["timing"] - before))
            reason = _reason_to_reject(attempt, self._plan)
        if reason:
            self._finish(attempt, replace(attempt.trial, state="rejected", reason=reason))
        elif job.failure:
            self._end(attempt)
        else:
            job.should_stop = partial(self._should_stop, attempt.trial)
            self._evaluator.submit(job)

    def _job_for(self, attempt: _Attempt) -> TrainingJob:
        trial, plan = attempt.trial, self._plan
        architecture = plan.search_space.architecture(trial.picks)
        if trial.repeat is not None:
            return TrainingJob(
                architecture, plan.finalist_steps, derive_seed(plan.seed, trial.repeat), is_finalist=True
            )
        # All proxies share one seed, and so the same augmented batches: differences between them are the networks' own.
        return TrainingJob(architecture, plan.proxy.steps, derive_seed(plan.seed), stopping.rung_steps(plan))

    def _end(self, attempt: _Attempt) -> None:
        trial, job = attempt.trial, attempt.job
        assert job is not None
        if job.out_of_memory and attempt.had_company:
            attempt.was_crowded_out = True
            attempt.job, attempt.exclusive, attempt.had_company = None, True, False
            self._evaluator.release_memory(after_failure=True)
        elif job.out_of_memory:
            reason = f"{job.failure} (a smaller --resolution or --proxy-resolution needs less)"
            self._finish(attempt, replace(trial, state="rejected", reason=reason))
        elif job.failure:
            self._finish(attempt, replace(trial, state="failed", reason=job.failure))
        else:
            if attempt.was_crowded_out:  # it fits alone, so the pack was too large
                self.capacity = max(1, min(self.capacity, attempt.joined_pack_of or self.capacity - 1))
            trained = replace(
                trial,
                state="pruned" if job.curve[-1].step < job.steps else "complete",
                accuracy=job.curve[-1].accuracy,
                test_accuracy=job.test_accuracy,
                curve=job.curve,
                inherited=job.inherited,
                training_seconds=job.training_seconds,
                seconds=trial.seconds + job.training_seconds + job.scoring_seconds,
            )
            self._finish(attempt, trained)

    def _finish(self, attempt: _Attempt, trial: Trial) -> None:
        self._attempts.remove(attempt)
        self._finished.append(trial)
        self._evaluator.release_memory(after_failure=bool(attempt.job and attempt.job.failure))


def _reason_to_reject(attempt: _Attempt, plan: Plan) -> str | None:
    trial = attempt.trial
    if trial.params > MAX_PARAMS:
        return f"over the limit of {MAX_PARAMS:,} parameters"
    if trial.repeat is not None:  # a finalist already passed these checks as a trial
        return None
    if reason := plan.objective.broken_limit(trial.params, trial.step_ms, trial.custom_costs):
        return reason
    if (trial.step_ms or 0) > attempt.slowest_ms:
        return "too slow to train and retrain in the --time that is left"
    return None
