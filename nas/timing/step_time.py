"""Step times that stay comparable over a long run, by timing every network against one fixed reference."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

from nas.architecture.value import Architecture
from nas.common.progress import warn_once
from nas.device.runtime import Runtime
from nas.runs.conditions import Workload
from nas.timing.benchmark_step import BenchmarkStep
from nas.timing.timer import Sampling, time_interleaved
from nas.training.step.graph import CaptureError
from nas.training.step.memory import SEARCH_SHARE

QUICK = Sampling(tolerance=0.03, seconds=0.3, min_rounds=3, gpu_sample_ms=4)  # a 3% error moves the reward by 0.2%
ROUGH = Sampling(
    tolerance=0.0, seconds=0.1, min_rounds=1, gpu_sample_ms=4
)  # for a fit, whose exponent of step time is a tenth
CAREFUL = Sampling(tolerance=0.01, seconds=1.5, min_rounds=12)


class StepTimer:
    """A step time is its measured ratio to the reference network, times `reference_ms`. This cancels drift."""

    def __init__(
        self,
        runtime: Runtime,
        reference: Architecture,
        reference_workload: Workload,
        reference_ms: float | None = None,
        sampling: Sampling = CAREFUL,
    ) -> None:
        self.runtime = runtime
        self._reference = (reference, reference_workload)
        self._card = runtime.card()
        if reference_ms is None:
            # If the reference cannot be captured, every network is timed eagerly, and `runtime` says so.
            self.reference = BenchmarkStep(reference, reference_workload, runtime, memory_share=SEARCH_SHARE)
            self.runtime = self.reference.step.runtime
            reference_ms = time_interleaved([self.reference], runtime, sampling).absolute(0).value
        self.reference_ms = reference_ms

    @cached_property
    def reference(self) -> BenchmarkStep:
        return self._benchmark(*self._reference)

    def step_ms(
        self,
        architecture: Architecture,
        workload: Workload,
        sampling: Sampling = QUICK,
        alone: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> float:
        """`alone` gives it the device to itself. That comes after building the network, so others train meanwhile."""
        benchmarks = [
            self.reference,
            self._benchmark(architecture, replace(workload, resolution=architecture.resolution), sampling is ROUGH),
        ]
        with alone():
            ratio = time_interleaved(benchmarks, self.runtime, sampling).relative(1).value
        for disturbance in self._card.disturbances() if self._card else ():
            warn_once(f"{disturbance}, so step times may be off")
        return ratio * self.reference_ms

    def _benchmark(self, architecture: Architecture, workload: Workload, is_rough: bool = False) -> BenchmarkStep:
        benchmark = BenchmarkStep(architecture, workload, self.runtime, is_rough, SEARCH_SHARE)
        if benchmark.step.runtime != self.runtime:
            raise CaptureError(f"it cannot run in {self.runtime.mode} mode, so its step time cannot be compared")
        return benchmark
