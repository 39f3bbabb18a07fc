"""Measured scaling: grow one thing at a time, and keep the step that buys most accuracy for its cost.

After X3D (Feichtenhofer, arXiv 2004.04730). One short training is too noisy to judge a step by, so every training feeds
one Bayesian regression, in which steps of one kind share evidence. It builds no network: it is given the measurements.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nas.architecture.value import Architecture, Stage, match_stages
from nas.blocks.choices import MAX_CHANNELS, MAX_LAYERS
from nas.common.errors import require
from nas.common.progress import counted

# A gain is the fall in log error rate for each unit of log cost. At 0.25, twice the cost makes 16% fewer errors.
USUAL_GAIN = 0.25
# A gain is the sum of three parts, with these prior deviations: one shared by all axes, one by a kind, and its own.
_GAIN_DEVIATIONS = (0.25, 0.25, 0.15)
_DIMINISHING = 0.04  # the prior mean, and deviation, of the gain that is lost for each unit of growth
_WORTHWHILE_GAIN = 0.05
_TRIED_IN_A_ROUND = 3
_MOST_ROUNDS = 12
_LARGEST_UNSTRIDED = 64  # up to this resolution, the stem may stop halving the picture
_WHOLE_NETWORK = ("resolution", "stem's resolution", "number of stages", "expansion", "kernels", "depth", "width")
_LARGEST_STAGE: dict[str, Any] = {"layers": MAX_LAYERS, "channels": MAX_CHANNELS, "expansion": 6}
_LEAST_LOG_COST = 0.03  # the timer's noise; it keeps a free step from having an infinite gain


class Axis(NamedTuple):
    """One way in which a network can grow, such as the depth of stage 3."""

    kind: str  # depth, width, block, expansion, kernels, resolution, stem's resolution or number of stages
    stage: int | None = None  # from 1

    def __str__(self) -> str:
        return f"the {self.kind} of stage {self.stage}" if self.stage else f"the {self.kind}"


@dataclass(frozen=True, kw_only=True)
class GrowthStep:
    grew: str  # "nothing" for the starting point
    architecture: Architecture
    step_ms: float
    accuracy: float  # of its own short training
    gain: float  # in accuracy over the previous step, as estimated from all the trainings
    log_cost: float | None = None  # of its costs together, weighted as in the run's reward

    def as_json(self) -> dict[str, Any]:
        network = self.architecture
        facts = {name: value for name, value in vars(self).items() if name != "architecture"}
        return {**facts, "id": network.id, "resolution": network.resolution, "stages": str(network)}


def _log_cost(step: GrowthStep) -> float:
    return math.log(step.step_ms) if step.log_cost is None else step.log_cost


@dataclass(frozen=True)
class Growth:
    steps: list[GrowthStep]
    stopped_by: str  # "no gain", "time", "limits" or "steps"

    @property
    def sizes(self) -> dict[str, GrowthStep]:
        """L is the last step, and M the one nearest midway in cost. After fewer than two steps, some are equal."""
        first, *between, last = self.steps if len(self.steps) > 1 else self.steps * 2
        middle = (_log_cost(first) + _log_cost(last)) / 2
        medium = min(between, key=lambda step: abs(_log_cost(step) - middle), default=last)
        return {"S": first, "M": medium, "L": last}

    @property
    def summary(self) -> str:
        ending = {
            "no gain": "no further step bought any accuracy in a short training",
            "time": "its time was up",
            "steps": "that is the most that it takes",
            "limits": "no further step was possible within the limits",
        }
        return f"Growth stopped after {counted(len(self.steps) - 1, 'step')}, because {ending[self.stopped_by]}."


def log_accuracy(accuracy: float) -> float:
    """Minus the log of the error rate, which stays informative near 100%."""
    return -math.log(1.005 - accuracy)


def _widened(channels: int) -> int:
    return min(MAX_CHANNELS, 8 * math.ceil(channels * 1.5 / 8))


def _with_stages(network: Architecture, stages: Iterable[Stage]) -> Architecture:
    return replace(network, name="", stages=tuple(stages))


def _with_stage(network: Architecture, index: int, new: Stage) -> Architecture:
    return _with_stages(network, (new if n == index else stage for n, stage in enumerate(network.stages)))


def _raised(value: Any, wanted: Any, most: Any) -> Any:
    """A value that is already over `most` stays as it is."""
    return max(value, min(most, wanted))


def _grown_stages(
    network: Architecture, donor: Architecture | None, matches: Sequence[int | None]
) -> dict[str, list[Stage]]:
    """For each way in which a stage can grow, every stage after that step. None outgrows its match in the donor."""
    grown: dict[str, list[Stage]] = {"depth": [], "width": [], "expansion": [], "kernels": []}
    for own, match in zip(network.stages, matches, strict=True):
        most = donor.stages[match] if donor and match is not None else replace(own, **_LARGEST_STAGE)
        added_layers = 2 if donor else min(2, own.layers)
        grown["depth"].append(replace(own, layers=_raised(own.layers, own.layers + added_layers, most.layers)))
        grown["width"].append(replace(own, channels=_raised(own.channels, _widened(own.channels), most.channels)))
        grown["expansion"].append(replace(own, expansion=_raised(own.expansion, own.expansion + 2, most.expansion)))
        grown["kernels"].append(replace(own, kernel=max(own.kernel, most.kernel)))
    return grown


def _single_stage_steps(
    network: Architecture, stages: dict[str, list[Stage]], blocks: Sequence[str]
) -> dict[Axis, Architecture]:
    """`stages` is from _grown_stages(). Later stages come first, so that they win among equally promising steps."""
    grown = {}
    for index in reversed(range(len(network.stages))):
        for kind in ("depth", "width"):
            grown[Axis(kind, index + 1)] = _with_stage(network, index, stages[kind][index])
        own = network.stages[index]
        if own.block in blocks:
            other = blocks[(blocks.index(own.block) + 1) % len(blocks)]
            changed = Stage(other, own.kernel, max(2, own.expansion), own.stride, own.channels, own.layers)
            grown[Axis("block", index + 1)] = _with_stage(network, index, changed)
    return grown


def candidates(
    network: Architecture,
    max_resolution: int,
    donor: Architecture | None = None,
    all_stages: bool = False,
    blocks: Sequence[str] = (),
) -> dict[Axis, Architecture]:
    """With a donor, only steps that inherit its weights: fresh ones learn little in the time that fine-tuning takes.

    With `all_stages` the steps are large: depth and width grow in every stage at once. `blocks` are the
    kinds that a stage may change to. The order of the steps settles ties between them.
    """
    matches = match_stages(network, donor) if donor else [None] * len(network.stages)
    stages = _grown_stages(network, donor, matches)
    grown = {}
    if all_stages:
        stem = network.stem if donor else replace(network.stem, channels=_widened(network.stem.channels))
        grown[Axis("width")] = replace(_with_stages(network, stages["width"]), name="", stem=stem)
        grown[Axis("depth")] = _with_stages(network, stages["depth"])
    resolution = _raised(network.resolution, 8 * math.ceil(network.resolution * 4 / 3 / 8), max_resolution)
    grown[Axis("resolution")] = replace(network, name="", resolution=resolution)
    grown[Axis("expansion")] = _with_stages(network, stages["expansion"])
    grown[Axis("kernels")] = _with_stages(network, stages["kernels"])
    is_stuck_at_small_size = resolution == network.resolution and resolution <= _LARGEST_UNSTRIDED
    if (donor or all_stages) and is_stuck_at_small_size and not network.stem.has_pool:
        grown[Axis("stem's resolution")] = replace(network, name="", stem=replace(network.stem, stride=1))
    last_match = matches[-1]
    if donor and last_match is not None and last_match + 1 < len(donor.stages):
        next_stage = replace(donor.stages[last_match + 1], layers=1)
        grown[Axis("number of stages")] = _with_stages(network, [*network.stages, next_stage])
    if not all_stages:
        grown |= _single_stage_steps(network, stages, () if donor else blocks)
    return {axis: candidate for axis, candidate in grown.items() if candidate.id != network.id}


class _Evidence:
    """log_accuracy = a constant + each axis's gain × the log cost spent on it − diminishing returns."""

    def __init__(self, axes: list[Axis], validation_pictures: int) -> None:
        self._axes, self._pictures = axes, validation_pictures
        shared, by_kind, own = np.square(_GAIN_DEVIATIONS)
        same_kind = np.array([[a.kind == b.kind for b in axes] for a in axes])
        self._mean = np.r_[np.full(len(axes), USUAL_GAIN), _DIMINISHING, 0]
        self._covariance = np.diag(np.r_[np.zeros(len(axes)), _DIMINISHING**2, 100])
        self._covariance[:-2, :-2] = shared + by_kind * same_kind + own * np.eye(len(axes))

    def _row(self, spent: Counter[Axis]) -> np.ndarray:
        return np.r_[[spent[axis] for axis in self._axes], -(spent.total() ** 2) / 2, 1]

    def add(self, spent: Counter[Axis], accuracy: float) -> None:
        """One Kalman update. The noise is that of counting errors in the validation pictures."""
        row, noise = self._row(spent), max(accuracy, 0.5) / (self._pictures * (1.005 - accuracy))
        weights = self._covariance @ row / (row @ self._covariance @ row + noise)
        self._mean = self._mean + weights * (log_accuracy(accuracy) - row @ self._mean)
        self._covariance = self._covariance - np.outer(weights, row @ self._covariance)

    def accuracy(self, spent: Counter[Axis]) -> float:
        return 1.005 - math.exp(-self._row(spent) @ self._mean)

    def gain(self, axis: Axis, spent: Counter[Axis], deviations: float = 0) -> float:
        """The estimated gain from growing a little more along `axis`, plus `deviations` standard deviations."""
        slope = np.r_[[axis == other for other in self._axes], -spent.total(), 0]
        return float(slope @ self._mean + deviations * math.sqrt(slope @ self._covariance @ slope))


