"""Everything that one decision of the planner rests on, and the questions that all its steps ask."""

from dataclasses import dataclass
from itertools import count

from nas.architecture.value import Architecture
from nas.fitting.plan import constants as c
from nas.fitting.plan.estimates import Estimates
from nas.runs.fits.jobs import PastJob, Step
from nas.runs.fits.record import FitRecord, FittedModel


@dataclass(frozen=True)
class State:
    record: FitRecord
    estimates: Estimates
    seconds_left: float

    def past(self, step: Step | None = None, kind: str | None = None) -> list[PastJob]:
        """This round's jobs."""
        jobs = (job for job in self.record.jobs if job.round == self.record.round)
        return [job for job in jobs if step in (None, job.step) and kind in (None, job.kind)]

    def spent(self, step: Step | None = None) -> float:
        return sum(job.seconds for job in self.past(step))

    @property
    def spent_in_earlier_rounds(self) -> float:
        return sum(job.seconds for job in self.record.jobs if job.round < self.record.round)

    def made(self, step: Step) -> list[FittedModel]:
        """The models that this step has added in this round."""
        return [model for job in self.past(step, "Train") if (model := self.record.find(job.name))]

    def has_failed(self, name: str) -> bool:
        return any(job.failed and job.name == name for job in self.past())

    def is_taken(self, name: str) -> bool:
        return self.record.find(name) is not None or any(
            job.name == name for job in self.past() if job.kind != "Measure"
        )

    def unused_name(self, name: str) -> str:
        """Earlier models keep their names, so a later S is S-2."""
        names = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(each for each in names if not self.is_taken(each))

    def probes_of(self, donor: str | None) -> list[FittedModel]:
        found = (model for model in self.record.students if model.kind == "probe" and model.donor == donor)
        return sorted(found, key=lambda model: model.resolution)

    @property
    def within_limits(self) -> list[FittedModel]:
        return list(filter(self.record.is_within_limits, self.record.students))

    def should_be_within_limits(self, network: Architecture) -> bool:
        return all(self.estimates.cost(name, network) <= most for name, most in self.record.objective.limits.items())

    @property
    def teacher(self) -> str | None:
        return self.record.teaching.name if self.record.teaching else None

    @property
    def most_epochs(self) -> int:
        """Of a training from weights that have been trained before."""
        of_few_pictures = min(
            c.MOST_EPOCHS_OF_FEW_PICTURES, c.MOST_STEPS_OF_FEW_PICTURES / self.estimates.steps_in_epoch
        )
        return round(max(c.MOST_EPOCHS, of_few_pictures))

    def enough_steps(self, kept: float = 1.0) -> float:
        """For a training to be worth making, if it keeps this share of the network's cost."""
        wanted = c.FEWEST_STEPS + c.RECOVERY_STEPS * max(0.0, 1 - kept)
        return min(wanted, c.ENOUGH_EPOCHS * self.estimates.steps_in_epoch)


def errors(model: FittedModel) -> float:
    """It is never 0, so that it can be divided by."""
    return 1.001 - model.accuracy


def short_name(donor: str) -> str:
    """Without timm's tag, or a file's folder and suffix."""
    return donor.removeprefix("timm:").replace("\\", "/").rpartition("/")[2].partition(".")[0]
