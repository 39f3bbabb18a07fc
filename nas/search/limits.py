"""Refusing, before any training, limits that no network of the space can meet."""

from collections.abc import Callable, Mapping
from functools import partial

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.costs.built_in import BUILT_IN_COSTS, COUNTED_COSTS, LATENCY, MACS, MEMORY
from nas.costs.reward import Objective
from nas.device.runtime import unless_out_of_memory
from nas.runs.conditions import Workload
from nas.space.space import SearchSpace
from nas.timing.custom import CostFunction


def least(space: SearchSpace, measure: Callable[[Architecture], float]) -> Architecture:
    """The network that minimises `measure`, by coordinate descent from the first value of each choice."""
    picks = {name: values[0] for name, values in space.choices.items()}
    while True:
        before = dict(picks)
        for name, values in space.choices.items():
            picks[name] = min(values, key=lambda value: measure(space.architecture({**picks, name: value})))
        if picks == before:
            return space.architecture(picks)


def refuse_impossible_limits(
    objective: Objective,
    space: SearchSpace,
    target: Workload,
    step_ms: Callable[[Architecture], float],
    costs: Mapping[str, CostFunction],
) -> None:
    counts: dict[str, Callable[[Architecture], float]] = {
        **{name: partial(counted, classes=target.classes) for name, counted in COUNTED_COSTS.items()},
        "layers": lambda network: sum(b.expansion * (2 if b.se else 1) * b.kernel for b in network.blocks()),
    }
    # A measured cost is judged on the networks that are least by two counts. Which is better depends on the device.
    stand_ins = {"step_ms": (MACS, "layers"), LATENCY: (MACS, MEMORY)}
    measures = {**counts, "step_ms": step_ms, LATENCY: lambda network: costs[LATENCY](network, target)}
    for name in filter(objective.limits.__contains__, BUILT_IN_COSTS):
        networks = {least(space, counts[each]) for each in stand_ins.get(name, (name,))}
        with unless_out_of_memory():
            value, _, closest = min((measures[name](network), network.id, network) for network in networks)
            broken = objective.broken_limit(0, None, {name: value})
            advice = "Raise the limit, or use a space of smaller networks"
            require(not broken, f"no network in the space will do. The closest is {closest}: {broken}. {advice}")
