"""Searching the cuts of a trained parent along the front, and training the best of them as S, M and L."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.costs.built_in import LATENCY
from nas.costs.counts import count
from nas.fitting.context import FitContext
from nas.fitting.scouting import most_accurate, probes_of, resolutions
from nas.fitting.training import train
from nas.fitting.tuning import front_probes, teacher_for
from nas.runs.result import SearchResult
from nas.runs.search_record import Front, Plan, SearchRecord, Trial
from nas.runs.smoothing import AccuracyEstimator
from nas.search.config import SearchOptions
from nas.search.launch import run_search
from nas.search.limits import least
from nas.space.derived import space_from
from nas.space.library import load_space
from nas.space.space import SearchSpace

SIZES = ("S", "M", "L")
_SEARCH_SHARE, _SIZES_SHARE = 0.28, 0.68  # of the time that is left when each begins
_FEWEST_SECONDS = 14  # for a search, which takes about 4 to start
_FEWEST_TRIALS, _MOST_TRIALS = 8, 200  # in a round
_SUBSET = 2400  # of which a trial's probe takes some, and a quarter as many are validated on
_TRIAL_SECONDS, _TRIAL_PICTURES = 1.5, 1400  # what a trial takes besides its probe, and the pictures of that
_MARGIN = 0.95  # under a ceiling, for the noise of timing
_TIMING_NOISE = 1.08
_BELOW_L = (0.55, 0.8)  # the costs of S and M, in a fit without a donor
_SPREAD = 0.65  # between sizes that have no stock model to be held to


def decide_on_search(fit: FitContext) -> None:
    """With too little time for a few trials, fine-tuning a stock network buys more."""
    if not probes_of(fit, fit.record.donor) or not (probes := front_probes(fit)):
        fit.progress.update(searches=False)
        return
    probing = fit.costs.seconds(fit.open(probes[-1]).record.spec, scored=min(_TRIAL_PICTURES, fit.pictures))
    is_needed = bool(fit.options.trials) or not any(map(fit.record.is_within_limits, fit.record.models))
    # Under a limit that rules out the best probe, even a few cuts are far better than the stock network.
    share = 0.2 if fit.record.is_within_limits(most_accurate(fit.record.models)) else 0.5
    has_time = share * fit.progress.seconds_left >= _FEWEST_TRIALS * (_TRIAL_SECONDS + probing)
    fit.progress.update(searches=is_needed or has_time)


def space_of(fit: FitContext, parent: Architecture) -> SearchSpace:
    """A cut may take any resolution that was scouted, and under a limit any lower one."""
    scouted = [model.resolution for model in probes_of(fit, fit.record.donor)] or [parent.resolution]
    lower = resolutions(fit) if fit.record.objective.limits or not fit.record.donor else ()
    return space_from(parent, [parent.resolution, *scouted, *(size for size in lower if size < min(scouted))])


def _ceilings(fit: FitContext) -> list[float]:
    """The most that each size may cost, ascending. Under a limit there is one size."""
    cost, parent = fit.costs.front_cost, fit.find(fit.record.parent)
    if parent and not fit.record.donor:  # the parent is L itself
        return [share * min(parent.costs[cost], fit.record.objective.limits.get(cost, math.inf)) for share in _BELOW_L]
    ceilings = sorted(_MARGIN * probe.costs[cost] for probe in front_probes(fit))
    if limit := fit.record.objective.limits.get(cost):
        return [min(_MARGIN * limit, ceilings[-1])]
    while len(ceilings) < len(SIZES):
        ceilings.insert(0, _SPREAD * ceilings[0])
    return ceilings


def search_cuts(fit: FitContext) -> None:
    parent, folder, cost = fit.find(fit.record.parent), fit.progress.folder / fit.record.search, fit.costs.front_cost
    assert parent is not None
    donor, earlier = fit.as_donor(parent), SearchRecord.load(folder) if SearchRecord.is_in(folder) else None
    space = earlier.plan.search_space if earlier else load_space(fit.options.space or space_of(fit, donor.architecture))
    # The ceilings are relative to the search's baseline, since it times its own trials.
    resolution = int(fit.options.resolution or space.resolution)
    baseline = fit.at(space.architecture(space.baseline_picks), resolution)
    front = Front(cost, [ceiling / fit.costs.of(baseline)[cost] for ceiling in _ceilings(fit)])
    objective, left = replace(fit.record.objective, min_accuracy=None, max_latency_ms=None), fit.progress.seconds_left
    own = {
        "time": (earlier.seconds if earlier else 0) + max(1.0, _SEARCH_SHARE * left, min(left / 2, _FEWEST_SECONDS)),
        "trials": fit.options.trials or _MOST_TRIALS * fit.record.round,
        "space": space,
        "donor": replace(donor, name=parent.donor or parent.name),  # not its folder, which may move
        "balanced": fit.record.balanced,
        "batch_size": fit.costs.workload.batch_size,
        "latency_weight": objective.latency_weight or (0.0 if cost == LATENCY else None),
        "cost_weights": objective.cost_weights if cost == LATENCY else {cost: 0.0, **objective.cost_weights},
    }
    defaults = {"w": objective.w, "v": objective.v, "subset": _SUBSET}
    options = replace(SearchOptions.merged(defaults, fit.options, own), min_accuracy=None, max_latency_ms=None)
    folder.mkdir(exist_ok=True)
    record = run_search(fit.images, fit.images.options, options, folder, "", time.time(), front)
    fit.progress.update(trials=SearchResult(folder, record, record.plan.objective).counted)


def _best_under(fit: FitContext, ceilings: list[float], parent: Architecture) -> list[Architecture]:
    """The best trial under each ceiling. It is timed again first, since the search's maximum is partly lucky timing."""
    record, cost = SearchRecord.load(fit.progress.folder / fit.record.search), fit.costs.front_cost
    plan, estimate = record.plan, AccuracyEstimator(record.trials, record.plan)

    def network(trial: Trial) -> Architecture:
        found = plan.search_space.architecture(trial.picks)
        return fit.at(found, found.resolution)

    # Noise in timing could put the uncut parent under a ceiling.
    trials = [trial for trial in record.trials if trial.state == "complete" and network(trial) != parent]
    trials.sort(key=lambda trial: -plan.objective.reward(estimate.of(trial), trial.cost, plan.baseline))
    scale = fit.costs.of(fit.at(plan.baseline_architecture, plan.target.resolution))[cost] / plan.baseline.custom[cost]
    chosen: list[Architecture] = []
    for floor, ceiling in pairwise([0, *ceilings]):
        near = (trial for trial in trials if scale * trial.custom_costs[cost] <= _TIMING_NOISE * ceiling)
        # The sizes should be well spread, so those that would also suit the size below come last.
        for each in map(
            network, sorted(near, key=lambda trial: scale * trial.custom_costs[cost] <= _TIMING_NOISE * floor)
        ):
            if fit.costs.of(each)[cost] <= ceiling and fit.costs.is_within_limits(each):
                chosen += [each] * (each not in chosen)
                break
    return chosen or list(islice(filter(fit.costs.is_within_limits, _last_resorts(fit, trials, plan)), 1))


