"""The torch modules that a description of layers is built into. The Python export copies these definitions."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from nas.blocks.block import SE, Block, Conv, Ends, Layers, same_margins

ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "relu6": nn.ReLU6, "gelu": nn.GELU, "hardswish": nn.Hardswish}
GATES = {"sigmoid": nn.Sigmoid, "hardsigmoid": nn.Hardsigmoid}


def conv_bn(layer: Conv) -> nn.Sequential:
    kernel, groups = layer.kernel, layer.channels if layer.depthwise else 1
    conv = nn.Conv2d(layer.in_channels, layer.channels, kernel, layer.stride, kernel // 2, groups=groups, bias=False)
    nn.init.normal_(conv.weight, std=(2 / (kernel**2 * layer.channels / groups)) ** 0.5)
    modules = nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(layer.channels)))
    if layer.activation:
        modules.add_module("act", ACTIVATIONS[layer.activation]())
    return modules


def padded_as_tensorflow(x: Tensor, kernel: int, stride: int) -> Tensor:
    height, width = (int(size) for size in x.shape[2:])
    return nn.functional.pad(x, (*same_margins(width, kernel, stride), *same_margins(height, kernel, stride)))


class SameConv2d(nn.Conv2d):
    """Its own `padding` is 0, since TensorFlow's depends on the input's size."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(padded_as_tensorflow(x, self.kernel_size[0], self.stride[0]))


def apply_conventions(network: nn.Module, ends: Ends) -> None:
    """In place. Weights and their names stay as they are."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) and ends.epsilon != Ends._field_defaults["epsilon"]:
            module.eps = ends.epsilon
        elif ends.padding == "same" and type(module) is nn.Conv2d and module.stride[0] > 1:
            module.__class__, module.padding = SameConv2d, (0, 0)


def hidden_layer(ends: Ends) -> nn.Sequential:
    return nn.Sequential(
        *([nn.Linear(ends.pooled, ends.hidden), ACTIVATIONS[ends.activation]()] if ends.hidden else [])
    )


def global_pool(x: Tensor) -> Tensor:
    # Permuted first, so that the gradient comes back in channels_last order and needs no copy.
    return x.permute(0, 2, 3, 1).mean((1, 2))


class SqueezeExcite(nn.Module):
    def __init__(self, layer: SE) -> None:
        super().__init__()
        self.reduce = nn.Linear(layer.channels, layer.squeezed)
        self.act = ACTIVATIONS[layer.activation]()
        self.expand = nn.Linear(layer.squeezed, layer.channels)
        self.gate = GATES[layer.gate]()

    def forward(self, x: Tensor) -> Tensor:
        gate = self.gate(self.expand(self.act(self.reduce(global_pool(x)))))
        return x * gate[:, :, None, None]


class ResidualBlock(nn.Module):
    """`drop` is the chance that training skips the branch for a sample (stochastic depth)."""

    def __init__(self, block: Block, layers: Layers) -> None:
        super().__init__()
        self.branch = nn.Sequential()
        for name, layer in layers.branch.items():
            self.branch.add_module(name, conv_bn(layer) if isinstance(layer, Conv) else SqueezeExcite(layer))
        self.shortcut = conv_bn(layers.shortcut) if layers.shortcut else None
        self.act = ACTIVATIONS[layers.activation]() if layers.activation else None
        self.has_skip = (block.may_add_input and layers.may_skip) or self.shortcut is not None
        self.drop = 0.0

    def zero_gamma(self) -> None:
        """Make the branch start at zero. Without a skip connection that would cut the signal."""
        if self.has_skip:
            nn.init.zeros_([layer for layer in self.branch.modules() if isinstance(layer, nn.BatchNorm2d)][-1].weight)

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        if self.has_skip:
            x = x if self.shortcut is None else self.shortcut(x)
            if self.training and self.drop:
                kept = y.new_empty(y.shape[0], 1, 1, 1).bernoulli_(1 - self.drop)
                y = torch.addcmul(x, y, kept / (1 - self.drop))
            else:
                y = x + y
        return y if self.act is None else self.act(y)
