"""Timing networks one by one, each in turns with one small reference network, so that all the times compare."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture, Stage, Stem
from nas.costs.built_in import LATENCY, STEP
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.runs.conditions import Serving, Workload
from nas.timing.latency.timer import LatencyTimer
from nas.timing.steps.step_time import StepTimer
from nas.timing.timer import Sampling
from nas.training.step.memory import TRAINING_SHARE

# It is like the networks of a fit, and so slows down as they do.
REFERENCE = Architecture(
    resolution=96,
    stem=Stem(16),
    stages=tuple(Stage("mbconv", 3, 4, 2, channels, 2) for channels in (16, 24, 48, 96)),
    head=512,
)
# A fit times dozens of networks, and all of that should take under a tenth of its time.
_REFERENCE_STEP_SIZE = 32
_STEP_SAMPLING = Sampling(tolerance=0.05, seconds=0.3, min_rounds=3, gpu_sample_ms=4)
_LATENCY_SECONDS = 0.1
_CLEARLY_QUICKER = 0.93  # than its first time. The quickest of many timings is a little lucky


class NetworkTimer:
    def __init__(
        self,
        runtime: Runtime,
        workload: Workload,
        serving: Serving | None,
        reference_ms: float | None = None,
        reference_step_ms: float | None = None,
    ) -> None:
        """A resumed fit passes the reference's two times, so that its earlier and later figures share one scale."""
        self._runtime, self._workload, self.serving = runtime, workload, serving
        self._latency_timer = LatencyTimer(serving, REFERENCE, reference_ms) if serving else None
        self._step_timer: StepTimer | None = None
        self.reference_step_ms = reference_step_ms
        self.seconds = 0.0  # spent timing

    @property
    def reference_ms(self) -> float | None:
        return self._latency_timer.reference_ms if self._latency_timer else None

    def latency_ms(self, spec: ModelSpec, file: bytes | None = None) -> float | None:
        """On this machine, or None without a runtime to time it in."""
        if self._latency_timer is None:
            return None
        with self._counting_seconds():
            return self._latency_timer(spec, self._workload, _LATENCY_SECONDS, file)

    def step_ms(self, spec: ModelSpec) -> float:
        """It is infinite if memory runs out."""
        with self._counting_seconds(), unless_out_of_memory():
            return self._steps().step_ms(spec, self._workload, _STEP_SAMPLING)
        return math.inf

    def correct_times(self) -> dict[str, float]:
        """If the reference was first timed in a slow spell, take its quickest time since.

        It gives the factors, by the time's name, that bring the earlier figures to the new scale.
        """
        factors = {}
        for name, timer in ((STEP, self._step_timer), (LATENCY, self._latency_timer)):
            if timer and timer.reference_ms and timer.quickest_ms < _CLEARLY_QUICKER * timer.reference_ms:
                factors[name], timer.reference_ms = timer.quickest_ms / timer.reference_ms, timer.quickest_ms
        if self._step_timer:
            self.reference_step_ms = self._step_timer.reference_ms
        return factors

    def reference_step(self) -> tuple[Architecture, float]:
        """The reference at the size at which its step is timed, and that time."""
        if self.reference_step_ms is None:
            with self._counting_seconds(), unless_out_of_memory("even a small network does not fit in memory"):
                self._steps()
        assert self.reference_step_ms is not None
        return replace(REFERENCE, resolution=_REFERENCE_STEP_SIZE), self.reference_step_ms

    def _steps(self) -> StepTimer:
        if self._step_timer is None:
            workload = replace(self._workload, resolution=_REFERENCE_STEP_SIZE)
            self._step_timer = StepTimer(
                self._runtime, REFERENCE, workload, self.reference_step_ms, _STEP_SAMPLING, TRAINING_SHARE
            )
            self.reference_step_ms = self._step_timer.reference_ms
        return self._step_timer

    @contextmanager
    def _counting_seconds(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started