def _last_resorts(fit: FitContext, trials: list[Trial], plan: Plan) -> Iterator[Architecture]:
    """If no trial met the limits: the cheapest trial and then the smallest cut, each on ever fewer pixels."""
    space, cheapest = plan.search_space, sorted(trials, key=lambda trial: trial.custom_costs[fit.costs.front_cost])[:1]
    smallest = least(space, lambda network: count(network, plan.target.classes).macs)
    for network in (*(space.architecture(t.picks) for t in cheapest), replace(smallest, resolution=space.resolution)):
        yield from (fit.at(network, size) for size in reversed(space.resolutions) if size <= network.resolution)


def train_sizes(fit: FitContext) -> None:
    parent = fit.find(fit.record.parent)
    assert parent is not None
    if fit.named(SIZES[0]) not in fit.record.sizes:
        chosen = zip(SIZES, _best_under(fit, _ceilings(fit), fit.as_donor(parent).architecture), strict=False)
        fit.progress.update(sizes=fit.record.sizes | {fit.named(size): network for size, network in chosen})
    sizes = {name: fit.record.sizes[name] for name in map(fit.named, SIZES) if name in fit.record.sizes}
    waiting = {name: network for name, network in sizes.items() if not fit.find(name)}
    deadline = time.perf_counter() + (_SIZES_SHARE if parent.donor else 1) * fit.progress.seconds_left
    for place, (name, network) in enumerate(waiting.items()):
        save_architecture(
            replace(network, name=name, donor=parent.donor), fit.progress.folder / "family" / f"{name}.json"
        )
        # A network that an earlier round trained goes on from there.
        again = [fit.find(other) for other, same in fit.record.sizes.items() if same == network]
        start = next(filter(None, reversed(again)), None) or fit.as_donor(parent)
        seconds = (deadline - time.perf_counter()) / (len(waiting) - place)
        train(fit, name, "searched", network, seconds, start, teacher_for(fit, parent.donor))
