"""Fine-tuning without pruning: the user's references, the sizes' stock rivals, and the most promising model."""

import math

from nas.architecture.specs import ModelSpec
from nas.costs.built_in import STEP
from nas.data.pictures.survey import same_area
from nas.fitting.plan import constants as c
from nas.fitting.plan import pruning
from nas.fitting.plan.state import State, errors, short_name
from nas.runs.fits.jobs import Load, Measure, Step, Train
from nas.runs.fits.record import FittedModel


def next_reference(state: State) -> Load | Measure | Train | None:
    estimates = state.estimates
    for name in state.record.references:
        if state.record.find(name) or state.has_failed(name):
            continue
        if name not in estimates.networks:
            return Load(step="reference", name=name)
        networks = [estimates.at(estimates.networks[name], size) for size in _reference_sizes(state, name)]
        if networks[0] not in estimates.measured[STEP]:
            return Measure(step="reference", name=name, network=networks[0])
        seconds, steps = c.REFERENCE_SHARE * state.seconds_left, c.REFERENCE_EPOCHS * estimates.steps_in_epoch
        affordable = [network for network in networks if estimates.steps_within(seconds, network) >= steps]
        return Train(
            step="reference",
            name=name,
            kind="finetuned",
            network=(affordable or networks[:1])[-1],
            start=name,
            teacher=None,
            seconds=seconds,
            most_epochs=state.most_epochs,
        )
    return None


def _reference_sizes(state: State, name: str) -> list[int]:
    estimates, network = state.estimates, state.estimates.networks[name]
    if getattr(network, "fixed_size", False):
        return [same_area(network.resolution, state.record.input.shape[1:])]
    lowest = min(c.SMALLEST_SCOUTED, estimates.picture_size)
    highest = min(c.USUAL_LARGEST, c.MOST_ENLARGED * estimates.picture_size)
    return [size for size in estimates.resolutions if lowest <= size <= highest] or estimates.resolutions[:1]


def next_stock_rival(state: State) -> Train | None:
    """The cheapest donor at about each size's cost, with the same teacher, so that pruning is credited fairly.

    They are trained at rising resolutions, each from the one before.
    """
    donor, sizes = state.record.donor, state.made("size")
    if donor is None or not sizes or not (probes := state.probes_of(donor)):
        return None
    network = state.estimates.architecture(donor)
    resolutions = sorted({_resolution_at_cost_of(state, size, donor) for size in sizes})
    if not (waiting := resolutions[len(state.past("stock", "Train")) :]):
        return None
    seconds = min(state.seconds_left, state.spent("size") - state.spent("stock"))
    for count in range(len(waiting), 0, -1):  # if time is short, the slowest go without
        own_seconds = seconds * waiting[0] / sum(waiting[:count])
        if _has_time(state, rival := state.estimates.at(network, waiting[0]), own_seconds):
            nearest = min(probes, key=lambda probe: abs(probe.resolution - rival.resolution))
            start = (state.made("stock") or [nearest])[-1]
            return _fine_tune(state, "stock", f"{short_name(donor)}-{rival.resolution}", rival, start, own_seconds)
    return None


def _resolution_at_cost_of(state: State, model: FittedModel, donor: str) -> int:
    network, cost = state.estimates.architecture(donor), model.costs[state.estimates.front_cost]
    floor = min(c.SMALLEST_SCOUTED, state.estimates.picture_size, state.estimates.resolutions[-1])
    resolutions = [size for size in state.estimates.resolutions if size >= floor]
    return min(resolutions, key=lambda size: abs(math.log(pruning.front_cost(state, network, size) / cost)))


def tune_most_promising(state: State) -> Train | None:
    """Without sizes, the time that is left goes to the model that should end the most accurate.

    With them, some goes to a probe that should overtake every model.
    """
    models, has_sizes = state.within_limits, any(model.kind == "searched" for model in state.record.models)
    seconds = state.seconds_left * (c.FINISH_SHARE if has_sizes else 1)
    affordable = [model for model in models if _has_time(state, state.estimates.networks[model.name], seconds)]
    if state.past("finish") or not affordable:
        return None
    gain = _gain_from_tuning(state)
    best = min(affordable, key=lambda model: (errors(model) * (gain if model.kind == "probe" else 1), model.macs))
    is_promising = best.kind == "probe" and gain * errors(best) < min(map(errors, models))
    if best.accuracy == 1 or (has_sizes and not is_promising):
        return None
    name = best.name.removesuffix("-probe") if best.kind == "probe" else f"{best.name}-longer"
    return _fine_tune(state, "finish", name, state.estimates.networks[best.name], best, seconds)


def _gain_from_tuning(state: State) -> float:
    """The share of a probe's errors that should be left after fine-tuning, going by the stock networks so far."""
    networks, students = state.estimates.networks, state.record.students
    probes = {networks[model.name]: model for model in students if model.kind == "probe"}
    shares = [
        errors(model) / errors(probes[networks[model.name]])
        for model in students
        if model.kind == "finetuned" and networks[model.name] in probes
    ]
    return (sum(shares) / len(shares)) ** c.HASTY_GAIN if shares else 1.0


def _has_time(state: State, network: ModelSpec, seconds: float) -> bool:
    """A fine-tune that is too short to pass its probe is not kept, so a third of the usual steps is worth trying."""
    return state.estimates.steps_within(seconds, network) >= state.enough_steps() / 3


def _fine_tune(state: State, step: Step, name: str, network: ModelSpec, start: FittedModel, seconds: float) -> Train:
    return Train(
        step=step,
        name=state.unused_name(name),
        kind="finetuned" if start.kind == "probe" else start.kind,
        network=network,
        start=start.name,
        teacher=state.teacher,
        seconds=seconds,
        most_epochs=state.most_epochs,
    )
