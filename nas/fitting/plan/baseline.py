"""The steps of a fit that starts from the user's own model, or from an earlier fit."""

from nas.architecture.value import Architecture
from nas.costs.built_in import STEP
from nas.fitting.plan import constants as c
from nas.fitting.plan.scouting import probed_pictures
from nas.fitting.plan.state import State
from nas.runs.fits.baseline import Predecessor
from nas.runs.fits.jobs import Kind, Measure, Probe, Train


def score_own_model(state: State) -> Probe | None:
    """It keeps its own classifier, so the pictures serve only its measure of novelty."""
    baseline = state.record.baseline
    if baseline is None or state.record.own_model:
        return None
    network = state.estimates.at(baseline.network, baseline.network.resolution)
    return Probe(step="baseline", name=baseline.name, donor=baseline.source, network=network, pictures=c.FEWEST_PROBED)


def next_update(state: State) -> Measure | Probe | Train | None:
    """The main models share the time by their step times. The others get what those have no use for."""
    if not (waiting := _waiting(state)):
        return None
    model, network, estimates = waiting[0], waiting[0].network, state.estimates
    if network not in estimates.measured[STEP] and not state.record.find(model.name) and _needs_timing(state, model):
        return Measure(step="update", name=model.name, network=network)
    is_pruned = model.kind == "searched" or _must_be_pruned(state, model)
    if model.kind == "probe" and not is_pruned and not state.record.find(model.name):
        pictures = probed_pictures(state)
        seconds = estimates.fixed_seconds + estimates.forward_seconds(network, pictures + estimates.held_out)
        job = Probe(step="update", name=model.name, donor=model.name, network=network, pictures=pictures)
        return job if seconds <= state.seconds_left or not state.record.students else None
    seconds = _seconds_for_first(state, waiting)
    if estimates.steps_within(seconds, network) <= 0 and state.record.students:
        return None
    kind: Kind = "finetuned" if model.kind == "probe" else model.kind
    # An earlier round may have trained the same network on already.
    same = [each for each in state.record.students if estimates.networks[each.name] == network]
    return Train(
        step="update",
        name=state.unused_name(model.name if kind == model.kind else model.name.removesuffix("-probe")),
        kind="searched" if is_pruned else kind,
        network=network,
        start=max(same, key=lambda each: each.accuracy).name if same else model.name,
        teacher=state.teacher,
        seconds=seconds,
        most_epochs=state.most_epochs,
        limits=state.record.objective.limits if is_pruned else {},
    )


def _waiting(state: State) -> list[Predecessor]:
    """Those that this round has not tried. Their order stays the same throughout a round."""
    record = state.record
    made_before = {job.name for job in record.jobs if job.round < record.round and job.kind in ("Probe", "Train")}

    def can_wait(model: Predecessor) -> bool:
        return model.name in made_before or not model.is_main

    tried = [job for job in state.past("update") if job.kind != "Measure" or job.failed]
    return sorted(record.predecessors, key=can_wait)[len(tried) :]


def _needs_timing(state: State, model: Predecessor) -> bool:
    """The step of one of our own networks can be predicted, but whether it is within a limit should be measured."""
    return not isinstance(model.network, Architecture) or bool(state.record.objective.limits)


def _must_be_pruned(state: State, model: Predecessor) -> bool:
    """A stock network is, if the limits have become tighter and no model meets them yet."""
    if state.within_limits or not isinstance(model.network, Architecture):
        return False
    return not state.should_be_within_limits(model.network)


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
