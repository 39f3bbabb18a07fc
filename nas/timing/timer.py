"""Interleaved timing, so that drift in the machine's speed affects all the timed actions equally."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import bdtr, stdtrit

from nas.common.heartbeat import heartbeat
from nas.device.runtime import Runtime
from nas.statistics.intervals import Interval
from nas.timing.latency.measure import FEWEST_ROUNDS, Sample, time_once, undisturbed
from nas.training.step.graph import WARMUP_STEPS

Action = Callable[[], object]

_LEAD_IN_CYCLES = 500_000  # about 0.3 ms


def median_of(samples: np.ndarray) -> Interval:
    """The interval comes from order statistics or, with too few samples for those, from Student's t."""
    if len(samples) < FEWEST_ROUNDS:
        error = np.log(samples).std(ddof=1) / math.sqrt(len(samples))
        margin = math.exp(stdtrit(len(samples) - 1, 0.975) * error)
        return Interval(1, 1 / margin, margin).times(float(np.median(samples)))
    outside = max(1, int(np.searchsorted(bdtr(np.arange(len(samples)), len(samples), 0.5), 0.025)))
    ordered = np.sort(samples)
    return Interval(float(np.median(samples)), float(ordered[outside - 1]), float(ordered[-outside]))


@dataclass(frozen=True)
class Sampling:
    """Sample until every interval is within ±tolerance, or for `seconds`."""

    tolerance: float
    seconds: float
    min_rounds: int = FEWEST_ROUNDS
    gpu_sample_ms: float = 20  # steps are repeated for at least this long in each sample


@dataclass(frozen=True)
class Timings:
    ms: np.ndarray  # rounds × actions
    tight: bool

    def relative(self, action: int) -> Interval:
        """The median per-round ratio to the first action, which cancels drift."""
        return median_of(self.ms[:, action] / self.ms[:, 0])

    def quiet_ms(self) -> float:
        """The first action's time in its quickest tenth of rounds, when the machine had the least else to do."""
        return float(np.quantile(self.ms[:, 0], 0.1))

    def absolute(self, action: int) -> Interval:
        """Milliseconds: relative() times the first action's median. The interval comes from its own samples."""
        own = median_of(self.ms[:, action])
        return own.times(self.relative(action).value * float(np.median(self.ms[:, 0])) / own.value)


def sample(action: Action, runtime: Runtime, repeats: int = 1) -> Sample:
    """The mean of so many calls. On a GPU this covers running the kernels, not just launching them."""
    if runtime.on_gpu:
        return Sample(_cuda_ms(action, runtime, repeats), was_preempted=False)

    def run() -> None:
        for _ in range(repeats):
            action()
        runtime.synchronize()

    total = time_once(run, on_cpu=runtime.device.type == "cpu")
    return total._replace(ms=total.ms / repeats)


def _cuda_ms(action: Action, runtime: Runtime, repeats: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    runtime.synchronize()
    # The GPU spins while the host queues the first step, so that a short sample does not count that launch.
    torch.cuda._sleep(_LEAD_IN_CYCLES)
    start.record()
    for _ in range(repeats):
        action()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / repeats


def warm_up(action: Action, runtime: Runtime) -> None:
    """Run the action until kernel selection, first allocations, compilation and graph capture are done."""
    for _ in range(WARMUP_STEPS + 2 if runtime.on_gpu else 2):
        heartbeat()
        action()
    runtime.synchronize()


def time_interleaved(actions: Sequence[Action], runtime: Runtime, sampling: Sampling) -> Timings:
    """The actions must be warm. The tolerance applies to their ratios to the first, or to a lone action's time."""
    repeats = [_repeats(action, runtime, sampling) for action in actions]
    deadline = time.perf_counter() + sampling.seconds
    rounds: list[list[Sample]] = []
    fewest, next_check = min(FEWEST_ROUNDS, sampling.min_rounds), sampling.min_rounds
    while True:
        heartbeat()
        rounds.append([sample(action, runtime, count) for action, count in zip(actions, repeats, strict=True)])
        out_of_time = len(rounds) >= fewest and time.perf_counter() > deadline
        if len(rounds) < next_check and not out_of_time:
            continue
        next_check = math.ceil(len(rounds) * 1.25)  # frequent checks would stop on an interval that is tight by luck
        timings = Timings(undisturbed(rounds, FEWEST_ROUNDS), tight=False)
        judged = [timings.relative(index) for index in range(1, len(actions))] or [timings.absolute(0)]
        tight = all(estimate.relative_error <= sampling.tolerance for estimate in judged)
        if tight or out_of_time:
            return Timings(timings.ms, tight)


def _repeats(action: Action, runtime: Runtime, sampling: Sampling) -> int:
    if not runtime.on_gpu:
        return 1
    return math.ceil(sampling.gpu_sample_ms / max(sample(action, runtime).ms, 0.02))
