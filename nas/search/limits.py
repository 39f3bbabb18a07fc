"""Refusing, before any training, limits that no network of the space can meet."""

from collections.abc import Callable, Mapping

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.costs.counts import count
from nas.costs.reward import LATENCY, MACS, SERVING_COSTS, Objective
from nas.device.runtime import unless_out_of_memory
from nas.runs.conditions import Workload
from nas.space.space import SearchSpace
from nas.timing.custom import ARITHMETIC, CostFunction


def least(space: SearchSpace, measure: CostFunction, workload: Workload) -> Architecture:
    """The network that minimises `measure`, by coordinate descent from the first value of each choice."""
    picks = {name: values[0] for name, values in space.choices.items()}
    while True:
        before = dict(picks)
        for name, values in space.choices.items():
            picks[name] = min(values, key=lambda value: measure(space.architecture({**picks, name: value}), workload))
        if picks == before:
            return space.architecture(picks)


def refuse_impossible_limits(
    objective: Objective,
    space: SearchSpace,
    target: Workload,
    step_ms: Callable[[Architecture], float],
    costs: Mapping[str, CostFunction],
) -> None:
    def params(network: Architecture, _: Workload) -> float:
        return count(network, target.classes).params

    def layers(network: Architecture, _: Workload) -> float:
        return sum(block.expansion * (2 if block.se else 1) * block.kernel for block in network.blocks())

    measures = {"params": params, "step_ms": lambda network, _: step_ms(network), **costs}
    # A measured cost is judged on the networks that are least by these counts. Which is best depends on the device.
    counts: dict[str, list[CostFunction]] = {
        "params": [params],
        "step_ms": [ARITHMETIC[MACS], layers],
        LATENCY: list(ARITHMETIC.values()),
    }
    for name in (name for name in ("params", *SERVING_COSTS, "step_ms") if name in objective.limits):
        networks = {least(space, each, target) for each in counts.get(name) or [ARITHMETIC[name]]}
        with unless_out_of_memory():
            value, _, closest = min((measures[name](network, target), network.id, network) for network in networks)
            broken = objective.broken_limit(0, None, {name: value})
            advice = "Raise the limit, or use a space of smaller networks"
            require(
                not broken, f"no network in the space is within the limit. The closest is {closest}: {broken}. {advice}"
            )
