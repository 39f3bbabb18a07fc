"""L, M and S: one chain, in which each is pruned from the one before."""

from typing import NamedTuple

from nas.architecture.value import Architecture
from nas.fitting.plan import constants as c
from nas.fitting.plan import pruning
from nas.fitting.plan.pruning import Source
from nas.fitting.plan.state import State
from nas.runs.fits.jobs import Load, Search, Train
from nas.runs.fits.record import PARENT_SEARCH, FittedModel


def search_for_parent(state: State) -> Search | None:
    if not state.estimates.has_space or state.record.searched_parent or state.past("search"):
        return None
    return Search(step="search", name=PARENT_SEARCH, seconds=c.SEARCH_SHARE * state.seconds_left)


def parent_of_sizes(state: State) -> Source | Load | None:
    record, networks = state.record, state.estimates.networks
    if own := record.own_model:
        return Source(own.name, state.estimates.architecture(own.name))
    if record.donor is None:
        best = max(_unpruned(state), key=lambda model: (model.accuracy, model.macs), default=None)
        return Source(best.name, state.estimates.architecture(best.name)) if best else None
    if record.searched_parent:
        return Source(record.donor, record.searched_parent)
    donor = pruning.parent_donor(record.donors)
    donor = record.donor if state.has_failed(donor) else donor
    return pruning.donor_as_parent(state, donor) if donor in networks else Load(step="size", name=donor)


def _unpruned(state: State) -> list[FittedModel]:
    """The networks of our own stages that were trained from scratch, also by an earlier release."""
    pruned, networks = {job.name for job in state.record.jobs if job.choice}, state.estimates.networks
    own = (model for model in state.record.students if isinstance(networks[model.name], Architecture))
    return [model for model in own if not model.donor and model.name not in pruned]


def _was_made_before(state: State) -> bool:
    earlier = (job for job in state.record.jobs if job.round < state.record.round)
    return any(job.step == "size" and job.kind == "Train" and not job.failed for job in earlier)


def next_size(state: State) -> Load | Train | None:
    is_first = not state.past("size", "Train")
    is_forced = is_first and _must_prune(state)
    if is_first and not is_forced and not _may_be_worthwhile(state):
        return None
    parent = parent_of_sizes(state)
    if not isinstance(parent, Source):
        return parent
    size = _plan_size(state, parent)
    if size is None:
        return None
    if is_forced:
        return size.job
    # A chain is begun only if there is time to do it well. One that has begun is finished even in haste.
    has_time = size.is_unhurried if is_first else state.estimates.steps_within(size.job.seconds, size.job.network) > 0
    return size.job if has_time and size.is_reachable else None


def _must_prune(state: State) -> bool:
    """Even if time is short: no model is within the limits, or the user has asked for trials."""
    is_asked_for = state.estimates.trials is not None and not _was_made_before(state)
    return is_asked_for or not state.within_limits


class _Size(NamedTuple):
    job: Train
    is_unhurried: bool  # it gets enough steps, at nearly the resolution that suits it
    is_reachable: bool


def _plan_size(state: State, parent: Source) -> _Size | None:
    """The largest of L, M and S that has not been tried."""
    size_limits = _size_limits(state, parent)
    waiting = list(size_limits)[len(state.past("size", "Train")) :]
    if not waiting:
        return None
    name = waiting[0]
    start, most_cost = parent, size_limits[name]
    resolutions = pruning.useful_resolutions(state, parent)
    if made := state.made("size"):  # it is pruned from the size before
        start = Source(made[-1].name, state.estimates.architecture(made[-1].name))
        most_cost = min(most_cost, c.LEAST_APART * made[-1].costs[state.estimates.front_cost])
        resolutions = [each for each in resolutions if each <= made[-1].resolution]
    seconds = _seconds_for_sizes(state) * c.SIZE_TIMES[name] / sum(c.SIZE_TIMES[each] for each in waiting)
    limits = pruning.limits_for(state, most_cost)
    suitable = _resolutions_for(state, parent, start, resolutions, limits)
    affordable = [each for each in suitable if pruning.has_time(state, start.network, each, limits, seconds)]
    resolution = max(affordable, default=suitable[0])
    if not (affordable or state.within_limits):  # one model within the limits comes before a chain
        seconds = state.seconds_left
    has_enough_pixels = resolution >= c.LEAST_RESOLUTION_SHARE * min(suitable[-1], c.BASE_RESOLUTION)
    return _Size(
        job=pruning.pruning_job(state, "size", name, parent, start, resolution, most_cost, seconds),
        is_unhurried=bool(affordable) and has_enough_pixels,
        is_reachable=pruning.can_reach(state, start.network, resolution, limits),
    )


def _may_be_worthwhile(state: State) -> bool:
    """Before its parent is loaded. An earlier round's chain is made again only with more to go on."""
    if state.seconds_left < 4 * len(c.SIZE_COSTS) * state.estimates.fixed_seconds:
        return False
    if not _was_made_before(state):
        return True
    has_news = bool(state.past("teach", "Teach") or state.made("parent"))
    return has_news or state.seconds_left >= c.WORTH_ANOTHER_CHAIN * state.spent_in_earlier_rounds


def _size_limits(state: State, parent: Source) -> dict[str, float]:
    """The most that each size may cost, largest first. Under a limit on that cost there is one size."""
    if limit := state.record.objective.limits.get(state.estimates.front_cost):
        return {"S": limit}
    if state.record.donor is None:
        base = c.SCRATCH_BASE * pruning.front_cost(state, parent.network, parent.network.resolution)
    else:
        base = pruning.front_cost(
            state, state.estimates.architecture(state.record.donor), pruning.base_resolution(state)
        )
    return {size: share * base for size, share in c.SIZE_COSTS.items()}


def _seconds_for_sizes(state: State) -> float:
    """That are left to them."""
    for_stock = c.STOCK_SHARE * (state.seconds_left + state.spent("size")) if state.record.donor else 0.0
    return max(0.0, state.seconds_left - for_stock)


def _resolutions_for(
    state: State, parent: Source, start: Source, resolutions: list[int], limits: dict[str, float]
) -> list[int]:
    """Ascending: those at which neither too much nor too little must be pruned, or else the nearest to that."""
    floor = min(c.SMALLEST_PRUNED, state.estimates.picture_size, resolutions[-1])
    usual = [each for each in resolutions if each >= floor]
    roomy = [each for each in usual if _keeps_enough(state, parent, each, limits)]
    if not roomy:
        # Half of a limit is left to spare, since the very smallest network is of no use.
        halved = {name: most / 2 for name, most in limits.items()}
        reaching = [each for each in resolutions if pruning.can_reach(state, parent.network, each, halved)]
        return [each for each in reaching if each <= usual[0]][-1:] or resolutions[:1]
    if start is parent:
        return roomy
    filling = [each for each in usual if pruning.share_kept(state, start.network, each, limits) <= 1 / c.LEAST_USED]
    return [each for each in roomy if each in filling] or filling[:1] or roomy[-1:]


def _keeps_enough(state: State, parent: Source, resolution: int, limits: dict[str, float]) -> bool:
    least = c.LEAST_KEPT_OF_MANY_PIXELS if resolution > c.MANY_PIXELS else c.LEAST_KEPT
    return pruning.share_kept(state, parent.network, resolution, limits) >= least
