"""Our own networks as LiteRT graphs, in float or int8. It takes milliseconds, so what is timed is what ships."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nas.architecture.value import Architecture
from nas.blocks.block import Block
from nas.export.litert.flatbuffer import add_operator, add_tensor, new_model, schema, serialised, set_ends
from nas.graphs.layers import weight_shape
from nas.graphs.operators import INPUT, Graph, Operator, block_graph, network_graph
from nas.graphs.quantized import Grid, Quantized

_CLAMPS = {None: 0, "relu": 1, "relu6": 3}  # the schema's codes for an activation inside an operator
_SAME, _VALID = 0, 1  # and for its paddings
_PLAIN = {"sigmoid": "LOGISTIC", "hardswish": "HARD_SWISH", "gelu": "GELU"}
_ARITHMETIC = {"add": "ADD", "shift": "ADD", "mul": "MUL", "scale": "MUL"}


def litert_graph(graph: Graph, quantized: Quantized | None = None) -> Any:
    """A ModelT. If it is quantised, its input and output are int8 whichever operators stay in float."""
    return _Writer(graph, quantized).model


class _Writer:
    def __init__(self, graph: Graph, quantized: Quantized | None) -> None:
        self.model, self._graph, self._quantized = new_model(), graph, quantized
        self._written: dict[tuple[int, bool], int] = {}  # by the graph's tensor, and whether this copy is of integers
        input = self._new(INPUT, quantized is not None)
        for number, operator in enumerate(graph.operators):
            self._write(number, operator, is_integer=quantized is not None and quantized.is_integer(number))
        set_ends(self.model, input, self._as(len(graph.operators), quantized is not None))

    def _new(self, tensor: int, is_integer: bool) -> int:
        sides = self._graph.tensors[tensor]
        is_flat = tensor != INPUT and self._graph.operators[tensor - 1].kind == "flatten"
        shape = (1, sides.channels) if is_flat else (1, *sides)
        if is_integer and self._quantized:
            grid = self._quantized.grid(tensor)
            written = add_tensor(self.model, shape, "int8", scales=[grid.scale], zero=grid.zero)
        else:
            written = add_tensor(self.model, shape, "float32")
        self._written[tensor, is_integer] = written
        return written

    def _as(self, tensor: int, is_integer: bool) -> int:
        if (tensor, is_integer) not in self._written:
            other = self._written[tensor, not is_integer]
            add_operator(self.model, "QUANTIZE" if is_integer else "DEQUANTIZE", [other], self._new(tensor, is_integer))
        return self._written[tensor, is_integer]

    def _constant(self, values: np.ndarray, **quantization: Any) -> int:
        return add_tensor(self.model, values.shape, values.dtype.name, values, **quantization)

    def _write(self, number: int, operator: Operator, is_integer: bool) -> None:
        inputs = [self._as(tensor, is_integer) for tensor in operator.inputs]
        name, constants, options = self._parts(number, operator, is_integer)
        add_operator(self.model, name, [*inputs, *constants], self._new(number + 1, is_integer), options)

    def _parts(self, number: int, operator: Operator, is_integer: bool) -> tuple[str, list[int], Any]:
        """The operator's name in LiteRT, its constant inputs, and its options."""
        types, kind, clamp = schema(), operator.kind, _CLAMPS[operator.clamp]
        if layer := operator.layer:
            stride = {"strideW": layer.stride, "strideH": layer.stride, "fusedActivationFunction": clamp}
            constants, padding = (
                self._layer_constants(number, operator, is_integer),
                _SAME if layer.stride == 1 or operator.pads_itself else _VALID,
            )
            if layer.depthwise:
                return (
                    "DEPTHWISE_CONV_2D",
                    constants,
                    types.DepthwiseConv2DOptionsT(padding, depthMultiplier=1, **stride),
                )
            return "CONV_2D", constants, types.Conv2DOptionsT(padding, **stride)
        if kind in _ARITHMETIC:
            values = operator.bias if kind == "shift" else operator.weight
            options = types.AddOptionsT(clamp) if _ARITHMETIC[kind] == "ADD" else types.MulOptionsT(clamp)
            return _ARITHMETIC[kind], [] if values is None else [self._operand(values, is_integer)], options
        if kind == "pad":
            own, before = self._graph.tensors[operator.inputs[0]], operator.before
            margins = [(before, new - old - before) for old, new in zip(own[:2], operator.sides[:2], strict=True)]
            return "PAD", [self._constant(np.array([(0, 0), *margins, (0, 0)], np.int32))], types.PadOptionsT()
        if kind == "max_pool":
            return "MAX_POOL_2D", [], types.Pool2DOptionsT(_VALID, strideW=2, strideH=2, filterWidth=3, filterHeight=3)
        if kind == "mean":
            return "MEAN", [self._constant(np.array([1, 2], np.int32))], types.ReducerOptionsT(keepDims=True)
        if kind == "flatten":
            shape = [1, operator.sides.channels]
            return "RESHAPE", [self._constant(np.array(shape, np.int32))], types.ReshapeOptionsT(shape)
        return _PLAIN[kind], [], None

    def _operand(self, values: np.ndarray, is_integer: bool) -> int:
        values = values.reshape(1, 1, 1, -1)
        if not is_integer:
            return self._constant(values)
        grid = Grid.covering(float(values.min()), float(values.max()))
        return self._constant(grid.integers(values), scales=[grid.scale], zero=grid.zero)

    def _layer_constants(self, number: int, operator: Operator, is_integer: bool) -> list[int]:
        assert operator.layer and operator.weight is not None and operator.bias is not None
        order, channel_axis = ((1, 2, 3, 0), 3) if operator.layer.depthwise else ((0, 2, 3, 1), 0)
        if not (is_integer and self._quantized):
            return [self._constant(operator.weight.transpose(order)), self._constant(operator.bias)]
        weight, bias, scales = self._quantized.integer_layer(number)
        return [
            self._constant(weight.transpose(order), scales=scales, axis=channel_axis),
            self._constant(bias, scales=scales * np.float32(self._quantized.grid(operator.inputs[0]).scale)),
        ]


def network_model(network: Architecture, classes: int, int8: bool = False) -> bytes:
    """For timing."""
    graph = network_graph(network, classes)
    return _for_timing(graph.changed(0, bias=np.full(1, -0.5, np.float32)) if int8 else graph, int8)


def block_model(block: Block, int8: bool = False) -> bytes:
    return _for_timing(block_graph(block), int8)


def _for_timing(graph: Graph, int8: bool) -> bytes:
    """The weights are constants that keep the activations in range."""

    def with_constants(operator: Operator) -> Operator:
        if operator.layer is None:
            return operator
        shape = weight_shape(operator.layer)
        weight = np.full(shape, 0.5 / math.prod(shape[1:]), np.float32)
        return replace(operator, weight=weight, bias=np.full(shape[0], 0.25, np.float32))

    graph = replace(graph, operators=tuple(map(with_constants, graph.operators)))
    ranges = np.tile([-2.0, 2.0], (len(graph.tensors), 1))
    return serialised(litert_graph(graph, Quantized(graph, ranges) if int8 else None))
