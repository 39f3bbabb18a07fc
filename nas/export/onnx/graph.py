"""Our own networks as ONNX graphs, written straight from their layers.

The search times the same graph that `nas export` writes, so the latency that is scored is the one that users get.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nas.architecture.value import Architecture
from nas.blocks.block import SE, Block, Conv
from nas.common.errors import import_extra
from nas.graphs.layers import LayerWriter, Weights, folded, weight_shape

DEFAULT_OPSET = 18
OPSETS = (13, 21)  # the lowest and the highest


class Graph:
    """Each method adds nodes, and gives the name of their output."""

    def __init__(self, prefix: str = "") -> None:
        self.onnx, self._prefix = import_extra("onnx", "onnx"), prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        name = name or f"{self._prefix}n{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(self.onnx.helper.make_node(operator, names, [name], name, **attributes))
        return name

    def _constant(self, values: np.ndarray) -> str:
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(values, name))
        return name

    def activation(self, x: str, kind: str | None) -> str:
        if kind is None:
            return x
        if kind in ("relu", "sigmoid"):
            return self.add(kind.title(), x)
        if kind == "relu6":
            return self.add("Clip", x, floats(0), floats(6))
        if kind == "hardsigmoid":
            return self.add("HardSigmoid", x, alpha=1 / 6)
        if kind == "gelu":
            erf = self.add("Erf", self.add("Div", x, floats(2**0.5)))
            return self.add("Mul", self.add("Mul", x, self.add("Add", erf, floats(1))), floats(0.5))
        return self.add("Mul", x, self.activation(x, "sigmoid" if kind == "silu" else "hardsigmoid"))

    def model(self, input_shape: Sequence[int], output_shape: Sequence[int], opset: int = DEFAULT_OPSET) -> Any:
        """From `images` to the last node, with any batch size."""
        helper, output = self.onnx.helper, self.nodes[-1].output[0]
        ends = [
            [helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, ["batch", *shape])]
            for name, shape in (("images", input_shape), (output, output_shape))
        ]
        graph = helper.make_graph(self.nodes, "stepnas", *ends, self.constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def floats(values: object) -> np.ndarray:
    return np.asarray(values, np.float32)


def conv_attributes(layer: Conv, pads_as_tensorflow: bool) -> dict[str, Any]:
    padding = {"auto_pad": "SAME_UPPER"} if pads_as_tensorflow else {"pads": [layer.kernel // 2] * 4}
    groups = layer.channels if layer.depthwise else 1
    return {"kernel_shape": [layer.kernel] * 2, "strides": [layer.stride] * 2, "group": groups, **padding}


class _NetworkGraph(Graph, LayerWriter):
    """Without weights it holds only their shapes, which is enough for timing and keeps the file tiny."""

    def __init__(self, weights: Weights | None) -> None:
        super().__init__()
        self._weights = weights

    def conv(self, x: str, layer: Conv, name: str) -> str:
        attributes = conv_attributes(layer, self.pads_as_tensorflow(layer))
        x = self.add("Conv", x, *self._parameters(name, layer, weight_shape(layer)), name=name, **attributes)
        return self.activation(x, layer.activation)

    def _parameters(self, name: str, layer: Conv, shape: tuple[int, ...]) -> Sequence[str | np.ndarray]:
        """A weight and a bias, with any batch norm folded in."""
        weights = self._weights
        if weights is None:
            # Each layer gets different values. ONNX Runtime would share equal weights, and so time too fast.
            values = (1 + len(self.nodes) / 1e4) * np.array([0.5 / np.prod(shape[1:]), 0.25])
            tensors = [self.onnx.numpy_helper.from_array(floats([value])) for value in values]
            shapes = (np.array(shape, np.int64), np.array(shape[:1], np.int64))
            return [
                self.add("ConstantOfShape", size, value=tensor) for size, tensor in zip(shapes, tensors, strict=True)
            ]
        weight, bias = folded(weights, name, layer, self.epsilon)
        return weight.reshape(shape), bias

    def squeeze_excite(self, x: str, layer: SE, name: str) -> str:
        """As 1 × 1 convolutions, which let ONNX Runtime keep its blocked memory layout."""
        reduce = Conv(layer.channels, layer.squeezed, activation=layer.activation)
        gate = self.conv(self.add("GlobalAveragePool", x), reduce, f"{name}.reduce")
        gate = self.conv(gate, Conv(layer.squeezed, layer.channels, activation=layer.gate), f"{name}.expand")
        return self.add("Mul", x, gate)

    def normalise(self, mean: Sequence[float], std: Sequence[float]) -> str:
        centred = self.add("Sub", "images", floats(mean)[:, None, None])
        return self.add("Mul", centred, floats(1 / np.array(std))[:, None, None])

    def sum(self, x: str, y: str, activation: str | None) -> str:
        return self.activation(self.add("Add", x, y), activation)

    def max_pool(self, x: str) -> str:
        return self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def global_pool(self, x: str) -> str:
        return self.add("Flatten", self.add("GlobalAveragePool", x))

    def linear(self, x: str, layer: Conv, name: str) -> str:
        parameters = self._parameters(name, layer, (layer.channels, layer.in_channels))
        y = self.add("Gemm", x, *parameters, name="logits" if name == "classifier" else "", transB=1)
        return self.activation(y, layer.activation)


def network_model(
    network: Architecture,
    classes: int,
    weights: Weights | None = None,
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None,
    opset: int = DEFAULT_OPSET,
) -> Any:
    graph = _NetworkGraph(weights)
    graph.network(network, classes, *(normalisation or ([0.5] * network.input.channels,) * 2))
    return graph.model(network.input.shape, [classes], opset)


def block_model(block: Block) -> Any:
    graph = _NetworkGraph(None)
    graph.block("images", block, "block")
    return graph.model(block.input_shape, block.output_shape)
