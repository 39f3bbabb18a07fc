"""Two unlike lines of networks to train from scratch, each in rising sizes."""

import math

from nas.architecture.value import Architecture, Stage, Stem

LINES = ("residual", "mobile")
# The first stage's width, the layers in a stage, and the largest resolution. Each takes about half again as long.
_SIZES = ((16, 1, 32), (24, 1, 48), (32, 1, 48), (40, 1, 64), (48, 1, 64), (48, 2, 64), (48, 2, 96), (64, 2, 96))
_SIZES += ((64, 2, 128), (64, 3, 160), (96, 3, 160), (96, 3, 224))  # type: ignore[assignment]
_LAST_SIDE = 5  # of the last feature map, at most


def sizes_of(line: str, picture_size: int, resolution: int | None = None) -> list[Architecture]:
    return [_network(line, width, layers, resolution or min(most, picture_size)) for width, layers, most in _SIZES]


def _network(line: str, width: int, layers: int, resolution: int) -> Architecture:
    """`residual` has ResNet's basic blocks. `mobile` has EfficientNetV2's: fused early, and MBConv last."""
    stem_stride = 1 if resolution <= 48 and width >= 64 else 2  # small pictures are halved only while time is short
    halvings = max(2, math.ceil(math.log2(resolution / stem_stride / _LAST_SIDE)))
    strides, stages = [1] * (halvings == 2) + [2] * halvings, []
    for place, stride in enumerate(strides):
        block, expansion = ("mbconv", 4) if place == len(strides) - 1 else ("fused_mbconv", 2 if place else 1)
        channels = 8 * round(width * (4 if line == "residual" else 3) ** (place / (len(strides) - 1)) / 8)
        kind = ("basic", 3, 1) if line == "residual" else (block, 3, expansion)
        stages.append(Stage(*kind, stride, channels, layers + (line == "mobile"), 0, "silu"))
    stem = Stem(width if halvings == 2 else max(16, 8 * (width // 16)), stem_stride)
    return Architecture(resolution=resolution, stem=stem, stages=tuple(stages), head=8 * width * (line == "mobile"))
