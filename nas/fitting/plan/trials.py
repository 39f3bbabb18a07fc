"""Optuna spends the time that is left on further runs of pruning. Each trial is a finished model."""

from itertools import islice

from nas.costs.reward import Cost
from nas.fitting.plan import constants as c
from nas.fitting.plan import pruning, sizes
from nas.fitting.plan.pruning import Source
from nas.fitting.plan.state import State
from nas.runs.fits.jobs import Choice, Ending, Load, PastJob, Train
from nas.runs.fits.record import FittedModel
from nas.search.samplers.pruning_runs import proposals


def next_trial(state: State) -> Load | Train | None:
    runs = _runs(state)
    if not runs or ending(state) != "time" or state.seconds_left < 4 * state.estimates.fixed_seconds:
        return None
    first = sizes.parent_of_sizes(state)
    if not isinstance(first, Source):
        return Load(step="trial", name=first.name) if first else None
    parents = _parents(state, first)
    useful = pruning.useful_resolutions(state, first)
    lowest = min(c.SMALLEST_SCOUTED, *(choice.resolution for choice, _ in runs))
    resolutions = [size for size in useful if size >= lowest] or useful
    seed = state.estimates.seed + len(state.record.jobs)
    choices = proposals(_rewards(state, runs), list(parents), resolutions, (c.LEAST_KEPT_IN_TRIAL, c.MOST_KEPT), seed)
    jobs = (_job(state, parents[choice.parent], choice) for choice in islice(choices, c.MOST_PROPOSALS))
    return next(filter(None, jobs), None)


def ending(state: State) -> Ending:
    """Why there is no next trial, if there is none."""
    if state.estimates.trials is not None:
        return "trials" if state.record.trials >= state.estimates.trials else "time"
    latest = state.past("trial", "Train")[-c.PATIENCE :]
    return "no gain" if len(latest) == c.PATIENCE and not any(_has_paid(state, job) for job in latest) else "time"


def _has_paid(state: State, job: PastJob) -> bool:
    """Whether its model is clearly more accurate than every earlier one that is no slower."""
    models, cost = state.within_limits, state.estimates.front_cost
    if (model := state.record.find(job.name)) not in models:
        return False
    earlier = [other for other in models[: models.index(model)] if cost in other.costs]
    rivals = [other for other in earlier if other.costs[cost] <= model.costs[cost]]
    fastest = sorted(earlier, key=lambda other: other.costs[cost])[:1]  # being faster still is not enough
    return all(model.accuracy >= other.accuracy + c.PAYING_GAIN for other in rivals or fastest)


def _runs(state: State) -> list[tuple[Choice, FittedModel]]:
    """Every run of pruning so far, with the sizes' own."""
    return [(job.choice, model) for job in state.record.jobs if job.choice and (model := state.record.find(job.name))]


def _rewards(state: State, runs: list[tuple[Choice, FittedModel]]) -> list[tuple[Choice, float]]:
    def cost(model: FittedModel) -> Cost:
        return Cost(model.step_ms, model.params, model.costs)

    baseline = cost(runs[0][1])
    return [(choice, state.record.objective.reward(model.accuracy, cost(model), baseline)) for choice, model in runs]


def _parents(state: State, first: Source) -> dict[str, Source]:
    """The sizes' own parent, and every other donor that has been scouted."""
    donors = [] if state.record.searched_parent else [d for d in state.record.donors if state.probes_of(d)]
    return {donor: pruning.donor_as_parent(state, donor) for donor in donors} | {first.name: first}


def _job(state: State, parent: Source, choice: Choice) -> Train | None:
    """None if the choice cannot be carried out well."""
    most_cost = choice.share * pruning.front_cost(state, parent.network, choice.resolution)
    limits, seconds = pruning.limits_for(state, most_cost), state.seconds_left
    if state.estimates.trials is not None:
        seconds /= state.estimates.trials - state.record.trials
    is_roomy = pruning.share_kept(state, parent.network, choice.resolution, limits) >= c.LEAST_KEPT_IN_TRIAL
    is_like_a_run = any(run.resolution == choice.resolution and run.parent == choice.parent for run, _ in _runs(state))
    if not ((is_roomy or is_like_a_run) and pruning.can_reach(state, parent.network, choice.resolution, limits)):
        return None
    if not pruning.has_time(state, parent.network, choice.resolution, limits, seconds):
        return None
    name = f"trial-{state.record.trials + 1}"
    return pruning.pruning_job(state, "trial", name, parent, parent, choice.resolution, most_cost, seconds)
