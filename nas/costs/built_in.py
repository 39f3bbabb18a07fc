"""The costs that stepnas knows by name. Limits, their messages, the sampler and `nas show` all read this table."""

from collections.abc import Callable
from typing import NamedTuple

from nas.costs.counts import count, serving_memory_mb
from nas.graphs.footprint import flash_kb, ram_kb


class BuiltInCost(NamedTuple):
    limit: str  # the field of Objective that limits it, which also names the flag
    phrase: str  # for a value, in a message
    counted: Callable[..., float] | None = None  # from a `network` and its `classes`, unless it is timed


LATENCY, MACS, MEMORY, PARAMS, STEP = "latency_ms", "macs", "serving_memory_mb", "params", "step_ms"
RAM, FLASH = "ram_kb", "flash_kb"  # of the all-integer LiteRT file
BUILT_IN_COSTS = {
    PARAMS: BuiltInCost("max_params", "{:,.0f} parameters", lambda network, classes: count(network, classes).params),
    LATENCY: BuiltInCost("max_latency_ms", "a latency of {:.3g} ms"),
    MACS: BuiltInCost("max_macs", "{:,.0f} MACs", lambda network, classes: count(network, classes).macs),
    MEMORY: BuiltInCost("max_memory_mb", "{:.3g} MB", serving_memory_mb),
    RAM: BuiltInCost("max_ram_kb", "{:,.0f} kB of RAM", ram_kb),
    FLASH: BuiltInCost("max_flash_kb", "{:,.0f} kB of flash", flash_kb),
    STEP: BuiltInCost("max_step_ms", "{:.3g} ms a step"),
}
COUNTED_COSTS = {name: cost.counted for name, cost in BUILT_IN_COSTS.items() if cost.counted}
# These are worked out only on request, so they are kept in Cost.custom with the user's own.
SERVING_COSTS = [name for name in BUILT_IN_COSTS if name not in (PARAMS, STEP)]
