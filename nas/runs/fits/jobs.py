"""The jobs that a fit's planner gives to its runner, and what the fit's record keeps of them."""

from dataclasses import dataclass, field
from typing import Literal

from nas.architecture.specs import ModelSpec

# The parts of the plan.
Step = Literal[
    "baseline", "scout", "teach", "update", "reference", "search", "race", "parent", "size", "stock", "finish", "trial"
]
# `searched` was shaped by pruning or by a search. `stock` was trained from scratch as it stood.
# `baseline` is the user's own model.
Kind = Literal["searched", "probe", "finetuned", "stock", "baseline"]
Ending = Literal["time", "trials", "no gain"]


@dataclass(frozen=True, kw_only=True)
class Job:
    step: Step
    name: str  # of the model that it makes, or of the one that it loads


@dataclass(frozen=True, kw_only=True)
class Load(Job):
    """Read a pretrained model, so that the planner knows its network. A teacher is timed too."""


@dataclass(frozen=True, kw_only=True)
class Measure(Job):
    """Time a network that is unlike any that has been timed."""

    network: ModelSpec


@dataclass(frozen=True, kw_only=True)
class Probe(Job):
    """Fit a linear classifier to a frozen donor. The baseline keeps its own."""

    donor: str
    network: ModelSpec
    pictures: int


@dataclass(frozen=True, kw_only=True)
class Teach(Job):
    """Store a model's features and outputs for some pictures. With a `network`, its probe is made first."""

    network: ModelSpec | None = None
    pictures: int
    unlabelled: int


@dataclass(frozen=True, kw_only=True)
class Search(Job):
    """Run an ordinary search of the user's space, whose winner becomes the parent."""

    seconds: float


@dataclass(frozen=True)
class Choice:
    """What a run of channel pruning aims at, in the terms that Optuna searches."""

    parent: str
    resolution: int
    share: float  # of the parent's cost at that resolution


@dataclass(frozen=True, kw_only=True)
class Train(Job):
    """With limits, channels are pruned as it trains."""

    kind: Kind
    network: ModelSpec
    start: str | None  # a model of this fit or of the earlier one, a pretrained model, or None for fresh weights
    teacher: str | None
    seconds: float
    most_epochs: int
    limits: dict[str, float] = field(default_factory=dict)
    choice: Choice | None = None


@dataclass(frozen=True)
class Done:
    ending: Ending


@dataclass(frozen=True, kw_only=True)
class PastJob:
    kind: str  # the job's class
    step: Step
    name: str
    round: int
    seconds: float
    failed: bool = False
    choice: Choice | None = None
