"""A network as a list of operators that every runtime has, in float and in int8, with batch norm folded in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from nas.architecture.value import Architecture
from nas.blocks.block import SE, Block, Conv, strided
from nas.graphs.layers import LayerWriter, Weights, folded

# `shift` adds a constant and `scale` multiplies by one. A linear layer is a convolution of a 1 × 1 map.
Kind = Literal[
    "conv", "pad", "max_pool", "mean", "add", "mul", "shift", "scale", "sigmoid", "hardswish", "gelu", "flatten"
]
KEEP_VALUES = ("pad", "max_pool", "flatten")  # their output has its input's scale in int8
INPUT = 0  # the tensor that a graph takes. Operator n writes tensor n + 1


class Sides(NamedTuple):
    height: int
    width: int
    channels: int

    @property
    def values(self) -> int:
        return self.height * self.width * self.channels


@dataclass(frozen=True)
class Operator:
    kind: Kind
    inputs: tuple[int, ...]
    sides: Sides  # of its output
    name: str = ""  # of a layer
    layer: Conv | None = None  # with a stride, it follows a `pad` and has no padding of its own
    pads_itself: bool = False  # unless this is set: then it pads as TensorFlow does
    clamp: str | None = None  # relu or relu6, within the operator
    before: int = 0  # the rows and columns that a `pad` puts first
    weight: np.ndarray | None = None  # a convolution's as PyTorch lays it out, or the constant of a `scale`
    bias: np.ndarray | None = None  # or the constant of a `shift`


@dataclass(frozen=True)
class Graph:
    input: Sides
    operators: tuple[Operator, ...]
    feature_factors: np.ndarray | None = None  # by which equalising has multiplied the classifier's inputs

    @property
    def features(self) -> int:
        """The tensor that the classifier takes."""
        return self.operators[self.layers[-1]].inputs[0]

    def with_feature_factors(self, factors: np.ndarray) -> "Graph":
        return replace(self, feature_factors=factors)

    @property
    def tensors(self) -> list[Sides]:
        return [self.input, *(operator.sides for operator in self.operators)]

    @property
    def layers(self) -> list[int]:
        """The numbers of the operators that have weights."""
        return [number for number, operator in enumerate(self.operators) if operator.layer]

    def changed(self, number: int, **values: np.ndarray) -> "Graph":
        operators = list(self.operators)
        operators[number] = replace(operators[number], **values)  # type: ignore[arg-type]
        return replace(self, operators=tuple(operators))


def network_graph(
    network: Architecture,
    classes: int,
    weights: Weights | None = None,
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None,
) -> Graph:
    """Without weights, its layers have none."""
    builder = _Builder(network.input.shape, weights)
    output = builder.network(network, classes, *(normalisation or ([0.5] * network.input.channels,) * 2))
    builder.append("flatten", [output], Sides(1, 1, classes))
    return builder.graph


def block_graph(block: Block) -> Graph:
    builder = _Builder(block.input_shape, None)
    builder.block(str(INPUT), block, "block")
    return builder.graph


class _Builder(LayerWriter):
    """A tensor's name is its number."""

    def __init__(self, input_shape: tuple[int, int, int], weights: Weights | None) -> None:
        channels, height, width = input_shape
        self._tensors, self._operators, self._weights = [Sides(height, width, channels)], list[Operator](), weights
        self._std = np.ones(channels, np.float32)

    @property
    def graph(self) -> Graph:
        return Graph(self._tensors[INPUT], tuple(self._operators))

    def append(self, kind: Kind, inputs: Sequence[str], sides: Sides | None = None, **others: object) -> str:
        numbers = tuple(map(int, inputs))
        self._operators.append(Operator(kind, numbers, sides or self._tensors[numbers[0]], **others))  # type: ignore[arg-type]
        self._tensors.append(self._operators[-1].sides)
        return str(len(self._operators))

    def normalise(self, mean: Sequence[float], std: Sequence[float]) -> str:
        """The division goes into the stem's weights. The subtraction cannot, since padding must stand for the mean."""
        self._std = np.array(std, np.float32)
        return self.append("shift", [str(INPUT)], bias=-np.array(mean, np.float32))

    def _padded(self, x: str, kernel: int, stride: int, channels: int) -> tuple[str, Sides]:
        """With a stride, a runtime's own padding would differ from PyTorch's. It gives the output's sides too."""
        own = self._tensors[int(x)]
        sides = Sides(strided(own.height, stride), strided(own.width, stride), channels)
        if stride == 1 or kernel == 1:
            return x, sides
        height, width = (
            max(old + kernel // 2, (new - 1) * stride + kernel) for old, new in zip(own[:2], sides[:2], strict=True)
        )
        return self.append("pad", [x], Sides(height, width, own.channels), before=kernel // 2), sides

    def conv(self, x: str, layer: Conv, name: str) -> str:
        pads_itself = self.pads_as_tensorflow(layer)
        x, sides = self._padded(x, 1 if pads_itself else layer.kernel, layer.stride, layer.channels)
        weight, bias = folded(self._weights, name, layer, self.epsilon) if self._weights else (None, None)
        if weight is not None and name == "stem":
            weight = weight / self._std[:, None, None]
        if bias is not None and layer.activation == "hardsigmoid":
            bias = bias + 3
        fields = {"name": name, "layer": layer, "pads_itself": pads_itself, "weight": weight, "bias": bias}
        return self._activated("conv", [x], sides, layer.activation, **fields)

    def _activated(
        self, kind: Kind, inputs: Sequence[str], sides: Sides | None, activation: str | None, **others: object
    ) -> str:
        clamp = {"relu": "relu", "relu6": "relu6", "hardsigmoid": "relu6"}.get(str(activation))
        x = self.append(kind, inputs, sides, clamp=clamp, **others)
        match activation:
            case "hardsigmoid":
                return self.append("scale", [x], weight=np.full(1, 1 / 6, np.float32))
            case "silu":
                return self.append("mul", [x, self.append("sigmoid", [x])])
            case "sigmoid" | "hardswish" | "gelu":
                return self.append(activation, [x])
        return x

    def squeeze_excite(self, x: str, layer: SE, name: str) -> str:
        reduce = Conv(layer.channels, layer.squeezed, activation=layer.activation)
        gate = self.conv(self.global_pool(x), reduce, f"{name}.reduce")
        gate = self.conv(gate, Conv(layer.squeezed, layer.channels, activation=layer.gate), f"{name}.expand")
        return self.append("mul", [x, gate])

    def sum(self, x: str, y: str, activation: str | None) -> str:
        return self._activated("add", [x, y], None, activation)

    def max_pool(self, x: str) -> str:
        x, sides = self._padded(x, 3, 2, self._tensors[int(x)].channels)  # it follows a ReLU, so zeros never win
        return self.append("max_pool", [x], sides)

    def global_pool(self, x: str) -> str:
        return self.append("mean", [x], Sides(1, 1, self._tensors[int(x)].channels))

    def linear(self, x: str, layer: Conv, name: str) -> str:
        return self.conv(x, layer, name)
