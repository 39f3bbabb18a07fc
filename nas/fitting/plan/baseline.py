"""The steps of a fit that starts from the user's own model, or from an earlier fit."""

from nas.architecture.value import Architecture
from nas.costs.built_in import STEP
from nas.fitting.plan import constants as c
from nas.fitting.plan.state import State
from nas.runs.fits.baseline import Predecessor
from nas.runs.fits.jobs import Measure, Probe, Train


def score_own_model(state: State) -> Probe | None:
    baseline = state.record.baseline
    if baseline is None or state.record.own_model:
        return None
    network = state.estimates.at(baseline.network, baseline.network.resolution)
    return Probe(step="baseline", name=baseline.name, donor=baseline.source, network=network, pictures=c.FEWEST_PROBED)


def next_update(state: State) -> Measure | Probe | Train | None:
    """The main models share the time by their step times. The others get what those have no use for."""
    tried = len(state.past("update", "Train") + state.past("update", "Probe"))
    # In a later round, those that there was no time for come first.
    made_before = {job.name for job in state.record.jobs if job.round < state.record.round and not job.failed}
    waiting = sorted(state.record.predecessors, key=lambda each: each.name in made_before or not each.is_main)[tried:]
    if not waiting:
        return None
    model, estimates = waiting[0], state.estimates
    network = estimates.at(model.network, model.network.resolution)
    if not isinstance(network, Architecture) and network not in estimates.measured[STEP]:
        return Measure(step="update", name=model.name, network=network)
    if model.kind == "probe" and model.donor and not state.record.find(model.name):
        pictures = min(estimates.pictures, c.FEWEST_PROBED)
        seconds = estimates.fixed_seconds + estimates.forward_seconds(network, pictures + estimates.held_out)
        job = Probe(step="update", name=model.name, donor=model.donor, network=network, pictures=pictures)
        return job if seconds <= state.seconds_left or not state.record.students else None
    seconds = _seconds_for_first(state, waiting)
    if estimates.steps_within(seconds, network) <= 0 and state.record.students:
        return None
    return Train(
        step="update",
        name=state.unused_name(model.name),
        kind="finetuned" if model.kind == "probe" else model.kind,
        network=network,
        start=model.name,
        teacher=state.teacher,
        seconds=seconds,
        most_epochs=state.most_epochs,
        limits=state.record.objective.limits if model.kind == "searched" else {},
    )


def _seconds_for_first(state: State, waiting: list[Predecessor]) -> float:
    """It shares the time with as many of the next main ones as can all be trained properly."""
    estimates, first = state.estimates, waiting[0]
    others = [each for each in waiting[1:] if each.is_main and isinstance(each.network, Architecture)]
    weights = [estimates.step_seconds(each.network) for each in (first, *others)]
    for count in range(len(weights), 1, -1):
        seconds = state.seconds_left * weights[0] / sum(weights[:count])
        if estimates.steps_within(seconds, first.network) >= state.enough_steps():
            return seconds
    return state.seconds_left
