"""fit.json: what `nas fit` has decided and trained so far, and the recommendation that follows from it."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeVar

from nas.architecture.input import RGB, InputSpec
from nas.costs.reward import LATENCY, MACS, MEMORY, Objective
from nas.display import Tabular
from nas.errors import require
from nas.files import PathLike, from_plain, read_document, to_plain, write_document
from nas.runs.agreement import Interval, paired_difference
from nas.runs.conditions import Serving
from nas.scaling.growth import Growth
from nas.tasks import CLASSIFICATION, TASKS

T = TypeVar("T")
VERSION = 1
FILE_NAME = "fit.json"
Kind = Literal["searched", "stock", "finetuned"]
_WORTHWHILE_GROWTH = 0.01
_MOST_GIVEN_UP = 0.02  # the most accuracy that a recommendation gives up for speed, even if the gap is within noise


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    resolution: int
    learning_rate: float
    epochs: int


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    name: str
    kind: Kind
    folder: str  # inside the fit's own
    resolution: int
    accuracy: float  # on the validation split
    test_accuracy: float | None
    params: int
    inherited: float | None  # the share of them that came from the donor
    step_ms: float
    latency_ms: float | None = None  # of one picture, in ONNX Runtime on this machine
    seconds: float  # of training
    macs: int
    resampled: list[float] = field(repr=False)  # its accuracy on bootstrap samples of the validation pictures

    @property
    def cost_ms(self) -> float:
        return self.latency_ms or self.step_ms


@dataclass(frozen=True, kw_only=True)
class FitRecord:
    budget_seconds: float
    donor: str | None
    references: list[str]
    unlabelled: str | None = None
    teacher: str | None = None  # the name of the model that the family is distilled from
    command: str = ""
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    objective: Objective = field(default_factory=Objective)
    serving: Serving | None = None
    task: str = CLASSIFICATION
    input: InputSpec = RGB  # of the search
    warnings: list[str] = field(default_factory=list)  # about leaks in the data
    validation_pictures: int = 0
    seconds: float = 0.0
    growth: Growth | None = None
    plans: dict[str, TrainingPlan] = field(default_factory=dict)  # by the model's name
    models: list[FittedModel] = field(default_factory=list)
    finished: bool = False


def is_fit(folder: PathLike) -> bool:
    return (Path(folder).expanduser() / FILE_NAME).is_file()


def save_fit_record(record: FitRecord, folder: Path) -> None:
    write_document(folder / FILE_NAME, "fit", VERSION, record)


def load_fit_record(folder: Path) -> FitRecord:
    return from_plain(FitRecord, read_document(folder / FILE_NAME, "fit", VERSION), folder / FILE_NAME)


@dataclass(frozen=True, repr=False)
class FitResult(Tabular):
    """Every choice here is made on the validation split."""

    folder: Path
    record: FitRecord

    @property
    def most_accurate(self) -> FittedModel:
        return max(self._within_limits(), key=lambda model: model.accuracy)

    @property
    def recommended(self) -> FittedModel:
        """The fastest that reaches --min-accuracy or, without one, that cannot be told from the most accurate."""
        best, bar = self.most_accurate, self.record.objective.min_accuracy
        good = [
            model
            for model in self._within_limits()
            if (
                model.accuracy >= bar
                if bar
                else self.gap(model).high >= 0 and best.accuracy - model.accuracy <= _MOST_GIVEN_UP
            )
        ]
        have_latency = all(model.latency_ms for model in good)
        return min(good, key=lambda model: model.cost_ms if have_latency else model.step_ms, default=best)

    def gap(self, model: FittedModel) -> Interval:
        """Its accuracy minus the most accurate model's, with a 95% interval."""
        best = self.most_accurate
        return paired_difference(model.accuracy - best.accuracy, model.resampled, best.resampled)

    def _within_limits(self) -> list[FittedModel]:
        """The searched networks were held to the limits as they were found. A reference must be known to meet them."""
        objective, serving = self.record.objective, self.record.serving

        def is_within(model: FittedModel) -> bool:
            latency_ms = None if serving and serving.profile_id else model.latency_ms  # unknown on the target machine
            # Of a reference's memory, only the weights are known.
            known = {LATENCY: latency_ms or math.inf, MACS: model.macs, MEMORY: 4e-6 * model.params}
            costs = {name: known.get(name, math.inf) for name in objective.limits if name not in ("params", "step_ms")}
            return not objective.broken_limit(model.params, model.step_ms, costs)

        return [model for model in self.record.models if model.kind == "searched" or is_within(model)]

    @property
    def summary(self) -> str:
        chosen, best, bar = self.recommended, self.most_accurate, self.record.objective.min_accuracy
        lines = [f"Recommended: {chosen.name}, with {chosen.accuracy:.1%} validation {TASKS[self.record.task].metric}."]
        if bar:
            reached = chosen.accuracy >= bar
            lines.append(
                f"{'It is the fastest that reaches' if reached else 'No model reached'} --min-accuracy {bar:.1%}."
            )
        elif chosen is not best:
            lines.append(f"It is faster than {best.name}, whose {best.accuracy:.1%} is within noise of it.")
        if chosen.kind != "searched":
            lines.append("No searched network was a better choice than this stock one, in the time given.")
        for is_tied, words in ((True, "Cannot be told apart from"), (False, "Clearly less accurate than")):
            if names := [
                m.name for m in self._within_limits() if m not in (best, chosen) and (self.gap(m).high >= 0) == is_tied
            ]:
                lines.append(f"{words} {best.name}: {', '.join(names)}.")
        searched = [model for model in self.record.models if model.kind == "searched"]
        for smaller, larger in pairwise(searched):
            if larger.accuracy < smaller.accuracy + _WORTHWHILE_GROWTH:
                lines.append(f"Growth from {smaller.name} to {larger.name} did not pay: it gained under a point.")
        if self.record.teacher:
            lines.append(f"The searched networks were distilled from {self.record.teacher}.")
        if over := [model.name for model in self.record.models if model not in self._within_limits()]:
            lines.append(f"Not considered, since they are not known to meet your limits: {', '.join(over)}.")
        lines += [f"Warning: {warning}." for warning in self.record.warnings]
        lines.append("Noise here means the validation set's sampling error. Variation between seeds is not included.")
        return "\n".join([*lines, *([self.record.growth.summary] if self.record.growth else []), *self.record.notes])

    def as_json(self) -> dict[str, Any]:
        record, searched = self.record, [model for model in self.record.models if model.kind == "searched"]
        return {
            "fit": str(self.folder),
            "models": self._rows(),
            "recommended": self.recommended.name,
            "summary": self.summary,
            "seconds": record.seconds,
            "task": record.task,
            "input": to_plain(record.input),
            "donor": record.donor,
            "teacher": record.teacher,
            "inherited": searched[0].inherited,
            "steps": [step.as_json() for step in record.growth.steps] if record.growth else [],
        }

    def _headline(self) -> str:
        return f"{len(self.record.models)} models in {self.folder}; {self.recommended.name} is recommended"

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                **{key: value for key, value in to_plain(model).items() if key not in ("folder", "resampled")},
                "gap_low": self.gap(model).low,
                "gap_high": self.gap(model).high,
                "path": str(self.folder / model.folder),
            }
            for model in self.record.models
        ]


def model_in(path: T) -> T | Path:
    """A finished fit's folder stands for its recommended model. Anything else is given back as it is."""
    folder = path.folder if isinstance(path, FitResult) else path
    if not (isinstance(folder, str | Path) and is_fit(folder)):
        return path
    result = FitResult(Path(folder).expanduser(), load_fit_record(Path(folder).expanduser()))
    require(result.record.finished, f"{folder} has not finished, so it recommends no model yet. Resume it")
    return result.folder / result.recommended.folder
