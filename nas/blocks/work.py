"""What a block costs: its parameters, and the kinds of work from which its step time is predicted."""

from collections.abc import Iterable
from typing import NamedTuple

from nas.blocks.block import SE, Conv, strided


class Work(NamedTuple):
    """For one picture. MACs are multiply-accumulates."""

    params: int = 0
    dense_macs: int = 0  # in full convolutions wider than 1 × 1
    pointwise_macs: int = 0  # in 1 × 1 convolutions and linear layers
    depthwise_macs: int = 0
    activations: int = 0  # values that convolutions write
    gated: int = 0  # values that squeeze-excite multiplies
    layers: int = 0

    @property
    def macs(self) -> int:
        return self.dense_macs + self.pointwise_macs + self.depthwise_macs


def total(parts: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*parts, strict=True)))


def work_of(layers: Iterable[Conv | SE], height: int, width: int) -> Work:
    """The total Work of these layers, run in sequence on an input of this size."""
    parts = []
    for layer in layers:
        if isinstance(layer, SE):
            weights, biases = 2 * layer.channels * layer.squeezed, layer.channels + layer.squeezed
            parts.append(
                Work(weights + biases, pointwise_macs=weights, gated=layer.channels * height * width, layers=1)
            )
            continue
        height, width = strided(height, layer.stride), strided(width, layer.stride)
        fan_in = layer.kernel**2 * (1 if layer.depthwise else layer.in_channels)
        outputs = layer.channels * height * width
        if layer.depthwise:
            kind = "depthwise_macs"
        elif layer.kernel > 1:
            kind = "dense_macs"
        else:
            kind = "pointwise_macs"
        parts.append(Work((fan_in + 2) * layer.channels, activations=outputs, layers=1, **{kind: fan_in * outputs}))
    return total(parts)
