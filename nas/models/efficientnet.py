"""MBConv and Fused-MBConv networks. The Python export copies this file, so it imports only torch."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def conv_bn(
    in_channels: int, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1, activate: bool = True
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, channels, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.normal_(conv.weight, std=(2 / (kernel**2 * channels / groups)) ** 0.5)
    layers = nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(channels)))
    if activate:
        layers.add_module("act", nn.SiLU())
    return layers


def global_pool(x: Tensor) -> Tensor:
    # Permuted first, so that the gradient comes back in channels_last order and needs no copy.
    return x.permute(0, 2, 3, 1).mean((1, 2))


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(channels, squeezed)
        self.expand = nn.Linear(squeezed, channels)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.expand(nn.functional.silu(self.reduce(global_pool(x)))).sigmoid()
        return x * gate[:, :, None, None]


class Block(nn.Module):
    """One MBConv or Fused-MBConv layer. `drop` is the chance that training skips it for a sample."""

    def __init__(
        self, kind: str, kernel: int, expansion: float, stride: int, in_channels: int, channels: int, se: float
    ) -> None:
        super().__init__()
        inner = round(in_channels * expansion)
        parts: OrderedDict[str, nn.Module] = OrderedDict()
        if kind == "mbconv":
            if expansion != 1:
                parts["expand"] = conv_bn(in_channels, inner)
            parts["depthwise"] = conv_bn(inner, inner, kernel, stride, groups=inner)
        elif expansion != 1:
            parts["expand"] = conv_bn(in_channels, inner, kernel, stride)
        if se:
            parts["se"] = SqueezeExcite(inner, max(1, int(in_channels * se)))
        if kind == "fused_mbconv" and expansion == 1:
            parts["project"] = conv_bn(in_channels, channels, kernel, stride)
        else:
            parts["project"] = conv_bn(inner, channels, activate=False)
        self.branch = nn.Sequential(parts)
        self.has_skip = stride == 1 and in_channels == channels
        self.drop = 0.0

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        if not self.has_skip:
            return y
        if self.training and self.drop:
            kept = y.new_empty(y.shape[0], 1, 1, 1).bernoulli_(1 - self.drop)
            return torch.addcmul(x, y, kept / (1 - self.drop))
        return x + y


class EfficientNet(nn.Module):
    """`stem` is (channels, stride). Each stage is (block, kernel, expansion, stride, channels, layers, se)."""

    def __init__(
        self,
        stem: tuple[int, int],
        stages: Sequence[tuple[str, int, float, int, int, int, float]],
        head: int,
        num_classes: int,
        dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        zero_gamma: bool = True,
    ) -> None:
        super().__init__()
        width = stem[0]
        self.stem = conv_bn(3, width, 3, stem[1])
        self.stages = nn.Sequential()
        for kind, kernel, expansion, stride, channels, layers, se in stages:
            first = Block(kind, kernel, expansion, stride, width, channels, se)
            rest = [Block(kind, kernel, expansion, 1, channels, channels, se) for _ in range(layers - 1)]
            self.stages.append(nn.Sequential(first, *rest))
            width = channels
        self.head = conv_bn(width, head)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(head, num_classes)

        blocks = [module for module in self.modules() if isinstance(module, Block)]
        for index, block in enumerate(blocks):
            block.drop = stochastic_depth * index / len(blocks)
            if zero_gamma and block.has_skip:  # without a skip it would cut the signal
                nn.init.zeros_(block.get_parameter("branch.project.bn.weight"))

    def forward(self, x: Tensor) -> Tensor:
        features = self.head(self.stages(self.stem(x)))
        return self.classifier(self.dropout(global_pool(features)))
