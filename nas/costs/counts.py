"""Trainable parameters and multiply-accumulates (convolutions and linear layers), without building the network."""

import math
from typing import NamedTuple

from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.blocks.work import Work, total, work_of


class Counts(NamedTuple):
    params: int
    macs: int


def count(architecture: Architecture, classes: int) -> Counts:
    work = work_of_network(architecture, classes)
    return Counts(work.params, work.macs)


def work_of_network(network: Architecture, classes: int) -> Work:
    return total([work_of_ends(network, classes), *map(registry.work, network.blocks())])


def work_of_ends(network: Architecture, classes: int) -> Work:
    """Of the stem, head and classifier."""
    ends, (_, *last_sides) = network.ends, network.blocks()[-1].output_shape
    weights = ends.pooled * ends.hidden + ends.features * classes
    return total(
        [
            work_of([ends.stem], network.input.height, network.input.width),
            work_of([ends.head] if ends.head else [], *last_sides),
            Work(params=weights + ends.hidden + classes, pointwise_macs=weights),
        ]
    )


def serving_memory_mb(architecture: Architecture, classes: int) -> float:
    """The fp32 weights plus the largest block's activations for one picture, without the runtime's own memory."""
    blocks = architecture.blocks()
    stem = architecture.input.values + math.prod(blocks[0].input_shape) * (4 if architecture.stem.has_pool else 1)
    most = max(math.prod(block.input_shape) + registry.work(block).activations for block in blocks)
    return 4e-6 * (count(architecture, classes).params + max(stem, most))
