"""Trainable parameters and multiply-accumulates (convolutions and linear layers), without building the network."""

import math
from functools import lru_cache
from typing import NamedTuple

from nas.architecture.input import InputSpec
from nas.architecture.value import Architecture, Stem
from nas.blocks import registry
from nas.blocks.block import Conv
from nas.blocks.work import Work, total, work_of


class Counts(NamedTuple):
    params: int
    macs: int


def count(architecture: Architecture, classes: int) -> Counts:
    blocks = architecture.blocks()
    ends = stem_and_head(architecture.input, architecture.stem, blocks[-1].output_shape, architecture.head, classes)
    work = total([ends, *map(registry.work, blocks)])
    return Counts(work.params, work.macs)


@lru_cache(maxsize=4096)
def stem_and_head(input: InputSpec, stem: Stem, features: tuple[int, int, int], head: int, classes: int) -> Work:
    """The Work of the stem, head and classifier. `features` is the shape of the last block's output."""
    last = head or features[0]
    return total(
        [
            work_of([stem.conv(input.channels)], input.height, input.width),
            work_of([Conv(features[0], head)] if head else [], *features[1:]),
            Work(params=last * classes + classes, pointwise_macs=last * classes),
        ]
    )


def serving_memory_mb(architecture: Architecture, classes: int) -> float:
    """The fp32 weights plus the largest block's activations for one picture, without the runtime's own memory."""
    blocks = architecture.blocks()
    stem = architecture.input.values + math.prod(blocks[0].input_shape) * (4 if architecture.stem.has_pool else 1)
    most = max(math.prod(block.input_shape) + registry.work(block).activations for block in blocks)
    return 4e-6 * (count(architecture, classes).params + max(stem, most))