class _Measures(NamedTuple):
    """The functions that grow_by_measuring() is given."""

    step_ms: Callable[[Architecture], float | None]
    accuracy: Callable[[Architecture], float]
    has_time_for: Callable[[float], bool]
    log_cost: Callable[[GrowthStep], float]


class _Tried(NamedTuple):
    step: GrowthStep
    spent: Counter[Axis]  # the log cost spent on each axis, with this step


def _train_most_promising(
    untried: dict[Axis, Architecture], last: GrowthStep, spent: Counter[Axis], evidence: _Evidence, measures: _Measures
) -> tuple[dict[Axis, _Tried], bool]:
    """One round of trainings, each of which is added to `evidence`. Gives those steps, and whether time ran out."""
    tried: dict[Axis, _Tried] = {}
    while untried and len(tried) < _TRIED_IN_A_ROUND:
        if not measures.has_time_for(last.step_ms):
            return tried, True
        # Steps of one kind share evidence, so a round learns most from trying different kinds.
        kinds = {each.kind for each in tried}
        axis = max(untried, key=lambda each: (each.kind not in kinds, evidence.gain(each, spent, deviations=1)))
        network = untried.pop(axis)
        ms = measures.step_ms(network)
        if ms is None:
            continue
        if axis.kind == "block" and ms <= last.step_ms:  # another kind may be faster, and the family must rise in cost
            continue
        step = GrowthStep(grew=str(axis), architecture=network, step_ms=ms, accuracy=measures.accuracy(network), gain=0)
        added_cost = max(_LEAST_LOG_COST, measures.log_cost(step) - measures.log_cost(last))
        tried[axis] = _Tried(step, spent + Counter({axis: added_cost}))  # type: ignore[dict-item]
        evidence.add(tried[axis].spent, step.accuracy)
    return tried, False


