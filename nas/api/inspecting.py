"""Looking at architectures and runs. Neither needs torch or Optuna."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nas.api.resolving import Arch, at_resolution, classes_for, resolve
from nas.api.settings import serving_options
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.common.display import Tabular
from nas.common.files import PathLike, to_plain
from nas.common.units import number
from nas.costs.counts import count
from nas.runs.result import SearchResult
from nas.runs.search_record import load_record
from nas.runs.verdict import judge as judge
from nas.timing.serving import with_serving_costs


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


def show(run: PathLike, *, w: float | None = None, v: float | None = None, **keywords: Any) -> SearchResult:
    """Load a run, finished or not. `w`, `v` and the fields of ServingOptions re-score it, but only in memory."""
    folder, serving = Path(run).expanduser(), serving_options(keywords)
    record = load_record(folder)
    own = record.plan.objective
    objective = serving.applied_to(
        replace(own, w=own.w if w is None else number(w), v=own.v if v is None else number(v))
    )
    return SearchResult(folder, with_serving_costs(record, folder, objective, serving), objective)
