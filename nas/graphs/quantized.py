"""A graph with the range of each of its tensors, from which any format's integers follow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nas.graphs.operators import INPUT, KEEP_VALUES, Graph

_MOST_BIAS = 2**24  # in steps, which leaves a 32-bit sum room for the products
_LEAST_MULTIPLIER = 1e-7  # runtimes refuse one that is near 2^-32


class Grid(NamedTuple):
    """An int8 value q stands for scale · (q − zero)."""

    scale: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float, symmetric: bool = False) -> "Grid":
        low, high = min(0.0, low), max(1e-6, high)
        if symmetric:
            return cls(max(-low, high) / 127, 0)
        scale = (high - low) / 255
        return cls(scale, round(-128 - low / scale))

    def integers(self, values: np.ndarray) -> np.ndarray:
        return (np.round(values / self.scale) + self.zero).clip(-128, 127).astype(np.int8)


class Scheme(NamedTuple):
    """What a runtime allows."""

    most_weight: int = 127
    symmetric: bool = False  # every zero point is 0


LITERT = Scheme()


class IntegerLayer(NamedTuple):
    weight: np.ndarray  # int8
    bias: np.ndarray  # int32, in steps of the input's scale times `scales`
    scales: np.ndarray  # of each output channel's weights


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    ranges: np.ndarray  # tensors × 2
    scheme: Scheme = LITERT
    float_operators: int = 0  # so many of the first stay in float

    def grid(self, tensor: int) -> Grid:
        operator = None if tensor == INPUT else self.graph.operators[tensor - 1]
        if operator and operator.kind in KEEP_VALUES:
            return self.grid(operator.inputs[0])
        if operator and operator.kind == "sigmoid" and not self.scheme.symmetric:
            return Grid(1 / 256, -128)  # which LiteRT's kernel requires
        low, high = self.ranges[tensor].tolist()
        return Grid.covering(low, high, self.scheme.symmetric)

    def is_integer(self, number: int) -> bool:
        return number >= self.float_operators

    @property
    def float_layers(self) -> list[str]:
        return [self.graph.operators[number].name for number in self.graph.layers if not self.is_integer(number)]

    def integer_layer(self, number: int) -> IntegerLayer:
        operator = self.graph.operators[number]
        assert operator.weight is not None and operator.bias is not None
        taken, given = self.grid(operator.inputs[0]).scale, self.grid(number + 1).scale
        scales = np.abs(operator.weight).max((1, 2, 3)) / self.scheme.most_weight
        scales = np.maximum(scales, np.abs(operator.bias) / taken / _MOST_BIAS).clip(_LEAST_MULTIPLIER * given / taken)
        weight = np.round(operator.weight / scales[:, None, None, None]).astype(np.int8)
        return IntegerLayer(
            weight, np.round(operator.bias / taken / scales).astype(np.int32), scales.astype(np.float32)
        )
