"""Our own networks as LiteRT graphs for timing, with the operators that the converter would choose.

The converter takes about 15 s for a mobile network, which a search cannot pay for each trial.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nas.architecture.value import Architecture
from nas.blocks.block import SE, Block, Conv, strided
from nas.common.errors import import_extra
from nas.export.layers import LayerWriter

Shape = tuple[int, ...]
_FUSED = {"relu": 1, "relu6": 3, "hardsigmoid": 3}  # the schema's codes for an activation inside an operator
_UNARY = {"hardswish": "HARD_SWISH", "gelu": "GELU", "sigmoid": "LOGISTIC", "silu": "LOGISTIC"}
_VALID = 1  # the schema's code for no padding


class _Graph(LayerWriter):
    """A tensor's name is its index. The weights are constants that keep the activations in range."""

    def __init__(self, input_shape: Sequence[int]) -> None:
        self._schema = import_extra("ai_edge_litert.schema_py_generated", "litert")
        self._tensors, self._operators, self._codes = list[Any](), list[Any](), list[int]()
        self._buffers = [self._schema.BufferT()]
        self.input = self._tensor((1, *input_shape[1:], input_shape[0]))

    def _tensor(self, shape: Shape, values: np.ndarray | None = None) -> str:
        tensor = self._schema.TensorT(shape=list(shape))
        if values is not None:
            tensor.buffer = len(self._buffers)
            tensor.type = self._schema.TensorType.INT32 * (values.dtype == np.int32)
            self._buffers.append(self._schema.BufferT(data=values.ravel().view(np.uint8)))
        self._tensors.append(tensor)
        return str(len(self._tensors) - 1)

    def _shape(self, x: str) -> Shape:
        return tuple(self._tensors[int(x)].shape)

    def _add(
        self, operator: str, inputs: Sequence[str | np.ndarray], shape: Shape, kind: str = "", **options: Any
    ) -> str:
        schema, output = self._schema, self._tensor(shape)
        if (code := getattr(schema.BuiltinOperator, operator)) not in self._codes:
            self._codes.append(code)
        names = [each if isinstance(each, str) else self._tensor(each.shape, each) for each in inputs]
        added = schema.OperatorT(self._codes.index(code), list(map(int, names)), [int(output)])
        if kind:
            added.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            added.builtinOptions = getattr(schema, f"{kind}OptionsT")(**options)
        self._operators.append(added)
        return output

    def _activated(self, activation: str | None, *arguments: Any, **options: Any) -> str:
        x = self._add(*arguments, fusedActivationFunction=_FUSED.get(str(activation), 0), **options)
        if activation == "hardsigmoid":
            return self._product(x, np.full((), 1 / 6, np.float32))
        y = self._add(_UNARY[activation], [x], self._shape(x)) if activation in _UNARY else x
        return self._product(x, y) if activation == "silu" else y

    def _product(self, x: str, y: str | np.ndarray) -> str:
        return self._add("MUL", [x, y], self._shape(x), "Mul")

    def _window(self, x: str, kernel: int, stride: int, channels: int) -> tuple[str, Shape, dict[str, int]]:
        """The input, output shape and options. With a stride, LiteRT's own padding would differ from PyTorch's."""
        (_, height, width, own), pad = self._shape(x), kernel // 2
        if stride > 1 and pad:
            margins = np.array([(0, 0), (pad, pad), (pad, pad), (0, 0)], np.int32)
            x = self._add("PAD", [x, margins], (1, height + 2 * pad, width + 2 * pad, own))
        options = {"padding": _VALID * (stride > 1), "strideW": stride, "strideH": stride}
        return x, (1, strided(height, stride), strided(width, stride), channels), options

    def normalise(self, mean: Sequence[float], std: Sequence[float]) -> str:
        centred = self._add("SUB", [self.input, np.array(mean, np.float32)], self._shape(self.input), "Sub")
        return self._product(centred, 1 / np.array(std, np.float32))

    def conv(self, x: str, layer: Conv, name: str) -> str:
        x, shape, options = self._window(x, layer.kernel, layer.stride, layer.channels)
        inputs = [x, *_parameters(layer, (1 if layer.depthwise else layer.channels, layer.kernel, layer.kernel))]
        if layer.depthwise:
            options["depthMultiplier"] = 1
        operator, kind = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if layer.depthwise else ("CONV_2D", "Conv2D")
        return self._activated(layer.activation, operator, inputs, shape, kind, **options)

    def squeeze_excite(self, x: str, layer: SE, name: str) -> str:
        gate = self.linear(self.global_pool(x), Conv(layer.channels, layer.squeezed, activation=layer.activation), name)
        return self._product(x, self.linear(gate, Conv(layer.squeezed, layer.channels, activation=layer.gate), name))

    def sum(self, x: str, y: str, activation: str | None) -> str:
        return self._activated(activation, "ADD", [x, y], self._shape(x), "Add")

    def max_pool(self, x: str) -> str:
        x, shape, options = self._window(x, 3, 2, self._shape(x)[-1])
        return self._add("MAX_POOL_2D", [x], shape, "Pool2D", filterWidth=3, filterHeight=3, **options)

    def global_pool(self, x: str) -> str:
        return self._add("MEAN", [x, np.array([1, 2], np.int32)], (1, self._shape(x)[-1]), "Reducer")

    def linear(self, x: str, layer: Conv, name: str) -> str:
        inputs = [x, *_parameters(layer, (layer.channels,))]
        return self._activated(layer.activation, "FULLY_CONNECTED", inputs, (1, layer.channels), "FullyConnected")

    def content(self, output: str) -> bytes:
        schema = self._schema
        codes = [schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code) for code in self._codes]
        graph = schema.SubGraphT(self._tensors, [int(self.input)], [int(output)], self._operators)
        model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=self._buffers)
        return bytes(import_extra("ai_edge_litert.tools.flatbuffer_utils", "litert").convert_object_to_bytearray(model))


def _parameters(layer: Conv, shape: Shape) -> list[np.ndarray]:
    inputs = layer.kernel**2 * (1 if layer.depthwise else layer.in_channels)
    return [np.full((*shape, layer.in_channels), 0.5 / inputs, np.float32), np.full(layer.channels, 0.25, np.float32)]


def network_model(network: Architecture, classes: int) -> bytes:
    graph, halves = _Graph(network.input.shape), [0.5] * network.input.channels
    return graph.content(graph.network(network, classes, halves, halves))


def block_model(block: Block) -> bytes:
    graph = _Graph(block.input_shape)
    return graph.content(graph.block(graph.input, block, "block"))
