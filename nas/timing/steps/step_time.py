"""Step times that stay comparable over a long run, by timing every network against one fixed reference."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.common.progress import warn_once
from nas.costs.timed import Timed
from nas.device.runtime import Runtime
from nas.runs.conditions import Workload
from nas.timing.doubt import is_doubtful, step_counts
from nas.timing.latency.measure import FEWEST_ROUNDS
from nas.timing.steps.benchmark_step import BenchmarkStep
from nas.timing.timer import Sampling, time_interleaved
from nas.training.step.graph import CaptureError
from nas.training.step.memory import SEARCH_SHARE

QUICK = Sampling(tolerance=0.03, seconds=0.3, min_rounds=3, gpu_sample_ms=4)  # a 3% error moves the reward by 0.2%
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
        memory_share: float = SEARCH_SHARE,
    ) -> None:
        self.runtime, self._memory_share = runtime, memory_share
        self._reference = (reference, reference_workload)
        self._card = runtime.card()
        if reference_ms is None:
            # If the reference cannot be captured, every network is timed eagerly, and `runtime` says so.
            self.reference = BenchmarkStep(reference, reference_workload, runtime, memory_share)
            self.runtime = self.reference.step.runtime
            reference_ms = time_interleaved([self.reference], runtime, sampling).quiet_ms()
        self.reference_ms = reference_ms
        self.quickest_ms = reference_ms  # the reference's, in any timing so far

    @cached_property
    def reference(self) -> BenchmarkStep:
        return self._benchmark(*self._reference)

    def step_ms(
        self,
        spec: ModelSpec,
        workload: Workload,
        sampling: Sampling = QUICK,
        alone: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> Timed:
        """`alone` gives it the device to itself. That comes after building the network, so others train meanwhile."""
        workload = replace(workload, resolution=spec.resolution)
        benchmarks = [self.reference, self._benchmark(spec, workload)]
        reference, reference_workload = self._reference
        counts = step_counts(spec, workload), step_counts(reference, reference_workload)
        with alone():
            self.reference()  # other networks have since pushed its kernels and its memory out of the caches
            timings = time_interleaved(benchmarks, self.runtime, sampling)
            if is_doubtful(timings.relative(1), *counts):
                timings = time_interleaved(benchmarks, self.runtime, _second_look(sampling))
        self.quickest_ms = min(self.quickest_ms, timings.quiet_ms())
        for disturbance in self._card.disturbances() if self._card else ():
            warn_once(f"{disturbance}, so step times may be off")
        return timings.relative(1).times(self.reference_ms).as_timed()

    def _benchmark(self, spec: ModelSpec, workload: Workload) -> BenchmarkStep:
        benchmark = BenchmarkStep(spec, workload, self.runtime, self._memory_share)
        if benchmark.step.runtime != self.runtime:
            raise CaptureError(f"it cannot run in {self.runtime.mode} mode, so its step time cannot be compared")
        return benchmark


def _second_look(sampling: Sampling) -> Sampling:
    return replace(sampling, seconds=2 * sampling.seconds, min_rounds=max(FEWEST_ROUNDS, sampling.min_rounds))
