"""Measured scaling of a search's result: it times and trains the candidates as the search's proxies were."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.common.progress import log
from nas.common.seeds import derive_seed
from nas.costs.counts import count
from nas.costs.reward import Cost
from nas.data.catalog import VALIDATION
from nas.data.dataset import Dataset
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.runs.result import SearchResult
from nas.scaling.growth import USUAL_GAIN, Growth, GrowthStep, grow_by_measuring, log_accuracy
from nas.search.workers.evaluator import proxy_workload
from nas.timing.custom import measure_costs
from nas.timing.serving import costs_of_run
from nas.timing.steps.step_time import StepTimer
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import Pack
from nas.training.proxies.proxy import ProxyData, ProxyTrainer
from nas.transfer.donor import Donor

_MUCH_CHEAPER = 0.8


def starting_point(result: SearchResult) -> Architecture:
    """The finalist to grow from. A slower one beats the winner if it gains more than growing would."""
    entries = [entry for entry in result.finalists if entry.within_limits and entry.accuracy and entry.step_ms]
    if not entries or result.objective.min_accuracy:  # there the winner is the cheapest that is good enough
        return result.winner
    best = max(entries, key=lambda e: log_accuracy(e.accuracy or 0) - USUAL_GAIN * math.log(e.step_ms or 1))
    return result.architecture(best.id)


def measure_growth(
    result: SearchResult,
    start: Architecture,
    images: Dataset,
    runtime: Runtime,
    donor: Donor | None,
    max_resolution: int,
    seconds: float | None,
    min_step_ms: float = 0,
) -> Growth:
    started = time.perf_counter()
    plan = result.record.plan
    require(images.fingerprint == plan.data.fingerprint, f"--data is not the data that {result.folder} searched on")
    is_ours = plan.profile_id is None and plan.evaluator is None
    require(is_ours, "--data times and trains here, so it cannot continue a search that used a profile or an evaluator")
    # The run's own scale is kept where it applies, or drift in the machine's speed would move its limit on step time.
    is_comparable = runtime.conditions().comparable() == plan.trained_on.comparable()
    reference_ms = plan.reference_ms if is_comparable else None
    reference_workload = proxy_workload(plan.proxy, plan.target.classes)
    timer = StepTimer(runtime, plan.baseline_architecture, reference_workload, reference_ms)
    objective = result.objective
    timed_ms: list[float] = []  # the step time of each network that was timed, the latest last
    trained_ms: list[float] = []  # of those that were also trained
    costs = costs_of_run(plan, result.folder, objective.custom_names)

    @lru_cache(maxsize=2)
    def trainer_at(resolution: int) -> ProxyTrainer:
        proxy = replace(plan.proxy, resolution=resolution)
        return ProxyTrainer(ProxyData.of(images, proxy, bool(donor)), proxy, runtime, donor)

    @cache
    def custom_costs(network: Architecture) -> dict[str, float]:
        return measure_costs(costs, network, replace(plan.target, resolution=network.resolution))

    def step_ms(network: Architecture) -> float | None:
        params = count(network, plan.target.classes).params
        workload = replace(plan.target, resolution=network.resolution)
        if not objective.broken_limit(params):
            with unless_out_of_memory():
                timed_ms.append(timer.step_ms(network, workload))
                broken = objective.broken_limit(params, timed_ms[-1], custom_costs(network))
                return None if broken and network is not start else timed_ms[-1]
        return None

    def accuracy(network: Architecture) -> float:
        # A seed that the search did not use, since its starting point was chosen partly for its luck with those.
        job = TrainingJob(network, plan.proxy.steps, derive_seed(plan.seed, 0, 0))
        Pack(trainer_at(network.resolution)).train(job)
        trained_ms.append(timed_ms[-1])
        runtime.release_memory()
        found = 0.0 if job.failure else job.curve[-1].accuracy
        size = f"{network.resolution} px"
        if network.stem.stride != start.stem.stride:
            size += f", stem stride {network.stem.stride}"
        log.info("growth: %5.1f%%  %7.1f ms  %s  %s", 100 * found, timed_ms[-1], size, network)
        return found

    def log_cost(step: GrowthStep) -> float:
        """The costs count as they do in the reward. If it weighs none, step time stands in."""
        network = step.architecture
        own = Cost(step.step_ms, count(network, plan.target.classes).params, custom_costs(network)).by_name()
        exponents = objective.exponents if objective.weighs_cost else {"step_ms": 1.0}
        return sum(exponent * math.log(own[name]) for name, exponent in exponents.items()) / sum(exponents.values())

    def has_time_for(ms: float) -> bool:
        elapsed = time.perf_counter() - started
        return seconds is None or elapsed + elapsed / sum(trained_ms) * ms <= seconds

    pictures = len(trainer_at(start.resolution).data.splits[VALIDATION])
    donor_network = donor.architecture if donor else None
    blocks = sorted({b for stage in plan.search_space.stages for b in stage.block})
    growth = grow_by_measuring(
        start, step_ms, accuracy, has_time_for, max_resolution, pictures, donor_network, log_cost, min_step_ms, blocks
    )
    growth = _after_the_winner(growth, result, log_cost)
    return replace(growth, steps=[replace(step, log_cost=log_cost(step)) for step in growth.steps])


def _after_the_winner(growth: Growth, result: SearchResult, log_cost: Callable[[GrowthStep], float]) -> Growth:
    """If growth began from a much costlier finalist, the winner becomes S, so that the family has a cheap end."""
    first, *rest = growth.steps
    winner = result.best
    start = next((entry for entry in result.finalists if entry.id == first.architecture.id), None)
    if not (winner and winner.step_ms and start and start.step_ms):
        return growth
    time_ratio = winner.step_ms / start.step_ms
    smallest = replace(
        first, architecture=result.winner, step_ms=time_ratio * first.step_ms, accuracy=winner.accuracy or 0
    )
    # Step time alone would miss a winner that trains about as fast but has a fraction of the parameters.
    if min(time_ratio, math.exp(log_cost(smallest) - log_cost(first))) >= _MUCH_CHEAPER:
        return growth
    gain = (start.accuracy or 0) - (winner.accuracy or 0)
    return replace(growth, steps=[smallest, replace(first, grew="into a costlier finalist", gain=gain), *rest])
