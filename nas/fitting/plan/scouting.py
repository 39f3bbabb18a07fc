"""Scouting: a linear probe on each frozen donor, at a few resolutions, cheapest first."""

from collections.abc import Iterator

from nas.architecture.value import Architecture
from nas.fitting.plan import constants as c
from nas.fitting.plan.state import State, errors, short_name
from nas.runs.fits.jobs import Load, Probe
from nas.runs.fits.record import FittedModel


def next_probe(state: State) -> Load | Probe | None:
    if not state.record.donors:
        return None
    first, *others = state.record.donors
    if first not in state.estimates.networks:
        return Load(step="scout", name=first)
    for size in _rising_sizes(state, first):
        job = _probe(state, first, size)
        if state.is_taken(job.name):
            continue
        if not state.probes_of(first) or _has_time(state, job):  # the first is always made
            return job
        break
    if not state.probes_of(first):
        return None
    return next(filter(None, (_probe_of_larger_donor(state, donor) for donor in others)), None)


def _rising_sizes(state: State, donor: str) -> Iterator[int]:
    sizes, own_size = state.estimates.resolutions, state.estimates.picture_size
    # If no size meets the limits, pruning must, and that can usually afford more pixels than the fewest.
    smallest = min(c.SMALLEST_SCOUTED, own_size, sizes[-1], _largest_within_limits(state, donor) or sizes[-1])
    for size in (size for size in sizes if size >= smallest):
        before = [model for model in state.probes_of(donor) if model.resolution < size]
        if size > own_size and not _still_gains(state, before, c.WORTH_ENLARGING):
            return
        if size > c.USUAL_LARGEST and not (_is_at_chance(state) or _still_gains(state, before, c.WORTH_GOING_PAST)):
            return
        yield size


def _still_gains(state: State, probes: list[FittedModel], share: float) -> bool:
    """Whether the last step up in size left under this share of the errors."""
    if len(probes) < 2:
        return True
    smaller, larger = probes[-2:]
    if state.record.has_few_pictures and smaller.left_out and larger.left_out:
        return larger.left_out.loss < share * smaller.left_out.loss
    return errors(larger) < share * errors(smaller)


def _is_at_chance(state: State) -> bool:
    return not any(map(state.record.beats_chance, state.record.models))


def _probe_of_larger_donor(state: State, donor: str) -> Load | Probe | None:
    """What resolution buys is known by now, so it gets the best one that there is time for."""
    if state.has_failed(donor):
        return None
    if donor not in state.estimates.networks:
        # Loading and the cheapest probe each take about twice the fixed seconds.
        has_time = _seconds_to_scout(state, is_within_limits=True) > 4 * state.estimates.fixed_seconds
        return Load(step="scout", name=donor) if has_time else None
    best = state.record.best_of(state.probes_of(state.record.donor)).resolution
    jobs = [_probe(state, donor, size) for size in reversed(state.estimates.resolutions) if best / 2 < size <= best]
    wanted = [job for job in jobs if state.is_taken(job.name) or _has_time(state, job)][:1]
    if state.record.objective.limits and (within := _largest_within_limits(state, donor)):
        wanted.append(_probe(state, donor, min(within, best)))
    return next((job for job in wanted if not state.is_taken(job.name) and _has_time(state, job)), None)


def _network(state: State, donor: str, size: int) -> Architecture:
    return state.estimates.at(state.estimates.architecture(donor), size)


def _largest_within_limits(state: State, donor: str) -> int | None:
    if not state.record.models:  # nothing has been measured yet
        return None
    sizes = reversed(state.estimates.resolutions)
    return next((size for size in sizes if state.should_be_within_limits(_network(state, donor, size))), None)


def probed_pictures(state: State) -> int:
    if state.estimates.on_gpu:
        return min(state.estimates.pictures, c.MOST_PROBED_ON_GPU)
    wanted = max(c.FEWEST_PROBED, round(c.PROBED_A_SECOND * state.record.budget_seconds))
    return min(state.estimates.pictures, c.MOST_PROBED, wanted)


def _probe(state: State, donor: str, size: int) -> Probe:
    name, network = f"{short_name(donor)}-{size}-probe", _network(state, donor, size)
    return Probe(step="scout", name=name, donor=donor, network=network, pictures=probed_pictures(state))


def _has_time(state: State, job: Probe) -> bool:
    assert isinstance(job.network, Architecture)
    return _probe_seconds(state, job.network) <= _seconds_to_scout(state, state.should_be_within_limits(job.network))


def _seconds_to_scout(state: State, is_within_limits: bool) -> float:
    """That are left of scouting's share."""
    spent = state.spent("scout")
    whole = spent + state.seconds_left
    if _is_at_chance(state):
        return c.SCOUT_SHARE_AT_CHANCE * whole - spent
    if not is_within_limits:
        short = c.SHORT_SCOUT_SHARE_OVER_LIMITS
    elif probed_pictures(state) < state.estimates.pictures:
        short = c.SHORT_SCOUT_SHARE_OF_SUBSET
    else:
        short = c.SHORT_SCOUT_SHARE
    return max(c.SCOUT_SHARE * whole, min(short * whole, c.SHORT_SCOUT_SECONDS)) - spent


def _probe_seconds(state: State, network: Architecture) -> float:
    estimates, pictures = state.estimates, probed_pictures(state) + state.estimates.held_out

    def expected(network: Architecture) -> float:
        return estimates.fixed_seconds + estimates.forward_seconds(network, pictures)

    # The latest probe corrects the estimate. The first does not, since it paid for starting up.
    latest = [job for job in state.past("scout", "Probe")[1:] if job.name in estimates.networks][-1:]
    correction = latest[0].seconds / expected(estimates.architecture(latest[0].name)) if latest else 1.0
    return correction * expected(network)
