"""Serving costs for a run: the flags that ask for them, and where its latencies come from."""

from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from nas.common.progress import log
from nas.common.units import number, within
from nas.costs.built_in import LATENCY, SERVING_COSTS
from nas.costs.serving_limits import ServingLimits, serving_option
from nas.costs.timed import intervals_of
from nas.runs.result import SearchResult
from nas.runs.search_record import Plan, Trial
from nas.timing.custom import CostFunction, cost_functions, measure_costs

exponent = within(number, -10, 0, ". Above 0, it would reward cost")


@dataclass(frozen=True, kw_only=True)
class ServingOptions(ServingLimits):
    latency_weight: float | None = serving_option(
        "the exponent of latency in the reward, such as -0.07; 0 only measures it",
        exponent,
        "W",
        recorded="objective.latency_weight",
    )


def costs_of_run(plan: Plan, folder: Path, names: list[str] | None = None) -> dict[str, CostFunction]:
    names = plan.objective.custom_names if names is None else names
    if not (plan.serving and LATENCY in names):
        return cost_functions(names)
    # These need torch, which showing a run usually does not.
    from nas.timing.latency.profile import FILE_NAME, LatencyProfile
    from nas.timing.latency.timer import LatencyTimer

    timer = LatencyTimer(plan.serving, plan.baseline_architecture, plan.baseline.custom.get(LATENCY))
    return cost_functions(names, LatencyProfile.load(folder / FILE_NAME) if plan.serving.profile_id else timer)


def rescored(result: SearchResult, options: ServingOptions) -> SearchResult:
    """Under these limits and exponents. Any serving cost that they need, and the search lacks, is measured now."""
    record, plan, objective = result.record, result.record.plan, options.applied_to(result.objective)
    missing = [name for name in objective.custom_names if name in SERVING_COSTS and name not in plan.baseline.custom]
    if not missing:
        return replace(result, objective=objective)
    if LATENCY in missing:
        from nas.timing.latency.timer import serving_here  # needs torch, which showing a run usually does not

        plan = replace(plan, serving=serving_here(options))
        log.info("The search did not measure latency, so it is measured now, on %s", plan.serving)
    costs = cache(partial(measure_costs, costs_of_run(plan, result.folder, missing), workload=plan.target))

    def filled(trial: Trial) -> Trial:
        if trial.step_ms is None:
            return trial
        added = costs(plan.search_space.architecture(trial.picks))
        return replace(trial, custom_costs=trial.custom_costs | added, intervals=trial.intervals | intervals_of(added))

    baseline = replace(plan.baseline, custom=plan.baseline.custom | costs(plan.baseline_architecture))
    trials, retrainings = (list(map(filled, each)) for each in (record.trials, record.retrainings))
    record = replace(record, plan=replace(plan, baseline=baseline), trials=trials, retrainings=retrainings)
    return SearchResult(result.folder, record, objective)
