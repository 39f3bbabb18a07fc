"""model.json: what a model folder records."""

from dataclasses import dataclass, field
from typing import Any

from nas.architecture.input import InputSpec
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.common.display import Tabular
from nas.costs.timed import Intervals
from nas.runs.conditions import Conditions
from nas.runs.data_record import DataSummary
from nas.runs.folders import FolderRecord
from nas.runs.recipe import Recipe
from nas.statistics.intervals import score_text
from nas.tasks import CLASSIFICATION, TASKS

ARCHITECTURE = "architecture.json"
PARENT = "parent.json"  # the architecture before channel pruning
WEIGHTS = "weights.safetensors"
INTEGERS = "int8.safetensors"  # the weights and ranges of the integer file that a fit scored
NOVELTY = "novelty.safetensors"  # the measure of how unlike the training pictures a picture is
CHECKPOINT = "checkpoint.safetensors"
# Digests of pictures and their groups, with those of any model that it started or learned from.
SEEN = "seen.npy"  # trained or validated on
TRAINED = "trained.npy"


@dataclass(frozen=True, kw_only=True)
class Phase:
    """A stage of progressive learning. Epochs count from 1."""

    first_epoch: int
    last_epoch: int
    size: int
    randaugment: float
    mixup: float
    cutmix: float
    dropout: float


@dataclass(frozen=True, kw_only=True)
class Epoch:
    epoch: int
    size: int
    learning_rate: float
    loss: float
    validation_accuracy: float  # at the phase's size, and in the last phase at the model's
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    resolution: int
    fit: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Answered:
    """What `predict --min-confidence` would do at this threshold."""

    threshold: float
    share: float  # of the pictures
    accuracy: float  # on those


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Tabular):
    split: str
    pictures: int
    independent: int | None = None  # of those pictures, counting each group and each set of relatives once
    accuracy: float  # the task's score A
    top5: float | None  # for classification only, as are the next and `confusion`
    balanced_accuracy: float | None
    per_class: dict[str, float]  # of the classes that have pictures
    confusion: list[tuple[int, int, int]]  # true class, predicted class and count, where that is not 0
    classes: list[str] = field(default_factory=list)  # which `confusion` counts from 0; empty in a model's record
    task: str = CLASSIFICATION
    metrics: dict[str, float] = field(default_factory=dict)
    answered: list[Answered] = field(default_factory=list)
    input: InputSpec | None = None
    ignored: list[str] = field(default_factory=list)  # classes that were never predicted
    unknown: float | None = None  # the share of the pictures that are unlike the training ones, if it can tell

    def text(self, score: float) -> str:
        return score_text(score, self.independent or self.pictures)

    def _headline(self) -> str:
        return f"{self.text(self.accuracy)} {TASKS[self.task].metric} on {self.pictures:,} {self.split} pictures"

    def _rows(self) -> list[dict[str, Any]]:
        return [{"class": name, "accuracy": accuracy} for name, accuracy in self.per_class.items()]


@dataclass(frozen=True, kw_only=True)
class Inheritance:
    donor: str
    licence: str | None  # of the donor's weights, as timm states it
    share: float  # of the parameters, that came from the donor


@dataclass(frozen=True, kw_only=True)
class Pruning:
    parent: Architecture
    limits: dict[str, float]  # by the cost's name
    costs: dict[str, float] = field(default_factory=dict)  # of the pruned network, as they were last measured
    intervals: Intervals = field(default_factory=dict)  # of those that were timed


@dataclass(frozen=True, kw_only=True)
class ModelRecord(FolderRecord):
    # Each version only adds keys, which have defaults. Version 1 reads as 8-bit RGB.
    KIND, VERSION, COMMAND = "model", 4, "train"
    spec: ModelSpec
    classes: list[str]
    preprocessing: Preprocessing
    params: int
    recipe: Recipe
    seed: int
    init: str | None
    teacher: str | None
    data: DataSummary
    conditions: Conditions
    phases: list[Phase]
    inheritance: Inheritance | None = None
    pruning: Pruning | None = None
    unlabelled: str | None = None
    command: str = ""
    processes: int = 1  # under torchrun; each takes the recipe's batch
    history: list[Epoch] = field(default_factory=list)
    probe_accuracy: float | None = None  # on the validation split, of a pretrained network before its first step
    probe_seconds: float = 0.0
    temperature: float = 1.0  # the logits of the stored weights are divided by this
    finished: bool = False
    test: Evaluation | None = None

    @property
    def first_spec(self) -> ModelSpec:
        """The network that its training began with."""
        return self.pruning.parent if self.pruning else self.spec

    @property
    def seconds(self) -> float:
        """Training and validating, without decoding and saving. A model that is only a probe has that one's."""
        return sum(epoch.seconds for epoch in self.history) or self.probe_seconds

    @property
    def kept_probe(self) -> bool:
        """Whether its weights are those that it started from, since training did not improve on them."""
        if self.pruning and self.pruning.parent != self.spec:  # the probe's network is over the limits
            return False
        last = self.history[-1].validation_accuracy if self.history else -1.0
        return self.finished and self.probe_accuracy is not None and self.probe_accuracy > last

    @property
    def validation_accuracy(self) -> float:
        """Of the weights in its folder."""
        return (
            self.history[-1].validation_accuracy if self.history and not self.kept_probe else self.probe_accuracy or 0.0
        )

    @property
    def validation_text(self) -> str:
        return score_text(self.validation_accuracy, self.data.independent_in("validation"))

    @property
    def test_text(self) -> str | None:
        return None if self.test is None else self.test.text(self.test_accuracy or 0.0)

    @property
    def test_accuracy(self) -> float | None:
        if self.test is None:
            return None
        return self.test.balanced_accuracy if self.recipe.balanced else self.test.accuracy
