"""Fused-MBConv (EfficientNetV2): MBConv with one full convolution in place of its expansion and depthwise layers."""

from typing import Any

from nas.blocks.block import Block, Conv, Layers
from nas.blocks.kind import DescribedKind, timm_expansion
from nas.common.errors import require


def fused_mbconv(block: Block) -> Layers:
    inner = block.expanded_channels
    se = block.squeeze_excite(inner)
    if not block.expands:
        return Layers({**se, "project": Conv(inner, block.channels, block.kernel, block.stride, block.activation)})
    expand = Conv(block.in_channels, inner, block.kernel, block.stride, block.activation)
    return Layers({"expand": expand, **se, "project": Conv(inner, block.channels)})


def _for_timm(block: Block) -> dict[str, Any]:
    if block.expands:
        return {"block_type": "er", "exp_kernel_size": block.kernel, "exp_ratio": timm_expansion(block)}
    require(not block.se, "timm cannot express a Fused-MBConv block of expansion 1 with SE. Use --format python")
    return {"block_type": "cn", "kernel_size": block.kernel, "skip": block.skip}


KIND = DescribedKind(
    name="fused_mbconv", short_name="Fused", aliases=("fused",), layers=fused_mbconv, timm_arguments=_for_timm
)
