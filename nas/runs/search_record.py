"""run.json: everything that a search decided and found. It can be read at any moment, without a lock."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from nas.architecture.value import Architecture
from nas.costs.reward import Cost, Objective
from nas.costs.timed import Intervals
from nas.runs.conditions import Conditions, Serving, Workload
from nas.runs.data_record import DataSummary
from nas.runs.folders import FolderRecord
from nas.space.parse import parse_space
from nas.space.space import SearchSpace

State = Literal["running", "complete", "pruned", "rejected", "failed"]
_MOST_TEST_PICTURES = 25_000
COUNTED = ("complete", "pruned")


@dataclass(frozen=True, kw_only=True)
class Proxy:
    """Settings of the short training run that estimates a network's accuracy."""

    steps: int  # with a donor they follow the linear probe, and there may be none
    resolution: int
    batch_size: int
    subset: int | None = None
    early_stopping: bool = True
    balanced: bool = False
    flip: bool = True
    shift: bool = True  # whether a proxy that is long enough to gain from shifts gets them
    fit: str = "crop"
    aspect: tuple[int, int] = (1, 1)  # height to width
    follows_network: bool = False  # a network of a lower resolution than the proxy's is tried at its own

    def test_pictures(self, available: int) -> int:
        """How many of the test split the finalists are scored on."""
        return min(available, self.subset, _MOST_TEST_PICTURES) if self.subset else available


@dataclass(frozen=True)
class Front:
    """Only in stored fits of release 0.3, whose search sought a Pareto front: the best under each of several limits."""

    cost: str
    ceilings: list[float]  # those limits, as shares of the baseline's cost


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Fixed when a run begins and kept when it resumes, so that its trials can be compared."""

    space: dict[str, Any]
    data: DataSummary
    objective: Objective
    target: Workload
    proxy: Proxy
    seed: int
    sampler: str
    finalists: int
    finalist_seeds: int
    finalist_steps: int
    trained_on: Conditions
    timed_on: Conditions
    profile_id: str | None  # set when step times are predicted
    reference_ms: float  # the baseline's proxy step, which corrects timings for drift
    baseline: Cost
    pruner: str | None = None  # the name of the user's pruner; a resume must pass it again, as for `evaluator`
    evaluator: str | None = None
    donor: str | None = None  # the pretrained model that every network starts from
    # An earlier run's picks and accuracies.
    warm_start: list[tuple[dict[str, Any], float]] = field(default_factory=list)
    serving: Serving | None = None  # set when latency is measured or predicted
    front: Front | None = None

    @cached_property
    def search_space(self) -> SearchSpace:
        return parse_space(self.space)

    @cached_property
    def baseline_architecture(self) -> Architecture:
        return self.search_space.architecture(self.search_space.baseline_picks)


@dataclass(frozen=True)
class CurvePoint:
    """A point on a trial's learning curve."""

    step: int
    loss: float  # mean training loss just before it
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One training of one architecture: a proxy, or with a `repeat` number, a finalist's longer run."""

    number: int
    id: str
    state: State
    picks: dict[str, Any]
    params: int
    macs: int
    repeat: int | None = None
    step_ms: float | None = None
    custom_costs: dict[str, float] = field(default_factory=dict)
    intervals: Intervals = field(default_factory=dict)
    accuracy: float | None = None  # on the validation split, where training ended
    inherited: float | None = None  # the share of its parameters that came from the donor
    test_accuracy: float | None = None  # finalists only; reported, never used to choose
    curve: list[CurvePoint] = field(default_factory=list)
    seconds: float = 0.0
    training_seconds: float = 0.0  # the part of `seconds` that grows with the steps
    # The worker's seconds per activity since its last result, over the number of workers, so they sum to wall time.
    activity_seconds: dict[str, float] | None = None
    reason: str | None = None
    lost: Literal["interrupted", "died"] | None = None  # its worker was interrupted or died, so it is retried
    worker: str = ""

    @property
    def cost(self) -> Cost:
        assert self.step_ms is not None
        return Cost(self.step_ms, self.params, self.custom_costs)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Totals over every start of a run."""

    trials: int | None = None
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class SearchRecord(FolderRecord):
    KIND, VERSION, COMMAND = "run", 4, "search"  # each version only adds keys, which have defaults

    plan: Plan
    budget: Budget
    command: str = ""
    study: str | None = None  # its name, if it lives in a database
    seconds: float = 0.0
    finished: bool = False
    stopped_by: str | None = None
    trials: list[Trial] = field(default_factory=list, repr=False)
    finalist_ids: list[str] = field(default_factory=list)
    retrainings: list[Trial] = field(default_factory=list, repr=False)
