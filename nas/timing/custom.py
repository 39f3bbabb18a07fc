"""Costs that are measured only when asked for: those of serving, and the user's own."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.costs.built_in import BUILT_IN_COSTS, COUNTED_COSTS, LATENCY, SERVING_COSTS
from nas.costs.timed import Timed
from nas.runs.conditions import Workload

CostFunction = Callable[[Architecture, Workload], float]

_COSTS: dict[str, CostFunction] = {}


def register_cost(name: str, measure: CostFunction) -> None:
    """Make a cost available to a search's `cost_weights` and `cost_limits`.

    `measure` is called for each candidate before training, while the device is idle. It gives a number above 0.
    """
    require(bool(re.fullmatch(r"[a-z][a-z0-9_]*", name)), f"{name!r} must be in lower case, such as memory_mb")
    require(name not in BUILT_IN_COSTS, f"{name} is a built-in cost. Choose another name")
    require(callable(measure), f"the cost {name} needs a function that takes an Architecture and a Workload")
    _COSTS[name] = measure


def cost_functions(names: Iterable[str], latency: CostFunction | None = None) -> dict[str, CostFunction]:
    counted = {name: partial(_counted, name) for name in SERVING_COSTS if name in COUNTED_COSTS}
    known: dict[str, CostFunction] = {**_COSTS, **counted, **({LATENCY: latency} if latency else {})}
    for name in names:
        require(
            name in known,
            f"there is no cost named {name} (registered: {', '.join(_COSTS) or 'none'}). Call nas.register_cost() "
            "first, or pass the Python file that does so as --plugin FILE",
        )
    return {name: known[name] for name in names}


def _counted(name: str, network: Architecture, workload: Workload) -> float:
    return COUNTED_COSTS[name](network, workload.classes)


def measure_costs(
    functions: Mapping[str, CostFunction], architecture: Architecture, workload: Workload
) -> dict[str, float]:
    return {name: _positive(name, measure(architecture, workload)) for name, measure in functions.items()}


def _positive(name: str, value: float) -> float:
    is_number = hasattr(value, "__float__")
    require(is_number and 0 < float(value) < math.inf, f"the cost {name} gave {value!r}, not a finite number above 0")
    return value if isinstance(value, Timed) else float(value)
