"""Estimating a search's duration from a short device benchmark and constants for a typical search."""

import math
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nas.architecture.value import Architecture
from nas.costs.counts import count
from nas.costs.formulas import FORWARD_SHARE
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.runs.calibration import CALIBRATE_AFTER
from nas.runs.conditions import Conditions
from nas.runs.search_record import Plan
from nas.search.limits import least
from nas.search.samplers.cost_model import CostModel
from nas.search.samplers.guided import RANDOM_TRIALS
from nas.search.workers.evaluator import proxy_workload, step_timer_for
from nas.search.workers.stopping import rung_steps
from nas.training.step.graph import CaptureError

# Typical step times, as positions on a log scale from the space's fastest network (0) to its baseline (1).
_EARLY_POSITION = 0.75  # the guided sampler's first trials, and the most accurate finalist
_LATE_POSITION_NO_COSTS = 1.1  # its later trials with w = v = 0
_LATE_POSITION_DEFAULT = 0.2
_DEFAULT_EXPONENTS = 0.12  # -(w + v)
# The mean share of steps that later trials run under early stopping. Guided trials are similar, so fewer stop.
_STEPS_TAKEN = {"guided": 0.8, "other": 0.6}
_WRITING_SECONDS = 2.0


@dataclass(frozen=True)
class DeviceSpeed:
    """Proxy steps, in milliseconds."""

    fastest_ms: float
    random_ms: float  # the mean over the space
    timing_seconds: float  # the least that building and timing a network takes


def measure_speed(conditions: Conditions, plan: Plan) -> DeviceSpeed:
    space, workload = plan.search_space, proxy_workload(plan.proxy, plan.target.classes)
    timer = step_timer_for(plan, Runtime.recorded_in(conditions))

    def step_ms(network: Architecture) -> float:
        with suppress(CaptureError), unless_out_of_memory():
            return timer.step_ms(replace(network, resolution=workload.resolution), workload)
        return plan.reference_ms

    random_ms = plan.reference_ms
    if plan.sampler != "guided":
        sample = [space.random_picks(random.Random(seed)) for seed in range(64)]
        predicted = CostModel(plan, [])(sample).cost.step_ms
        random_ms = step_ms(space.architecture(sample[np.abs(predicted - predicted.mean()).argmin()]))
    fastest, started = least(space, lambda network: count(network, workload.classes).macs), time.perf_counter()
    return DeviceSpeed(step_ms(fastest), random_ms, time.perf_counter() - started)


def estimate_seconds(
    plan: Plan, scored: Mapping[str, int], trials: range, speed: DeviceSpeed, pack_speedup: float
) -> float:
    """On one device, for the trials with these numbers and then the finalists. `scored` has each split's size."""
    proxy, is_guided = plan.proxy, plan.sampler == "guided"
    validation, test, probe = (math.ceil(scored.get(s, 0) / proxy.batch_size) for s in ("validation", "test", "probe"))
    target_factor = plan.baseline.step_ms / plan.reference_ms
    slowest_ms = (plan.objective.max_step_ms or math.inf) / target_factor

    def seconds(step_ms: float, steps: float, scored_batches: float) -> float:
        # The timer warms a network up with two steps, and then takes at least three rounds beside the reference.
        timing = max(speed.timing_seconds, (3 * plan.reference_ms + 5 * step_ms * target_factor) / 1000)
        training = step_ms * (steps + FORWARD_SHARE * (scored_batches + probe)) / 1000 / pack_speedup
        return training + (0 if plan.profile_id else timing)

    def at(position: float) -> float:
        return min(slowest_ms, speed.fastest_ms * (plan.reference_ms / speed.fastest_ms) ** position)

    leader_ms = at(_late_position(plan))
    early_ms, late_ms = (at(_EARLY_POSITION), leader_ms) if is_guided else (min(slowest_ms, speed.random_ms),) * 2
    if not is_guided:
        leader_ms = math.sqrt(leader_ms * late_ms)
    scorings = len(rung_steps(plan)) + 1
    taken = _STEPS_TAKEN["guided" if is_guided else "other"] if scorings > 1 else 1
    total = _WRITING_SECONDS
    for number in trials:
        step_ms, share = (late_ms, taken) if number >= RANDOM_TRIALS else (early_ms if number else plan.reference_ms, 1)
        total += seconds(step_ms, share * proxy.steps, share * scorings * validation)
    finalists = [
        plan.reference_ms,
        *[leader_ms, early_ms, *[leader_ms] * plan.finalists][: min(plan.finalists, trials.stop - 1)],
    ]
    calibrations = [leader_ms] * len(CALIBRATE_AFTER) if plan.objective.min_accuracy else []
    retrainings = finalists * plan.finalist_seeds + calibrations
    return total + sum(seconds(step_ms, plan.finalist_steps, validation + test) for step_ms in retrainings)


def _late_position(plan: Plan) -> float:
    if plan.objective.min_accuracy:  # the position depends on the threshold, so it cannot be predicted
        return _EARLY_POSITION
    cost_weight = -(plan.objective.w + plan.objective.v) / _DEFAULT_EXPONENTS
    return max(0.05, _LATE_POSITION_NO_COSTS + cost_weight * (_LATE_POSITION_DEFAULT - _LATE_POSITION_NO_COSTS))
