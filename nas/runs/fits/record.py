"""fit.json: the models that `nas fit` has made so far, and where it has got to."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import pstdev
from typing import Any, NamedTuple

from nas.architecture.input import RGB, InputSpec
from nas.architecture.value import Architecture
from nas.costs.built_in import LATENCY, MACS, MEMORY
from nas.costs.reward import Objective
from nas.costs.timed import Intervals
from nas.runs.conditions import Serving
from nas.runs.data_record import DataSummary
from nas.runs.fits.baseline import AgainstBaseline, Baseline, Predecessor
from nas.runs.fits.jobs import Ending, Kind, PastJob, Train
from nas.runs.folders import FolderRecord
from nas.runs.search_record import SearchRecord
from nas.scaling.growth import Growth
from nas.statistics.intervals import Interval, paired_difference
from nas.tasks import CLASSIFICATION, metric_name

DEFAULT_TEACHER = "timm:vit_small_patch14_dinov2.lvd142m"  # under Apache-2.0
PARENT_SEARCH = "parent-search"  # the folder of the search under --space
SUSPECTS = "suspect-labels.csv"
# In the teacher's folder: what it gave for the training pictures, and its features of the held-out ones.
TARGETS, FEATURES = "targets.safetensors", "held-out-features.safetensors"
TESTED = "tested.npy"  # the marks of its test pictures, which an update keeps for testing
ONNX_FILE, LITERT_FILE = "model.onnx", "model.tflite"  # in each model's folder; the second only in an int8 fit
_FEWEST_TO_VALIDATE_ON, _FEW_OF_A_CLASS = 30, 5
_CLEAR_OF_CHANCE = 2.5  # standard errors. It is over 2, since the best of several models is judged


def folder_name(model: str) -> str:
    return re.sub(r"[^\w.-]+", "-", model.removeprefix("timm:"))


class Suspect(NamedTuple):
    """A training picture whose label may be wrong."""

    path: str
    label: str
    predicted: str
    label_probability: float
    digest: int


@dataclass(frozen=True)
class LeftOut:
    """A probe's results on the validation pictures, and on each training picture as if that had been left out."""

    pictures: int
    accuracy: float
    loss: float


@dataclass(frozen=True)
class Teaching:
    """The model whose targets are stored, and how many pictures it has seen."""

    name: str
    pictures: int
    unlabelled: int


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
    is_teacher: bool = False  # a foundation model, which is far slower than the others
    step_ms: float
    latency_ms: float | None = None  # of one picture, on this machine
    costs: dict[str, float] = field(default_factory=dict)  # as the limits see them: with a profile, on its machine
    intervals: Intervals = field(default_factory=dict)  # of `step_ms` and `latency_ms`
    predicted: list[str] = field(default_factory=list)  # those of the two that were not measured
    seconds: float  # of training
    macs: int
    ignored: list[str] = field(default_factory=list)  # classes that it never predicts on the validation split
    resampled: list[float] = field(repr=False)  # its accuracy on bootstrap samples of the validation pictures
    left_out: LeftOut | None = None
    against_baseline: AgainstBaseline | None = None

    def gap_to(self, other: "FittedModel") -> Interval:
        """Its accuracy minus the other's, with a 95% interval."""
        return paired_difference(self.accuracy - other.accuracy, self.resampled, other.resampled)


