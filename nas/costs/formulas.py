"""Rough formulas for costs that are otherwise measured. Only their ratios are used, scaled to a measurement."""

from typing import Any

from nas.blocks.work import Work
from nas.costs.built_in import FLASH, MACS, MEMORY, PARAMS, STEP

FORWARD_SHARE = 0.28  # of a training step's time, as measured on MobileNets
# Nanoseconds for each unit of work, fitted to pruned MobileNets on one x86 core. They are right to about 20%.
_LATENCY = Work(0.097, 0.0174, 0.015, 0.086, 0, 1.9, 0)  # type: ignore[arg-type]
_LATENCY_CONSTANT = 34_600
_STEP = Work(5.55, 2.06, 0.3, 0, 160, 236, 568_000)  # type: ignore[arg-type]  # of a batch of 32
_STEP_CONSTANT = 8.6e6
_FLASH_OF_A_LAYER = 2000  # bytes, besides its weights
_SHARE_ALIVE = 0.2  # of a network's activations, in its largest block


def rough_cost(name: str, work: Work) -> Any:
    """In proportion to the cost. The work may hold arrays. A cost of the user's own is taken to be like latency."""
    if name == PARAMS:
        return work.params
    if name == MACS:
        return work.macs
    if name == MEMORY:
        return work.params + _SHARE_ALIVE * work.activations
    if name == FLASH:
        return work.params + _FLASH_OF_A_LAYER * work.layers
    if name == STEP:
        return _STEP_CONSTANT + _weighted(work, _STEP)
    return _LATENCY_CONSTANT + _weighted(work, _LATENCY)


def _weighted(work: Work, weights: Work) -> Any:
    return sum(amount * weight for amount, weight in zip(work, weights, strict=True))
