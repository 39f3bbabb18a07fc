"""Looking at architectures, runs and fits. None needs torch or Optuna."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nas.api.resolving import Arch, at_resolution, classes_for, resolve
from nas.api.settings import serving_options
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.common.display import Tabular
from nas.common.errors import require
from nas.common.files import PathLike, to_plain
from nas.costs.built_in import COUNTED_COSTS, LATENCY, MACS, MEMORY, SERVING_COSTS
from nas.costs.counts import count
from nas.costs.reward import Objective
from nas.runs.fits.record import FitRecord, FittedModel
from nas.runs.fits.result import FitResult
from nas.runs.model_record import ModelRecord
from nas.runs.result import SearchResult
from nas.runs.verdict import judge as judge
from nas.search.config import SearchOptions
from nas.timing.serving import rescored


@dataclass(frozen=True, repr=False)
class Description(Tabular):
    spec: ModelSpec
    classes: int
    params: int
    macs: int

    def as_json(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"id": self.spec.id} if isinstance(self.spec, Architecture) else {"stages": []}
        return {**to_plain(self.spec), **identity, "classes": self.classes, "params": self.params, "macs": self.macs}

    def _headline(self) -> str:
        return f"{self.spec.name}, {self.params:,} parameters, {self.macs:,} MACs at {self.spec.resolution} px"

    def _rows(self) -> list[dict[str, Any]]:
        return self.as_json()["stages"]


def describe(arch: Arch, *, classes: int | None = None, resolution: int | str | None = None) -> Description:
    spec, classes = at_resolution(resolve(arch), resolution), classes_for(arch, classes)
    if isinstance(spec, Architecture):
        return Description(spec, classes, *count(spec, classes))
    from nas.timing.traced_counts import count_spec

    return Description(spec, classes, *count_spec(spec, classes))


def show(
    run: PathLike,
    *,
    w: float | None = None,
    v: float | None = None,
    max_params: float | str | None = None,
    min_accuracy: float | str | None = None,
    profile: PathLike | None = None,
    **keywords: Any,
) -> SearchResult | FitResult:
    """Open a run or a fit, finished or not. The other arguments choose again, but only in memory.

    The keywords are the fields of ServingOptions. `profile` is what a fit's kit measured.
    """
    folder = Path(run).expanduser()
    given = SearchOptions.merged(
        serving_options(keywords), {"w": w, "v": v, "max_params": max_params, "min_accuracy": min_accuracy}
    )
    if not FitRecord.is_in(folder):
        require(profile is None, "--profile is for a fit. A search takes its own when it begins")
        return rescored(SearchResult.open(folder), given)
    require(w is v is given.latency_weight is None, "a fit's models are chosen by limits, and not by exponents")
    is_elsewhere = given.runtime or given.provider or given.threads
    require(not is_elsewhere, "to time a fit's models in another way, make a --kit and pass its result as --profile")
    result = FitResult.open(folder)
    objective = given.applied_to(result.record.objective)
    return _chosen_again(result, objective, profile) if profile or objective != result.record.objective else result


def _chosen_again(result: FitResult, objective: Objective, profile: PathLike | None) -> FitResult:
    record, latencies, intervals = result.record, None, {}
    if profile:
        from nas.timing.latency.kit import FitLatencies  # slow to import

        timed = FitLatencies.load(profile)
        latencies, record = (
            dict(zip(timed.models, timed.ms, strict=True)),
            replace(record, serving=replace(timed.serving, int8=record.is_int8)),
        )
        intervals = dict(zip(timed.models, timed.intervals, strict=False))  # version 1 has none
        untimed = [model.name for model in record.students if (model.name, model.macs) not in latencies]
        require(not untimed, f"{profile} has no time for {', '.join(untimed)}. Make a new --kit from this fit")

    def with_costs(model: FittedModel) -> FittedModel:
        costs, own = {MACS: model.macs, **model.costs}, ModelRecord.load(result.folder / model.folder)
        if isinstance(own.spec, Architecture):
            counted = (name for name in SERVING_COSTS if name != LATENCY and name in (MEMORY, *objective.limits))
            costs |= {name: COUNTED_COSTS[name](own.spec, len(own.classes)) for name in counted}
        if latencies and model.is_teacher:  # a kit leaves it out
            costs.pop(LATENCY, None)
        elif latencies:
            key = model.name, model.macs
            own_intervals = {name: ends for name, ends in model.intervals.items() if name != LATENCY}
            own_intervals |= {LATENCY: intervals[key]} if intervals else {}
            model = replace(model, latency_ms=latencies[key], intervals=own_intervals)
            costs[LATENCY] = latencies[key]
        return replace(model, costs=costs)

    return FitResult(result.folder, replace(record, models=list(map(with_costs, record.models))), objective)
