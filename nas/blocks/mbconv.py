"""MBConv (EfficientNet): 1 × 1 expansion, depthwise convolution, squeeze-excite and 1 × 1 projection."""

from typing import Any

from nas.blocks.block import SE, Block, Conv, Layers
from nas.blocks.kind import DescribedKind, timm_expansion


def mbconv(block: Block) -> Layers:
    inner = block.expanded_channels
    branch: dict[str, Conv | SE] = {}
    if block.expands:
        branch["expand"] = Conv(block.in_channels, inner, activation=block.activation)
    branch["depthwise"] = Conv(inner, inner, block.kernel, block.stride, block.activation, depthwise=True)
    return Layers({**branch, **block.squeeze_excite(inner), "project": Conv(inner, block.channels)})


def _for_timm(block: Block) -> dict[str, Any]:
    if not block.expands:
        return {"block_type": "ds", "dw_kernel_size": block.kernel}
    return {"block_type": "ir", "dw_kernel_size": block.kernel, "exp_ratio": timm_expansion(block)}


KIND = DescribedKind(name="mbconv", short_name="MB", default_se=0.25, layers=mbconv, timm_arguments=_for_timm)