@dataclass(frozen=True, kw_only=True)
class FitRecord(FolderRecord):
    KIND, VERSION, COMMAND = "fit", 3, "fit"

    budget_seconds: float
    donor: str | None  # the first of `donors`
    donors: list[str] = field(default_factory=list)
    references: list[str]
    wanted_teacher: str | None = None  # a timm name, or None for no teacher
    unlabelled: str | None = None
    baseline: Baseline | None = None  # with --init too, as well as with the user's own model
    fine_tuned_file: str | None = None  # a --donor that may have trained on any picture that the user has not held out
    speedup: float | None = None  # over the baseline. It sets the objective's limit on latency
    predecessors: list[Predecessor] = field(default_factory=list, repr=False)  # with --init, in the order of need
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
    jobs: list[PastJob] = field(default_factory=list, repr=False)
    running: Train | None = None  # a resumed fit goes on with it
    teaching: Teaching | None = None
    searched_parent: Architecture | None = None  # the winner of the search under --space
    trials: int = 0  # the runs of pruning that Optuna proposed
    ending: Ending | None = None
    models: list[FittedModel] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list, repr=False)  # the first of those in the CSV file
    finished: bool = False
    # Only versions 1 and 2 wrote these: the folder of their search, the model that it cut, and the cuts that it chose.
    search: str = "search"
    parent: str | None = None
    sizes: dict[str, Architecture] = field(default_factory=dict)
    # Only version 1 wrote these: how its sizes grew, their one teacher, and each model's resolution, rate and epochs.
    growth: Growth | None = None
    teacher: str | None = None
    plans: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return metric_name(self.task, self.balanced)

    @property
    def is_int8(self) -> bool:
        return bool(self.serving and self.serving.int8)

    @property
    def is_update(self) -> bool:
        return bool(self.predecessors)

    @property
    def own_model(self) -> FittedModel | None:
        """The user's, if it was given as --donor, once it has been scored."""
        return next((model for model in self.models if model.kind == "baseline"), None)

    @property
    def students(self) -> list[FittedModel]:
        """All the models but a foundation model."""
        return [model for model in self.models if not model.is_teacher]

    def find(self, name: str | None) -> FittedModel | None:
        return next((model for model in self.models if model.name == name), None)

    @property
    def has_few_pictures(self) -> bool:
        """Whether the validation split is too small to choose by."""
        if self.data is None:
            return False
        is_few_shot = self.task == CLASSIFICATION and self.data.splits["train"] <= _FEW_OF_A_CLASS * len(
            self.data.classes
        )
        return is_few_shot or self.validation_pictures < _FEWEST_TO_VALIDATE_ON

    def best_of(self, models: Iterable[FittedModel]) -> FittedModel:
        """The most accurate or, with few pictures, the probe with the least left-out loss, unless it is outdone."""
        candidates = list(models)
        losses = {model.name: model.left_out.loss for model in candidates if model.left_out}
        if self.has_few_pictures and losses:
            probe = min(candidates, key=lambda model: losses.get(model.name, math.inf))
            trained = (model for model in candidates if model.name not in losses)
            candidates = [model for model in trained if model.gap_to(probe).low > 0] or [probe]
        return max(candidates, key=lambda model: (model.accuracy, -model.macs))

    @property
    def chance(self) -> float:
        """The score of a model that ignores the picture."""
        assert self.data is not None
        return 1 / len(self.data.classes) if self.balanced else self.data.majority_accuracy

    def beats_chance(self, model: FittedModel) -> bool:
        chance = self.chance
        if self.task != CLASSIFICATION:
            return model.accuracy - _CLEAR_OF_CHANCE * pstdev(model.resampled) > chance
        pictures = model.left_out.pictures if model.left_out else self.validation_pictures
        accuracy = model.left_out.accuracy if model.left_out else model.accuracy
        margin = _CLEAR_OF_CHANCE * math.sqrt(chance * (1 - chance) / pictures)
        # A handful of pictures can prove nothing, so being halfway to perfect has to do.
        return accuracy > chance + min(margin, (1 - chance) / 2)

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
        if "donors" not in body:
            record = _from_version_1(record, path.parent)
        if "jobs" not in body:  # it goes on under today's plan, with today's teacher
            record = replace(record, wanted_teacher=DEFAULT_TEACHER if record.donor else None)
        return record


def _from_version_1(record: FitRecord, folder: Path) -> FitRecord:
    def migrated(model: FittedModel) -> FittedModel:
        is_here = model.latency_ms and not (record.serving and record.serving.profile_id)
        costs = {MACS: model.macs, MEMORY: 4e-6 * model.params} | ({LATENCY: model.latency_ms} if is_here else {})
        donor = {"searched": record.donor, "finetuned": model.name}.get(model.kind)
        return replace(model, costs=costs, donor=donor)  # type: ignore[arg-type]

    plan = SearchRecord.load(folder / "search").plan if SearchRecord.is_in(folder / "search") else None
    return replace(
        record,
        donors=[record.donor] if record.donor else [],
        data=plan.data if plan else None,
        balanced=bool(plan and plan.proxy.balanced),
        models=list(map(migrated, record.models)),
    )
