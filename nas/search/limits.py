"""Refusing, before any training, limits that no network of the space can meet."""

from collections.abc import Callable, Mapping

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.costs.counts import count
from nas.costs.reward import SERVING_COSTS, Objective
from nas.device.runtime import unless_out_of_memory
from nas.runs.conditions import Workload
from nas.space.space import SearchSpace
from nas.timing.custom import ARITHMETIC, CostFunction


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
    advice = "Raise the limit, or use a space of smaller networks"
    if objective.max_params is not None:
        smallest = least(space, lambda network: count(network, target.classes).params)
        broken = objective.broken_limit(count(smallest, target.classes).params)
        require(not broken, f"no network in the space is small enough. The closest is {smallest}: {broken}. {advice}")
    for name in (name for name in SERVING_COSTS if name in objective.limits):
        # Latency is judged on the networks with the fewest MACs and the least memory.
        stand_ins = [ARITHMETIC[name]] if name in ARITHMETIC else ARITHMETIC.values()
        networks = {least(space, lambda network, f=f: f(network, target)) for f in stand_ins}  # type: ignore[misc]
        value, _, smallest = min((costs[name](network, target), network.id, network) for network in networks)
        broken = objective.broken_limit(0, None, {name: value})
        require(not broken, f"no network in the space is cheap enough. The closest is {smallest}: {broken}. {advice}")
    if objective.max_step_ms is not None:
        # The fewest operations and the fewest layers: which is faster depends on the device.
        candidates = {
            least(space, lambda network: count(network, target.classes).macs),
            least(
                space,
                lambda network: sum(
                    block.expansion * (2 if block.se else 1) * block.kernel for block in network.blocks()
                ),
            ),
        }
        with unless_out_of_memory():
            ms, _, fastest = min((step_ms(network), network.id, network) for network in candidates)
            broken = objective.broken_limit(0, ms)
            require(not broken, f"no network in the space is fast enough. The closest is {fastest}: {broken}. {advice}")
