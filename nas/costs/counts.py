"""Trainable parameters and multiply-accumulates (convolutions and linear layers), without building the network."""

import math
from functools import lru_cache
from typing import NamedTuple

from nas.architecture.input import InputSpec
from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.blocks.block import Ends
from nas.blocks.work import Work, total, work_of


class Counts(NamedTuple):
    params: int
    macs: int


def count(architecture: Architecture, classes: int) -> Counts:
    blocks = architecture.blocks()
    ends = work_of_ends(architecture.ends, architecture.input, blocks[-1].output_shape, classes)
    work = total([ends, *map(registry.work, blocks)])
    return Counts(work.params, work.macs)


@lru_cache(maxsize=4096)
def work_of_ends(ends: Ends, input: InputSpec, last_shape: tuple[int, int, int], classes: int) -> Work:
    """Of the stem, head and classifier. `last_shape` is that of the last block's output."""
    weights = ends.pooled * ends.hidden + ends.features * classes
    return total(
        [
            work_of([ends.stem], input.height, input.width),
            work_of([ends.head] if ends.head else [], *last_shape[1:]),
            Work(params=weights + ends.hidden + classes, pointwise_macs=weights),
        ]
    )


def serving_memory_mb(architecture: Architecture, classes: int) -> float:
    """The fp32 weights plus the largest block's activations for one picture, without the runtime's own memory."""
    blocks = architecture.blocks()
    stem = architecture.input.values + math.prod(blocks[0].input_shape) * (4 if architecture.stem.has_pool else 1)
    most = max(math.prod(block.input_shape) + registry.work(block).activations for block in blocks)
    return 4e-6 * (count(architecture, classes).params + max(stem, most))
