"""What a fit's networks cost. Each is measured once, so the figure that admitted a network is the one that is shown."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.costs.built_in import BUILT_IN_COSTS, COUNTED_COSTS, FLASH, LATENCY, MACS, PARAMS, RAM, STEP
from nas.costs.reward import Objective
from nas.costs.timed import Timed, intervals_of, scaled
from nas.graphs.footprint import flash_kb, long_names_kb
from nas.pruning.limits import Limit, Limits
from nas.runs.conditions import Workload
from nas.runs.fits.record import FittedModel
from nas.timing.custom import cost_functions, measure_costs
from nas.timing.latency.profile import LatencyProfile
from nas.timing.network_timer import NetworkTimer


class Measurements:
    """`known` and `measured` can be read freely. Only the methods measure."""

    def __init__(
        self,
        timer: NetworkTimer,
        workload: Workload,
        objective: Objective,
        target: LatencyProfile | None,
        classes: Sequence[str],
    ) -> None:
        self.timer, self.workload = timer, workload
        self.front_cost = LATENCY if target or timer.serving else MACS
        self.is_int8 = bool(timer.serving and timer.serving.int8)
        self._names = sorted({*objective.custom_names, self.front_cost, *((RAM, FLASH) if self.is_int8 else ())})
        self._own = cost_functions(name for name in self._names if name not in BUILT_IN_COSTS)
        self.known: dict[str, Callable[[Architecture], float]] = {
            name: partial(counted, classes=workload.classes) for name, counted in COUNTED_COSTS.items()
        }
        self.known[FLASH] = lambda network: flash_kb(network, len(classes)) + long_names_kb(classes)
        if target:
            self.known[LATENCY] = partial(target.latency_ms, classes=workload.classes)
        self.measured: dict[str, dict[ModelSpec, float]] = {name: {} for name in (STEP, LATENCY, *self._own)}

    def remember(self, network: ModelSpec, model: FittedModel) -> None:
        """A resumed fit keeps its times, or a probe and its own fine-tune would seem to differ in speed."""
        times = {STEP: model.step_ms, LATENCY: model.latency_ms if self.timer.reference_ms else None}
        for name, value in (model.costs | times).items():
            if value and name in self.measured and name not in model.predicted:
                ends = model.intervals.get(name)
                self.measured[name].setdefault(network, Timed(value, *ends) if ends else value)

    def correct_times(self) -> dict[str, float]:
        """As NetworkTimer.correct_times(), for everything that has been measured."""
        factors = self.timer.correct_times()
        for name, factor in factors.items():
            self.measured[name] = {network: scaled(ms, factor) for network, ms in self.measured[name].items()}
        return factors

    def with_latest_times(self, model: FittedModel, network: ModelSpec, factors: dict[str, float]) -> FittedModel:
        """On the scale that correct_times() gave. A step time that was predicted gives way to a measured one."""
        step, latency = factors.get(STEP, 1.0), factors.get(LATENCY, 1.0)
        intervals = {
            name: (factors.get(name, 1) * low, factors.get(name, 1) * high)
            for name, (low, high) in model.intervals.items()
        }
        costs = dict(model.costs)
        if LATENCY in costs and LATENCY not in self.known:  # it was timed here
            costs[LATENCY] *= latency
        latency_ms = model.latency_ms and latency * model.latency_ms
        model = replace(model, step_ms=step * model.step_ms, latency_ms=latency_ms, costs=costs, intervals=intervals)
        if model.predicted and (step_ms := self.measured[STEP].get(network)):
            return replace(model, step_ms=step_ms, intervals=intervals | intervals_of({STEP: step_ms}), predicted=[])
        return model

    def step_ms(self, network: ModelSpec) -> float:
        if network not in self.measured[STEP]:
            self.measured[STEP][network] = self.timer.step_ms(network)
        return self.measured[STEP][network]

    def latency_ms(self, network: ModelSpec, file: bytes | None = None) -> float | None:
        """On this machine, or None without a runtime to time it in."""
        if network not in self.measured[LATENCY] and (ms := self.timer.latency_ms(network, file)):
            self.measured[LATENCY][network] = ms
        return self.measured[LATENCY].get(network)

    def cost(self, name: str, network: Architecture) -> float:
        """As the limits see it: with a profile, latency is that of its machine."""
        if name in self.known:
            return self.known[name](network)
        if name == STEP:
            return self.step_ms(network)
        if name == LATENCY:
            self.latency_ms(network)
        elif network not in self.measured[name]:
            workload = replace(self.workload, resolution=network.resolution)
            self.measured[name][network] = measure_costs({name: self._own[name]}, network, workload)[name]
        return self.measured[name][network]

    def costs(self, network: Architecture) -> dict[str, float]:
        """Those that the objective names, and the front's, besides its parameters and its step time."""
        return {name: self.cost(name, network) for name in self._names if name not in (PARAMS, STEP)}

    def limits(self, values: dict[str, float]) -> Limits:
        return {name: Limit(most, partial(self.cost, name)) for name, most in values.items()}
