"""What the planner knows of the pictures and the machine, and the costs and times that it works out from that."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nas.architecture.input import InputSpec
from nas.architecture.specs import ModelSpec, Spec, TimmModel, with_input
from nas.architecture.value import Architecture
from nas.costs.built_in import STEP
from nas.costs.counts import work_of_network
from nas.costs.formulas import FORWARD_SHARE, rough_cost
from nas.fitting.plan import constants as c


@dataclass(frozen=True)
class TeacherSpeed:
    network: TimmModel  # at the size at which it was timed
    patch: int | None  # its sides are multiples of this. None if it takes only its own size
    seconds: float  # for one picture


@dataclass(frozen=True)
class EarlierTeacher:
    """That of the fit which is being updated. Its features of the unchanged pictures are kept."""

    network: ModelSpec
    new_pictures: int  # in the training split
    new_held_out: int


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """Reading it never measures anything."""

    pictures: int  # in the training split
    unlabelled: int
    held_out: int  # that each model is scored on
    classes: int
    batch_size: int
    picture_size: int  # their own short side
    input_at: Callable[[int], InputSpec]
    resolutions: list[int]  # that the fit may use, ascending
    on_gpu: bool
    is_int8: bool = False
    front_cost: str  # what the models are ranked along
    reference_step_ms: float
    known: Mapping[str, Callable[[Architecture], float]]  # the costs that are counted, or predicted by a profile
    measured: Mapping[str, Mapping[ModelSpec, float]]  # the others, by name and network
    networks: Mapping[str, ModelSpec] = field(default_factory=dict)  # of the fit's models, and of those that are loaded
    teacher: TeacherSpeed | None = None
    earlier_teacher: EarlierTeacher | None = None
    trials: int | None = None  # these four are the user's options
    seed: int = 0
    has_space: bool = False
    fixed_resolution: int | None = None

    def at(self, network: Spec, resolution: int) -> Spec:
        return with_input(network, self.input_at(resolution))

    def architecture(self, name: str) -> Architecture:
        network = self.networks[name]
        assert isinstance(network, Architecture)
        return network

    def cost(self, name: str, network: Architecture) -> float:
        """A network that has not been measured is scaled from the most similar one that has."""
        if name in self.known:
            return self.known[name](network)
        if network in (measured := self.measured[name]):
            return measured[network]
        own = self._rough(name, network)
        ratios = {
            other: own / self._rough(name, other)
            for other, value in measured.items()
            if isinstance(other, Architecture) and math.isfinite(value)
        }
        # The formula errs alike for networks of the same blocks.
        alike = [other for other in ratios if _blocks_of(other) == _blocks_of(network)]
        nearest = min(alike or ratios, key=lambda other: abs(math.log(ratios[other])))
        return measured[nearest] * ratios[nearest]

    def _rough(self, name: str, network: Architecture) -> float:
        return rough_cost(name, work_of_network(network, self.classes))

    def step_seconds(self, network: ModelSpec) -> float:
        """Another kind of network must have been measured at some size."""
        if isinstance(network, Architecture):
            return self.cost(STEP, network) / 1000
        timed = [other for other in self.measured[STEP] if other.name == network.name]
        nearest = min(timed, key=lambda other: abs(other.resolution - network.resolution))
        return self.measured[STEP][nearest] / 1000 * network.input.values / nearest.input.values

    def forward_seconds(self, network: ModelSpec, pictures: float) -> float:
        return FORWARD_SHARE * self.step_seconds(network) * pictures / self.batch_size

    @property
    def steps_in_epoch(self) -> float:
        return max(1.0, self.pictures / self.batch_size)

    @property
    def fixed_seconds(self) -> float:
        seconds = max(c.FIXED_SECONDS, c.FIXED_STEPS * self.reference_step_ms / 1000)
        return c.INT8_FIXED * seconds if self.is_int8 else seconds

    def seconds_before_training(self, network: ModelSpec) -> float:
        """To time its step, to fit its classifier, and to score it."""
        scored = min(self.pictures, c.PROBED_FOR_TRAINING) + self.held_out / 2
        return self.fixed_seconds + self.forward_seconds(network, scored) + c.TIMING_STEPS * self.step_seconds(network)

    def seconds_after_training(self, network: ModelSpec) -> float:
        """To measure batch norm and novelty, and to test, export and time it."""
        scored = min(self.pictures, c.PRECISE_BN_BATCHES * self.batch_size) + min(self.pictures, c.NOVELTY_PICTURES)
        scored += 3 * self.held_out // 2  # the validation pictures twice
        return self.fixed_seconds + self.forward_seconds(network, scored) + c.TIMING_STEPS * self.step_seconds(network)

    def steps_within(self, seconds: float, network: ModelSpec, kept: float = 1.0) -> float:
        """The training steps of a job of this length, if pruning keeps this share of the network's cost."""
        speed_up = 1 / (c.STEP_SHARE_BEFORE_CUTS + (1 - c.STEP_SHARE_BEFORE_CUTS) * min(1.0, kept))
        seconds -= self.seconds_before_training(network) + self.seconds_after_training(network) / speed_up
        scoring = self.forward_seconds(network, self.held_out / 2) / self.steps_in_epoch
        return speed_up * seconds / (self.step_seconds(network) + scoring)


def _blocks_of(network: Architecture) -> set[tuple[str, str | None]]:
    return {(stage.block, stage.activation) for stage in network.stages}
