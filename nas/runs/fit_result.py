"""The recommendation and the verdict that follow from a fit's record, finished or not."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from nas.common.display import Tabular
from nas.common.errors import allowed, require
from nas.common.files import to_plain
from nas.common.progress import counted, duration
from nas.costs.built_in import LATENCY
from nas.costs.reward import Objective
from nas.costs.timed import with_margin
from nas.runs.agreement import Interval, paired_difference
from nas.runs.fit_record import ONNX_FILE, SUSPECTS, FitRecord, FittedModel
from nas.runs.model_record import WEIGHTS

T = TypeVar("T")
_MOST_GIVEN_UP = 0.02  # the most accuracy that a recommendation gives up for speed, even if the gap is within noise
_EQUAL_COST = 1.15  # a stock network up to this many times as slow counts as no slower
_OVERRUN = 1.05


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
    def _eligible(self) -> list[FittedModel]:
        found = [model for model in self.models if self.record.is_within_limits(model, self.objective)]
        advice = "Raise them; `nas show --all` lists the models" if self.objective and self.models else "Resume it"
        require(bool(found), f"{self.folder} has no model{' within its limits' * bool(self.models)}. {advice}")
        return found

    @cached_property
    def front(self) -> list[FittedModel]:
        """Those that are more accurate than every faster one."""
        return [m for n, m in enumerate(self.models) if all(m.accuracy > each.accuracy for each in self.models[:n])]

    def file_bytes(self, model: FittedModel) -> int | None:
        """Of its ONNX file or, without one, its weights."""
        files = (self.folder / model.folder / name for name in (ONNX_FILE, WEIGHTS))
        return next((file.stat().st_size for file in files if file.exists()), None)

    @cached_property
    def cost_name(self) -> str:
        return (
            "latency" if all(each.costs.get(LATENCY) or each.latency_ms for each in self.record.models) else "step time"
        )

    def cost(self, model: FittedModel) -> float:
        """Its latency where it will be served, if that is known."""
        return (self.cost_name == "latency" and (model.costs.get(LATENCY) or model.latency_ms)) or model.step_ms

    def latency_text(self, model: FittedModel) -> str | None:
        """As tables show it. One that is predicted for another machine has no margin."""
        ms = model.costs.get(LATENCY) or model.latency_ms
        return with_margin(ms, model.intervals.get(LATENCY) if ms == model.latency_ms else None, 2)

    @property
    def most_accurate(self) -> FittedModel:
        return max(self._eligible, key=lambda model: model.accuracy)

    @cached_property
    def recommended(self) -> FittedModel:
        """The fastest that reaches --min-accuracy or, without one, that cannot be told from the most accurate.

        A searched network gives way to a stock one of about its speed, unless it is clearly the more accurate.
        """
        best, bar = self.most_accurate, (self.objective or self.record.objective).min_accuracy

        def is_good(model: FittedModel) -> bool:
            is_tied = self.gap(model).high >= 0 and best.accuracy - model.accuracy <= _MOST_GIVEN_UP
            return (model.accuracy >= bar if bar else is_tied) and len(model.ignored) <= len(best.ignored)

        fastest, *others = list(filter(is_good, self._eligible)) or [best]
        alike = (m for m in others if m.kind != "searched" and self.cost(m) <= _EQUAL_COST * self.cost(fastest))
        return next((m for m in alike if fastest.kind == "searched" and self.gap(fastest, m).low <= 0), fastest)

    def gap(self, model: FittedModel, other: FittedModel | None = None) -> Interval:
        """Its accuracy minus another's, by default the most accurate's, with a 95% interval."""
        other = other or self.most_accurate
        return paired_difference(model.accuracy - other.accuracy, model.resampled, other.resampled)

    def rival(self, model: FittedModel) -> FittedModel | None:
        """The most accurate stock network, up to the first that is as slow as this one. That favours the stock."""
        stock = [other for other in self.models if other.kind != "searched"]
        slowest = next((self.cost(other) for other in stock if self.cost(other) >= self.cost(model)), self.cost(model))
        return max((m for m in stock[::-1] if self.cost(m) <= slowest), key=lambda other: other.accuracy, default=None)

    @property
    def summary(self) -> str:
        record, chosen, best = self.record, self.recommended, self.most_accurate
        lines = [f"Recommended: {chosen.name}, with {chosen.accuracy:.1%} validation {record.metric}."]
        if chosen.ignored:
            lines.append(
                f"{chosen.name} is not fit for use on {', '.join(chosen.ignored[:5])}, which it never predicts."
            )
        if bar := (self.objective or record.objective).min_accuracy:
            outcome = "It is the fastest that reaches" if chosen.accuracy >= bar else "No model reached"
            lines.append(f"{outcome} --min-accuracy {bar:.1%}.")
        elif chosen is not best:
            lines.append(f"The most accurate is {best.name}, whose {best.accuracy:.1%} is within noise of it.")
        if chosen.donor:
            lines.append(f"{chosen.name} starts from {chosen.donor} (licence: {chosen.licence or 'not stated'}).")
        lines += self._what_the_search_added()
        if over := [model.name for model in self.models if model not in self._eligible]:
            lines.append(f"Not considered, since they are not known to meet your limits: {', '.join(over)}.")
        if record.seconds > _OVERRUN * record.budget_seconds:
            lines.append(f"It overran --time {duration(record.budget_seconds)}, and took {duration(record.seconds)}.")
        lines += [] if record.finished else ["It has not finished. The same command resumes it."]
        if record.suspects:
            lines.append(f"{SUSPECTS} ranks the training pictures by how likely their labels are to be wrong.")
        lines += [f"Warning: {warning}." for warning in record.warnings]
        lines.append("Noise here means the validation set's sampling error. Variation between seeds is not included.")
        return "\n".join([*lines, *([record.growth.summary] if record.growth else []), *record.notes])

    def _what_the_search_added(self) -> list[str]:
        searched, lines = [model for model in self.models if model.kind == "searched"], []
        if not searched:
            return ["There was too little time to search. A larger --time goes on from here."] * self.record.finished
        for model in searched:
            if rival := self.rival(model):
                gain, ratio = self.gap(model, rival), self.cost(model) / self.cost(rival)
                verdict = "a gain" if gain.low > 0 else "a loss" if gain.high < 0 else "within noise"
                if rival.kind == "stock":  # from scratch, where a short training can leave it near chance
                    verdict += f", but that trained for only {duration(rival.seconds)}"
                lines.append(
                    f"{model.name} against {rival.name}, at {ratio:.2f}x its {self.cost_name}: {100 * gain.value:+.1f} "
                    f"points ({100 * gain.low:+.1f} to {100 * gain.high:+.1f}), {verdict}."
                )
        lines.append("The searched networks trained for longer, and were chosen on these pictures, which favours them.")
        if self.recommended.kind != "searched":
            lines.append("No searched network was a better choice than the stock one, in the time given.")
        return lines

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
            "teacher": first.teacher or record.teacher,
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
