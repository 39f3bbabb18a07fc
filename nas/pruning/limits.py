"""The limits that channel pruning works to, and how it predicts a cost between measurements."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.costs.reward import Objective
from nas.pruning.groups import Groups


class Limit(NamedTuple):
    most: float
    measure: Callable[[Architecture], float]


Limits = Mapping[str, Limit]  # by the cost's name


def costs_of(network: Architecture, limits: Limits) -> dict[str, float]:
    return {name: limit.measure(network) for name, limit in limits.items()}


def is_within(costs: Mapping[str, float | np.ndarray], limits: Limits) -> bool:
    return all(costs[name] <= limit.most for name, limit in limits.items())


def refuse_unreachable(parent: Architecture, classes: int, objective: Objective, limits: Limits) -> None:
    """Before any training, since pruning would otherwise find it out at the end."""
    if not limits:
        return
    smallest = Groups.of(parent, classes).smallest()
    broken = objective.broken_limit(0, None, costs_of(smallest, limits))
    require(
        not broken,
        f"no network will do. With {parent.name} pruned as far as it goes at {parent.resolution} px, {broken}. "
        "Raise the limit, or lower --resolution",
    )
