"""fit.json: the models that `nas fit` has made so far, and where it has got to."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nas.architecture.input import RGB, InputSpec
from nas.architecture.value import Architecture
from nas.costs.built_in import LATENCY, MACS, MEMORY
from nas.costs.reward import Objective
from nas.costs.timed import Intervals
from nas.runs.conditions import Serving
from nas.runs.data_record import DataSummary
from nas.runs.folders import FolderRecord
from nas.runs.search_record import SearchRecord
from nas.scaling.growth import Growth
from nas.tasks import CLASSIFICATION, TASKS

SUSPECTS = "suspect-labels.csv"
ONNX_FILE = "model.onnx"  # in each model's folder
Kind = Literal["searched", "probe", "finetuned", "stock"]  # the last is a stock network trained from scratch


class Suspect(NamedTuple):
    """A training picture whose label may be wrong."""

    path: str
    label: str
    predicted: str
    label_probability: float
    digest: int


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
    donor: str | None = None
    licence: str | None = None  # of the donor's weights
    teacher: str | None = None  # the name of the model that it was distilled from
    step_ms: float
    latency_ms: float | None = None  # of one picture, on this machine
    costs: dict[str, float] = field(default_factory=dict)  # as the limits see them: with a profile, on its machine
    intervals: Intervals = field(default_factory=dict)  # of `step_ms` and `latency_ms`
    seconds: float  # of training
    macs: int
    ignored: list[str] = field(default_factory=list)  # classes that it never predicts on the validation split
    resampled: list[float] = field(repr=False)  # its accuracy on bootstrap samples of the validation pictures


@dataclass(frozen=True, kw_only=True)
class FitRecord(FolderRecord):
    KIND, VERSION, COMMAND = "fit", 3, "fit"

    budget_seconds: float
    donor: str | None  # the first of `donors`
    donors: list[str] = field(default_factory=list)
    references: list[str]
    unlabelled: str | None = None
    command: str = ""
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    objective: Objective = field(default_factory=Objective)
    serving: Serving | None = None
    reference_ms: float | None = None  # every latency is timed as a ratio to this
    reference_step_ms: float | None = None  # and every step time to this
    timing_seconds: float = 0.0  # the part of `seconds` that went on timing networks
    data: DataSummary | None = None
    task: str = CLASSIFICATION
    balanced: bool = False  # whether the classes count equally
    input: InputSpec = RGB  # of the pictures, at their own size
    warnings: list[str] = field(default_factory=list)  # about leaks in the data
    validation_pictures: int = 0
    most_held_out: int = 10**9  # of the validation split, and of the test split, that a model is scored on
    seconds: float = 0.0
    round: int = 1  # each larger --time for a finished fit adds one
    steps_done: int = 0  # in this round
    searches: bool = True  # whether this round has time to search
    parent: str | None = None  # the name of the model that the search cuts
    search: str = "search"  # its folder
    trials: int = 0
    sizes: dict[str, Architecture] = field(default_factory=dict)  # the cuts that were chosen, by name
    models: list[FittedModel] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list, repr=False)  # the first of those in the CSV file
    finished: bool = False
    # Only version 1 wrote these: how its sizes grew, their one teacher, and each model's resolution, rate and epochs.
    growth: Growth | None = None
    teacher: str | None = None
    plans: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return "balanced " * self.balanced + TASKS[self.task].metric

    def is_within_limits(self, model: FittedModel, objective: Objective | None = None) -> bool:
        """It must be known to be. A network that was grown was held to the fit's own limits as it grew."""
        if objective is None and model.kind == "searched" and self.growth and model.name in self.growth.sizes:
            return True
        objective = objective or self.objective
        costs = {name: model.costs.get(name, math.inf) for name in objective.custom_names}
        return not objective.broken_limit(model.params, model.step_ms, costs)

    @classmethod
    def _from_body(cls, body: dict[str, Any], path: Path) -> "FitRecord":
        record = super()._from_body(body, path)
        return record if "donors" in body else _from_version_1(record, path.parent)


def _from_version_1(record: FitRecord, folder: Path) -> FitRecord:
    """Its search was of another space. So one that goes on searches anew, in a round of its own."""

    def migrated(model: FittedModel) -> FittedModel:
        is_here = model.latency_ms and not (record.serving and record.serving.profile_id)
        costs = {MACS: model.macs, MEMORY: 4e-6 * model.params} | ({LATENCY: model.latency_ms} if is_here else {})
        donor = {"searched": record.donor, "finetuned": model.name}.get(model.kind)
        return replace(model, costs=costs, donor=donor)  # type: ignore[arg-type]

    has_sizes = any(model.kind == "searched" for model in record.models)
    plan = SearchRecord.load(folder / "search").plan if SearchRecord.is_in(folder / "search") else None
    return replace(
        record,
        donors=[record.donor] if record.donor else [],
        data=plan.data if plan else None,
        balanced=bool(plan and plan.proxy.balanced),
        models=list(map(migrated, record.models)),
        round=2 if has_sizes and not record.finished else 1,
        search="search-2",
    )
