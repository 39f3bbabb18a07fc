"""Two unlike lines of networks to train from scratch, each in rising sizes."""

import math

from nas.architecture.value import Architecture, Stage, Stem

LINES = ("residual", "mobile")
# The first stage's width, the layers in a stage, and the largest resolution. Each takes about half again as long.
_SIZES = (
    (16, 1, 64), (24, 1, 64), (32, 1, 64), (40, 1, 64), (48, 1, 64), (48, 2, 64),
    (48, 2, 96), (64, 2, 96), (64, 2, 128), (64, 3, 160), (96, 3, 160), (96, 3, 224),
)  # fmt: skip
_LAST_SIDE = 5  # of the last feature map, at most
_HALVED_FROM = 48  # the stem keeps all the detail of a smaller picture


def sizes_of(line: str, picture_size: int, resolution: int | None = None) -> list[Architecture]:
    return [_network(line, width, layers, resolution or min(most, picture_size)) for width, layers, most in _SIZES]


def _network(line: str, width: int, layers: int, resolution: int) -> Architecture:
    """`residual` has ResNet's basic blocks. `mobile` has EfficientNetV2's: fused early, and MBConv last."""
    stem_stride = 1 if resolution < _HALVED_FROM else 2
    count, stages = max(2, math.ceil(math.log2(resolution / stem_stride / _LAST_SIDE))), []
    for place in range(count):
        block, expansion = ("mbconv", 4) if place == count - 1 else ("fused_mbconv", 2 if place else 1)
        channels = 8 * round(width * (4 if line == "residual" else 3) ** (place / (count - 1)) / 8)
        kind = ("basic", 3, 1) if line == "residual" else (block, 3, expansion)
        stages.append(Stage(*kind, 2, channels, layers + (line == "mobile"), 0, "silu"))
    stem = Stem(max(16, 8 * (width // 16)), stem_stride)
    return Architecture(resolution=resolution, stem=stem, stages=tuple(stages), head=8 * width * (line == "mobile"))
