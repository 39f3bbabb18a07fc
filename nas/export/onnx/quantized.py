"""A quantised graph as ONNX: float operators between QuantizeLinear and DequantizeLinear, which runtimes fuse."""

from typing import Any

import numpy as np

from nas.export.onnx.graph import Graph, conv_attributes, floats
from nas.graphs.operators import INPUT, Operator
from nas.graphs.quantized import Quantized


def quantized_model(quantized: Quantized, opset: int) -> Any:
    """Its input and outputs are floats. The outputs are not rounded, so that each keeps its own range."""
    writer, graph = _Writer(quantized), quantized.graph
    for number, operator in enumerate(graph.operators):
        writer.write(number, operator)
    return writer.model((graph.input.channels, *graph.input[:2]), [graph.tensors[-1].channels], opset)


class _Writer(Graph):
    def __init__(self, quantized: Quantized) -> None:
        super().__init__()
        self._quantized, self._floats, self._rounded = quantized, {INPUT: "images"}, dict[int, str]()

    def write(self, number: int, operator: Operator) -> None:
        is_integer = self._quantized.is_integer(number) and operator.kind not in ("shift", "pad", "flatten")
        inputs = [self._on_grid(tensor) if is_integer else self._floats[tensor] for tensor in operator.inputs]
        self._floats[number + 1] = self.activation(self._unclamped(number, operator, inputs), operator.clamp)

    def _on_grid(self, tensor: int) -> str:
        if tensor not in self._rounded:
            scale, zero = self._quantized.grid(tensor)
            point = np.array(0, np.int8) if self._quantized.scheme.symmetric else np.array(zero + 128, np.uint8)
            integers = self.add("QuantizeLinear", self._floats[tensor], floats(scale), point)
            self._rounded[tensor] = self.add("DequantizeLinear", integers, floats(scale), point)
        return self._rounded[tensor]

    def _unclamped(self, number: int, operator: Operator, inputs: list[str]) -> str:
        if layer := operator.layer:
            attributes = conv_attributes(layer, operator.pads_itself)
            return self.add("Conv", *inputs, *self._constants(number, operator), name=operator.name, **attributes)
        match operator.kind:
            case "pad":  # the operator after it pads for itself
                return inputs[0]
            case "add" | "mul":
                return self.add(operator.kind.title(), *inputs)
            case "shift":
                return self.add("Add", *inputs, floats(operator.bias)[:, None, None])
            case "scale":
                return self.add("Mul", *inputs, floats(operator.weight))
            case "max_pool":
                return self.add("MaxPool", *inputs, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
            case "mean":
                return self.add("GlobalAveragePool", *inputs)
            case "flatten":
                return self.add("Flatten", *inputs, name="logits")
        return self.activation(inputs[0], operator.kind)

    def _constants(self, number: int, operator: Operator) -> list[Any]:
        if not self._quantized.is_integer(number):
            return [operator.weight, operator.bias]
        weight, bias, scales = self._quantized.integer_layer(number)
        weights = self.add("DequantizeLinear", weight, scales, np.zeros(len(scales), np.int8), axis=0)
        if self._quantized.scheme.symmetric:  # TensorRT takes a bias only in float
            return [weights, operator.bias]
        steps = scales * floats(self._quantized.grid(operator.inputs[0]).scale)
        return [weights, self.add("DequantizeLinear", bias, steps, axis=0)]
