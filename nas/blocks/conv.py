"""A plain convolution with its activation and no skip connection, as in MobileNetV4's first stages."""

from typing import Any

from nas.blocks.block import Block, Conv, Layers
from nas.blocks.kind import DescribedKind


def conv(block: Block) -> Layers:
    only = Conv(block.in_channels, block.channels, block.kernel, block.stride, block.activation)
    return Layers({"project": only}, may_skip=False)


def _for_timm(block: Block) -> dict[str, Any]:
    return {"block_type": "cn", "kernel_size": block.kernel, "skip": False}


KIND = DescribedKind(
    name="conv",
    short_name="Conv",
    has_expansion=False,
    default_activation="relu",
    layers=conv,
    timm_arguments=_for_timm,
)
