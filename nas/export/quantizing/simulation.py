"""Running a quantised graph in float, with its rounding. Gradients pass straight through that."""

import torch
from torch import Tensor

from nas.export.graph_module import GraphModule, clamped, unclamped
from nas.graphs.operators import INPUT
from nas.graphs.quantized import Grid, Quantized


def on_grid(values: Tensor, grid: Grid) -> Tensor:
    return torch.fake_quantize_per_tensor_affine(values, grid.scale, grid.zero, -128, 127)


def rounded_weight(weight: Tensor, most: int) -> Tensor:
    scales = weight.detach().abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30) / most
    return weight + ((weight / scales).round() * scales - weight).detach()


class Simulation(GraphModule):
    def __init__(self, quantized: Quantized) -> None:
        super().__init__(quantized.graph)
        self.quantized = quantized
        self.grids = [quantized.grid(tensor) for tensor in range(len(quantized.graph.tensors))]

    def before_rounding(self, number: int, found: list[Tensor]) -> Tensor:
        """An operator's output, given the tensors before it."""
        operator, (weight, bias) = self.graph.operators[number], self.constants(number)
        inputs = [found[tensor] for tensor in operator.inputs]
        if self.quantized.is_integer(number):
            # What a float operator wrote is rounded as an integer one reads it.
            inputs = [
                values
                if tensor == INPUT or self.quantized.is_integer(tensor - 1)
                else on_grid(values, self.grids[tensor])
                for tensor, values in zip(operator.inputs, inputs, strict=True)
            ]
            if operator.layer and weight is not None:
                weight = rounded_weight(weight, self.quantized.scheme.most_weight)
        return unclamped(operator, inputs, weight, bias)

    def rounded(self, number: int, values: Tensor) -> Tensor:
        operator = self.graph.operators[number]
        values = clamped(operator, values)
        is_rounded = self.quantized.is_integer(number) and operator.kind != "pad"
        return on_grid(values, self.grids[number + 1]) if is_rounded else values

    def tensors(self, images: Tensor) -> list[Tensor]:
        found = [on_grid(images, self.grids[INPUT])]
        for number in range(len(self.graph.operators)):
            found.append(self.rounded(number, self.before_rounding(number, found)))
        return found