def _axes_of(start: Architecture, donor: Architecture | None) -> list[Axis]:
    """Every way in which it may come to grow, also in stages that it may take from the donor."""
    stages = range(1, len(start.stages) + len(donor.stages if donor else ()) + 1)
    return [*map(Axis, _WHOLE_NETWORK), *(Axis(kind, n) for kind in ("depth", "width", "block") for n in stages)]


def grow_by_measuring(
    start: Architecture,
    step_ms: Callable[[Architecture], float | None],
    accuracy: Callable[[Architecture], float],
    has_time_for: Callable[[float], bool],
    max_resolution: int,
    validation_pictures: int,
    donor: Architecture | None = None,
    log_cost: Callable[[GrowthStep], float] = _log_cost,
    min_step_ms: float = 0,
    blocks: Sequence[str] = (),
) -> Growth:
    """Grow `start` one step at a time, until no step helps or the time, the limits or the rounds run out.

    `step_ms` gives None for a network over a limit. `has_time_for(ms)` says whether there is time to train one more
    network with that step time. A network faster than `min_step_ms` takes its best large step even if that gained
    nothing, since a short training understates what a larger network learns in a long one.
    """
    measures = _Measures(step_ms, accuracy, has_time_for, log_cost)
    evidence = _Evidence(_axes_of(start, donor), validation_pictures)
    spent = Counter[Axis]()
    first_ms = step_ms(start)
    require(first_ms is not None, f"{start.name} is already over a limit, or does not fit in memory, so it cannot grow")
    path = [GrowthStep(grew="nothing", architecture=start, step_ms=first_ms or 0, accuracy=accuracy(start), gain=0)]
    evidence.add(spent, path[0].accuracy)
    is_near_limit = False
    for _ in range(_MOST_ROUNDS):
        last = path[-1]
        if (1 - last.accuracy) * validation_pictures < 1.5:  # at most one mistake is left, so no gain could be seen
            return Growth(path, "no gain")
        is_too_small = last.step_ms < min_step_ms and not is_near_limit
        untried = candidates(last.architecture, max_resolution, donor, is_too_small, blocks)
        if is_too_small and len(untried) > 1:
            # No axis grows twice in a row: in a long training, one alone soon stops paying (arXiv 1905.11946).
            untried = {axis: network for axis, network in untried.items() if str(axis) != last.grew}
        tried, is_out_of_time = _train_most_promising(untried, last, spent, evidence, measures)
        if not tried:
            if is_out_of_time:
                return Growth(path, "time")
            if not is_too_small:
                return Growth(path, "limits")
            is_near_limit = True  # no large step is within the limits, but a small one may be
            continue
        best = max(tried, key=lambda each: evidence.gain(each, spent))
        if evidence.gain(best, spent) < _WORTHWHILE_GAIN and not is_too_small:
            return Growth(path, "no gain")
        taken = tried[best]
        path.append(replace(taken.step, gain=evidence.accuracy(taken.spent) - evidence.accuracy(spent)))
        spent = taken.spent
    return Growth(path, "steps")
