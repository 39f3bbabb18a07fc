"""Planning one run of channel pruning: its parent, its resolution and its limits."""

from dataclasses import dataclass

from nas.architecture.value import Architecture
from nas.costs.built_in import FLASH, PARAMS
from nas.fitting.plan import constants as c
from nas.fitting.plan.state import State, errors
from nas.pruning.groups import Groups, without_hidden_layer
from nas.runs.fits.jobs import Choice, Step, Train


@dataclass(frozen=True)
class Source:
    """A network with trained weights, from which a run starts."""

    name: str  # of a donor, or of one of the fit's models
    network: Architecture


def parent_donor(donors: list[str]) -> str:
    """Of the default donors, the second: pruned to equal latency, MobileNetV4 ended 1 to 5 points above the others."""
    return donors[min(1, len(donors) - 1)]


def donor_as_parent(state: State, donor: str) -> Source:
    return Source(donor, without_hidden_layer(state.estimates.architecture(donor)))


def front_cost(state: State, network: Architecture, resolution: int) -> float:
    return state.estimates.cost(state.estimates.front_cost, state.estimates.at(network, resolution))


def base_resolution(state: State) -> int:
    """At which the cheapest donor sets the sizes' costs. It is higher where the probes show that detail is needed."""
    estimates, probes = state.estimates, state.probes_of(state.record.donor)
    most_values = estimates.input_at(estimates.picture_size).channels * c.BASE_RESOLUTION**2
    usual = [
        size
        for size in estimates.resolutions
        if size <= c.MOST_ENLARGED * estimates.picture_size and estimates.input_at(size).values <= 1.1 * most_values
    ]
    base = max(usual, default=estimates.resolutions[0])
    if not (up_to_base := [model for model in probes if model.resolution <= base]):
        return base
    best = state.record.best_of(probes)
    return best.resolution if errors(best) < c.NEEDS_DETAIL * min(map(errors, up_to_base)) else base


def useful_resolutions(state: State, parent: Source) -> list[int]:
    """Ascending, up to the highest that has been seen to help."""
    probes = state.probes_of(state.record.donor)
    if not probes:  # the parent was trained here, at its own size
        return sorted(
            {parent.network.resolution, *(s for s in state.estimates.resolutions if s < parent.network.resolution)}
        )
    highest = max(base_resolution(state), state.record.best_of(probes).resolution)
    return [size for size in state.estimates.resolutions if size <= highest]


def limits_for(state: State, most_cost: float) -> dict[str, float]:
    """The user's own, and this one on the front's cost."""
    limits, cost = state.record.objective.limits, state.estimates.front_cost
    return limits | {cost: min(most_cost, limits.get(cost, most_cost))}


def share_kept(state: State, network: Architecture, resolution: int, limits: dict[str, float]) -> float:
    """Under the tightest limit that fewer pixels would ease."""
    sized = state.estimates.at(network, resolution)
    return min(
        (most / state.estimates.cost(name, sized) for name, most in limits.items() if name not in (PARAMS, FLASH)),
        default=1.0,
    )


def can_reach(state: State, network: Architecture, resolution: int, limits: dict[str, float]) -> bool:
    smallest = Groups.of(state.estimates.at(network, resolution), state.estimates.classes).smallest()
    return all(state.estimates.cost(name, smallest) <= most for name, most in limits.items())


def has_time(state: State, start: Architecture, resolution: int, limits: dict[str, float], seconds: float) -> bool:
    kept = share_kept(state, start, resolution, limits)
    return state.estimates.steps_within(seconds, state.estimates.at(start, resolution), kept) >= state.enough_steps(
        kept
    )


def pruning_job(
    state: State,
    step: Step,
    name: str,
    parent: Source,
    start: Source,
    resolution: int,
    most_cost: float,
    seconds: float,
) -> Train:
    whole = front_cost(state, parent.network, resolution)
    limits = limits_for(state, min(most_cost, c.MOST_KEPT * whole))
    return Train(
        step=step,
        name=state.unused_name(name),
        kind="searched",
        network=state.estimates.at(start.network, resolution),
        start=start.name,
        teacher=state.teacher,
        seconds=seconds,
        most_epochs=state.most_epochs,
        limits=limits,
        choice=Choice(parent.name, resolution, limits[state.estimates.front_cost] / whole),
    )
