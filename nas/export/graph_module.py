"""A graph of operators, run by torch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.blocks.modules import padded_as_tensorflow
from nas.graphs.operators import Graph, Operator

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "pad": lambda x: x,  # the operator after it pads for itself
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "mean": lambda x: x.mean((2, 3), keepdim=True),
    "sigmoid": torch.sigmoid,
    "hardswish": F.hardswish,
    "gelu": F.gelu,
    "flatten": lambda x: x.flatten(1),
}
_CLAMPS: dict[str | None, Callable[[Tensor], Tensor]] = {"relu": F.relu, "relu6": F.relu6, None: lambda x: x}


def constants_of(operator: Operator) -> tuple[Tensor | None, Tensor | None]:
    weight, bias = (None if each is None else torch.tensor(each) for each in (operator.weight, operator.bias))
    return weight, bias


def unclamped(operator: Operator, inputs: Sequence[Tensor], weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """On NCHW tensors."""
    x = inputs[0]
    if layer := operator.layer:
        assert weight is not None
        padding, groups = layer.kernel // 2, layer.channels if layer.depthwise else 1
        if operator.pads_itself:
            x, padding = padded_as_tensorflow(x, layer.kernel, layer.stride), 0
        return F.conv2d(x, weight, bias, layer.stride, padding, groups=groups)
    if operator.kind == "add":
        return x + inputs[1]
    if operator.kind == "mul":
        return x * inputs[1]
    if bias is not None:
        return x + bias
    return _UNARY[operator.kind](x) if weight is None else x * weight


def clamped(operator: Operator, values: Tensor) -> Tensor:
    return _CLAMPS[operator.clamp](values)


class GraphModule(nn.Module):
    """It computes what the network does, with operators that compilers take whole."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        for number, operator in enumerate(graph.operators):
            weight, bias = constants_of(operator)
            if bias is not None and operator.kind == "shift":
                bias = bias.view(1, -1, 1, 1)
            for name, values in ((f"weight_{number}", weight), (f"bias_{number}", bias)):
                self.register_parameter(name, None if values is None else nn.Parameter(values, requires_grad=False))

    def constants(self, number: int) -> tuple[Tensor | None, Tensor | None]:
        return getattr(self, f"weight_{number}"), getattr(self, f"bias_{number}")

    def tensors(self, images: Tensor) -> list[Tensor]:
        found = [images]
        for number, operator in enumerate(self.graph.operators):
            inputs = [found[tensor] for tensor in operator.inputs]
            found.append(clamped(operator, unclamped(operator, inputs, *self.constants(number))))
        return found

    def forward(self, images: Tensor) -> Tensor:
        return self.tensors(images)[-1]
