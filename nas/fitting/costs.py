"""What a fit's networks cost. Each is measured once, so the figure that admitted a network is the one that is shown."""

import math
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.costs.built_in import LATENCY, MACS
from nas.device.runtime import Runtime
from nas.fitting.config import FitOptions
from nas.fitting.progress import FitProgress
from nas.fitting.timing import FitTimer
from nas.runs.conditions import Workload
from nas.runs.model_record import ModelRecord
from nas.search.estimate import FORWARD_SHARE
from nas.timing.custom import cost_functions, measure_costs
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.timer import serving_here
from nas.timing.serving import ServingOptions
from nas.timing.traced_counts import count_spec


class Costs:
    def __init__(
        self,
        progress: FitProgress,
        options: FitOptions,
        workload: Workload,
        runtime: Runtime,
        target: LatencyProfile | None,
    ) -> None:
        self._progress, record, serving = progress, progress.record, None
        self.workload, self.target, self.objective = workload, target, progress.record.objective
        is_needed = (
            options.runtime
            or options.provider
            or options.threads
            or (LATENCY in self.objective.custom_names and not target)
        )
        if is_needed or (find_spec("onnx") and find_spec("onnxruntime")):
            serving = serving_here(ServingOptions(runtime=options.runtime) if target else options)
            progress.update(serving=target.predicts_for if target else serving)
        self._timer = FitTimer(runtime, workload, serving, record.reference_ms, record.reference_step_ms)
        self.front_cost = LATENCY if target or serving else MACS  # what the models are ranked along
        self.functions = cost_functions({*self.objective.custom_names, self.front_cost}, target or self._latency)  # type: ignore[arg-type]
        self.step_ms = cache(self._step_ms)
        # A resumed fit keeps its latencies, or a probe and its own fine-tune would seem to differ in speed.
        timed = (model for model in progress.record.models if model.latency_ms and progress.record.reference_ms)
        self._latencies = {ModelRecord.load(progress.folder / model.folder).spec: model.latency_ms for model in timed}

    def _latency(self, network: Architecture, _: Workload) -> float | None:
        return self.latency_ms(network)

    def latency_ms(self, spec: ModelSpec) -> float | None:
        """On this machine."""
        if spec not in self._latencies:
            self._latencies[spec] = self._timer.latency_ms(spec)
            self._progress.update(reference_ms=self._timer.reference_ms)
        return self._latencies.get(spec)

    def _step_ms(self, spec: ModelSpec) -> float:
        ms = self._timer.step_ms(spec)
        self._progress.update(reference_step_ms=self._timer.reference_step_ms)
        return ms

    def seconds(self, spec: ModelSpec, trained: float = 0, scored: float = 0) -> float:
        """To train on so many pictures, and to score so many."""
        return self.step_ms(spec) / 1000 * (trained + FORWARD_SHARE * scored) / self.workload.batch_size

    def of(self, spec: ModelSpec) -> dict[str, float]:
        """Those that the objective names, and the front's. Some cannot be known for a model that is not ours."""
        if isinstance(spec, Architecture):
            return measure_costs(self.functions, spec, replace(self.workload, resolution=spec.resolution))
        known = {MACS: count_spec(spec, self.workload.classes).macs, LATENCY: not self.target and self.latency_ms(spec)}
        return {name: value for name, value in known.items() if value}

    def is_within_limits(self, spec: ModelSpec) -> bool:
        if not self.objective.limits:
            return True
        step_ms = self.step_ms(spec) if self.objective.max_step_ms else None
        costs = dict.fromkeys(self.objective.custom_names, math.inf) | self.of(spec)
        return not self.objective.broken_limit(count_spec(spec, self.workload.classes).params, step_ms, costs)
