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
    count = max(2, math.ceil(math.log2(resolution / stem_stride / _LAST_SIDE)))
    is_mobile = line == "mobile"
    widening = 3 if is_mobile else 4  # from the first stage to the last
    depth = layers + 1 if is_mobile else layers
    stages = []
    for place in range(count):
        block, expansion = _mobile_block(place, count) if is_mobile else ("basic", 1)
        channels = 8 * round(width * widening ** (place / (count - 1)) / 8)
        stages.append(
            Stage(
                block, kernel=3, expansion=expansion, stride=2, channels=channels, layers=depth, se=0, activation="silu"
            )
        )
    stem = Stem(max(16, 8 * (width // 16)), stem_stride)
    return Architecture(resolution=resolution, stem=stem, stages=tuple(stages), head=8 * width if is_mobile else 0)


def _mobile_block(place: int, stages: int) -> tuple[str, int]:
    """Its kind and expansion."""
    if place == stages - 1:
        return "mbconv", 4
    return "fused_mbconv", 1 if place == 0 else 2
