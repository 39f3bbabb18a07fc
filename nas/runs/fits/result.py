"""The recommendation and the verdict that follow from a fit's record, finished or not."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from nas.common.display import Tabular
from nas.common.errors import allowed, require
from nas.common.files import to_plain
from nas.common.progress import counted
from nas.costs.built_in import LATENCY, STEP
from nas.costs.reward import Objective
from nas.costs.timed import with_margin
from nas.runs.fits import verdict as fit_verdict
from nas.runs.fits.record import LITERT_FILE, ONNX_FILE, FitRecord, FittedModel
from nas.runs.model_record import WEIGHTS
from nas.statistics.intervals import Interval

T = TypeVar("T")
_MOST_GIVEN_UP = 0.02  # the most accuracy that a recommendation gives up for speed, even if the gap is within noise
_EQUAL_COST = 1.15  # a stock network up to this many times as slow counts as no slower


@dataclass(frozen=True, repr=False)
class FitResult(Tabular):
    """Every choice here is made on the validation split."""

    folder: Path
    record: FitRecord
    objective: Objective | None = None  # in place of the fit's own

    @classmethod
    def open(cls, folder: Path) -> "FitResult":
        return cls(folder, FitRecord.load(folder))

    @cached_property
    def models(self) -> list[FittedModel]:
        """Fastest first, and of equally fast ones the most accurate."""
        return sorted(self.record.models, key=lambda model: (self.cost(model), -model.accuracy))

    @cached_property
    def eligible(self) -> list[FittedModel]:
        """Those within the limits. A teacher is so slow that it counts only if the user's options call for it."""
        objective = self.objective or self.record.objective
        found = [model for model in self.models if self.record.is_within_limits(model, self.objective)]
        advice = "Raise them; `nas show --all` lists the models" if self.objective and self.models else "Resume it"
        cause = "no model within its limits" if self.models else "no model"
        require(bool(found), f"{self.folder} has {cause}. {advice}")
        students = [model for model in found if not model.is_teacher]
        best, best_student = (max((m.accuracy for m in each), default=-1) for each in (found, students))
        is_needed = objective.min_accuracy is not None and best_student < objective.min_accuracy <= best
        return found if is_needed or objective.max_latency_ms or not students else students

    @property
    def is_at_chance(self) -> bool:
        return self.record.data is not None and not any(map(self.record.beats_chance, self.models))

    @cached_property
    def front(self) -> list[FittedModel]:
        """Those that are more accurate than every faster one."""
        return [m for n, m in enumerate(self.models) if all(m.accuracy > each.accuracy for each in self.models[:n])]

    def file_bytes(self, model: FittedModel) -> int | None:
        """Of the file that will ship or, without one, its weights."""
        files = (self.folder / model.folder / name for name in (LITERT_FILE, ONNX_FILE, WEIGHTS))
        return next((file.stat().st_size for file in files if file.exists()), None)

    @cached_property
    def cost_name(self) -> str:
        return "latency" if all(map(_latency_of, self.record.students)) else "step time"

    def has_cost(self, model: FittedModel) -> bool:
        """A teacher is not timed in every runtime, nor for another machine."""
        return self.cost_name != "latency" or not model.is_teacher or LATENCY in model.costs

    def cost(self, model: FittedModel) -> float:
        """Its latency where it will be served, if that is known. A teacher without one is placed by its MACs."""
        if self.cost_name != "latency":
            return model.step_ms
        if not self.has_cost(model):
            slowest = max(self.record.students, key=self.cost)
            return self.cost(slowest) * model.macs / slowest.macs
        return _latency_of(model) or 0.0

    def latency_text(self, model: FittedModel) -> str | None:
        """As tables show it. One that is predicted for another machine has no margin."""
        ms = _latency_of(model) if self.has_cost(model) else None
        return with_margin(ms, model.intervals.get(LATENCY) if ms == model.latency_ms else None, 2)

    def step_text(self, model: FittedModel, decimals: int) -> str | None:
        """As tables show it. A predicted one is marked with ~."""
        text = with_margin(model.step_ms, model.intervals.get(STEP), decimals)
        return f"~{text}" if STEP in model.predicted else text

    @property
    def most_accurate(self) -> FittedModel:
        return max(self.eligible, key=lambda model: model.accuracy)

    @cached_property
    def recommended(self) -> FittedModel:
        """The fastest that reaches --min-accuracy or, without one, that cannot be told from the most accurate.

        A searched network gives way to a stock one of about its speed that is at least as accurate.
        """
        best, bar = self.most_accurate, (self.objective or self.record.objective).min_accuracy
        if self.record.has_few_pictures and not bar and any(model.left_out for model in self.eligible):
            return self.record.best_of(self.eligible)

        def is_good(model: FittedModel) -> bool:
            is_tied = self.gap(model).high >= 0 and best.accuracy - model.accuracy <= _MOST_GIVEN_UP
            return (model.accuracy >= bar if bar else is_tied) and len(model.ignored) <= len(best.ignored)

        fastest, *others = list(filter(is_good, self.eligible)) or [best]
        alike = (m for m in others if m.kind != "searched" and self.cost(m) <= _EQUAL_COST * self.cost(fastest))
        return next((m for m in alike if fastest.kind == "searched" and m.accuracy >= fastest.accuracy), fastest)

    def gap(self, model: FittedModel, other: FittedModel | None = None) -> Interval:
        """Its accuracy minus another's, by default the most accurate's, with a 95% interval."""
        return model.gap_to(other or self.most_accurate)

    def rival(self, model: FittedModel) -> FittedModel | None:
        """The most accurate stock network, up to the first that is as slow as this one. That favours the stock."""
        stock = [other for other in self.models if other.kind != "searched" and not other.is_teacher]
        slowest = next((self.cost(other) for other in stock if self.cost(other) >= self.cost(model)), self.cost(model))
        return max((m for m in stock[::-1] if self.cost(m) <= slowest), key=lambda other: other.accuracy, default=None)

    @property
    def summary(self) -> str:
        return "\n".join([*self.verdict, *self.warnings])

    @property
    def verdict(self) -> list[str]:
        return fit_verdict.verdict(self)

    @property
    def warnings(self) -> list[str]:
        return fit_verdict.warnings(self)

    def as_json(self) -> dict[str, Any]:
        record = self.record
        first = next((model for model in self.models if model.kind == "searched"), self.recommended)
        return {
            "fit": str(self.folder),
            "models": self._rows(),
            "recommended": self.recommended.name,
            "summary": self.summary,
            "seconds": record.seconds,
            "finished": record.finished,
            "task": record.task,
            "input": to_plain(record.input.resized(self.recommended.resolution)),
            "donor": record.donor,
            "baseline": record.baseline and record.baseline.source,
            "teacher": first.teacher or (record.teaching.name if record.teaching else record.teacher),
            "inherited": first.inherited,
            "trials": record.trials,
            "steps": [step.as_json() for step in record.growth.steps] if record.growth else [],
        }

    def _headline(self) -> str:
        return f"{counted(len(self.models), 'model')} in {self.folder}; {self.recommended.name} is recommended"

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                **{key: value for key, value in to_plain(model).items() if key not in ("folder", "resampled")},
                "gap_low": self.gap(model).low,
                "gap_high": self.gap(model).high,
                "front": model in self.front,
                "file_bytes": self.file_bytes(model),
                "path": str(self.folder / model.folder),
            }
            for model in self.models
        ]


def _latency_of(model: FittedModel) -> float | None:
    return model.costs.get(LATENCY) or model.latency_ms


def model_in(path: T) -> T | Path:
    """A fit stands for the model that it recommends so far, and FIT:NAME for that one. Anything else is given back."""
    if isinstance(path, FitResult):
        return path.folder / path.recommended.folder
    parts = str(path).split(":") if isinstance(path, str | Path) else []
    for place in range(len(parts), 0, -1):  # both the path and the name may hold colons
        if parts[0] and FitRecord.is_in(folder := Path(":".join(parts[:place])).expanduser()):
            result, name = FitResult.open(folder), ":".join(parts[place:])
            folders = {model.name.lower(): model.folder for model in result.models}
            names = (model.name for model in result.models)
            require(not name or name.lower() in folders, f"{folder} has no model {name}. {allowed(name, names)}")
            return folder / (folders[name.lower()] if name else result.recommended.folder)
    return path
