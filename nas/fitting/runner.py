"""The loop of a fit: ask the planner, have the job done, and add its result to the record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from nas.common.errors import UserError
from nas.common.progress import duration, log
from nas.data.pictures.cache import PictureChangedError
from nas.fitting.plan.estimates import Estimates
from nas.fitting.plan.planner import next_job
from nas.fitting.progress import FitProgress
from nas.runs.fits.jobs import Done, Job, Load, PastJob, Train
from nas.runs.fits.record import FitRecord, FittedModel


@dataclass(frozen=True)
class Result:
    model: FittedModel | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the record


class Worker(Protocol):
    def estimates(self) -> Estimates: ...

    def do(self, job: Job, record: FitRecord, seconds_left: float) -> Result:
        """`record` is from before the job, so its `running` is set only if the job was begun by an earlier process."""

    def timing(self, record: FitRecord) -> Mapping[str, Any]:
        """Changes that bring the record's times up to date."""


def run_jobs(progress: FitProgress, worker: Worker) -> Done:
    while not isinstance(job := next_job(progress.record, worker.estimates(), progress.seconds_left), Done):
        before, started = progress.record, progress.seconds_spent
        if isinstance(job, Train):
            progress.update(running=job)
        try:
            result = worker.do(job, before, progress.seconds_left)
        except UserError as error:
            if not can_go_on_without(job, before, error):
                raise
            progress.note(f"{job.name} is left out: {str(error).split('. ')[0]}.")  # the rest names flags of `train`
            result = None
        changes = _with_result(progress.record, job, result, progress.seconds_spent - started)
        progress.update(**{**changes, **worker.timing(replace(progress.record, **changes))})
        if result and result.model:
            _announce(result.model, progress.seconds_left)
    return job


def can_go_on_without(job: Job, record: FitRecord, error: UserError) -> bool:
    """The other models are still worth having, unless the pictures or the disk are at fault."""
    if isinstance(job, Load):
        return job.name != record.donor
    return job.step not in ("search", "baseline") and not (
        isinstance(error, PictureChangedError) or isinstance(error.__context__, OSError)
    )


def _with_result(record: FitRecord, job: Job, result: Result | None, seconds: float) -> dict[str, Any]:
    past = PastJob(
        kind=type(job).__name__,
        step=job.step,
        name=job.name,
        round=record.round,
        seconds=seconds,
        failed=result is None,
        choice=job.choice if isinstance(job, Train) else None,
    )
    changes: dict[str, Any] = {"jobs": [*record.jobs, past], "running": None, **(result.changes if result else {})}
    if result and result.model:
        changes["models"] = [*record.models, result.model]
    if job.step == "trial" and isinstance(job, Train):
        changes["trials"] = record.trials + 1
    return changes


def _announce(model: FittedModel, seconds_left: float) -> None:
    latency = f", {model.latency_ms:.2f} ms" if model.latency_ms else ""
    accuracy, left = 100 * model.accuracy, duration(seconds_left)
    log.info("%s: %.1f%% at %d px%s  [%s left]", model.name, accuracy, model.resolution, latency, left)
