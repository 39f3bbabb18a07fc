"""ResNet-18 and -50 with the B, C and D tweaks. The Python export copies these definitions."""

from collections import OrderedDict

from torch import Tensor, nn


def conv_bn(in_channels: int, channels: int, kernel: int, stride: int = 1, activate: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, channels, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    layers = nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(channels)))
    if activate:
        layers.add_module("act", nn.ReLU(inplace=True))
    return layers


class Residual(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int, bottleneck: bool, variant: str) -> None:
        super().__init__()
        self.channels = 4 * width if bottleneck else width
        if bottleneck:
            first, second = (stride, 1) if variant == "a" else (1, stride)
            layers = [conv_bn(in_channels, width, 1, first), conv_bn(width, width, 3, second)]
        else:
            layers = [conv_bn(in_channels, width, 3, stride)]
        self.branch = nn.Sequential(*layers)
        self.project = conv_bn(width, self.channels, 1 if bottleneck else 3, activate=False)
        self.shortcut = nn.Sequential()
        if variant == "d" and stride > 1:
            # Rounding up keeps odd feature maps the same size as the branch's.
            self.shortcut.append(nn.AvgPool2d(stride, ceil_mode=True, count_include_pad=False))
            self.shortcut.append(conv_bn(in_channels, self.channels, 1, activate=False))
        elif stride > 1 or in_channels != self.channels:
            self.shortcut.append(conv_bn(in_channels, self.channels, 1, stride, activate=False))

    def forward(self, x: Tensor) -> Tensor:
        return (self.project(self.branch(x)) + self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(
        self,
        depth: int,
        variant: str,
        num_classes: int,
        dropout: float = 0.0,
        zero_gamma: bool = True,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        if variant in "cd":
            stem = [conv_bn(in_channels, 32, 3, 2), conv_bn(32, 32, 3), conv_bn(32, 64, 3)]
        else:
            stem = [conv_bn(in_channels, 64, 7, 2)]
        self.stem = nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1))
        self.stages = nn.Sequential()
        channels = 64
        for index, layers in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
            stage = nn.Sequential()
            for layer in range(layers):
                block = Residual(channels, 64 << index, 2 if index and not layer else 1, depth == 50, variant)
                if zero_gamma:
                    nn.init.zeros_(block.get_parameter("project.bn.weight"))
                stage.append(block)
                channels = block.channels
            self.stages.append(stage)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.pool(self.stages(self.stem(x))).flatten(1)))
