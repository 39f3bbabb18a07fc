"""MobileNetV4's universal inverted bottleneck (Qin et al., arXiv 2404.10518), with two optional depthwise layers.

`start_kernel` is the one before the expansion, and 0 leaves it out. `kernel` is the one after, and 1 leaves it out.
The four combinations are the paper's ExtraDW, inverted bottleneck, ConvNeXt-like and FFN blocks.
"""

from typing import Any

from nas.blocks.block import SE, Block, Conv, Layers
from nas.blocks.kind import DescribedKind, timm_expansion


def has_middle_depthwise(block: Block) -> bool:
    """A block that strides needs one depthwise layer to do so, even if its kernel is 1."""
    return block.kernel > 1 or (block.stride > 1 and not block.choice("start_kernel"))


def uib(block: Block) -> Layers:
    inner, middle = block.expanded_channels, has_middle_depthwise(block)
    branch: dict[str, Conv | SE] = {}
    if start := block.choice("start_kernel"):
        branch["start"] = Conv(
            block.in_channels, block.in_channels, start, 1 if middle else block.stride, depthwise=True
        )
    branch["expand"] = Conv(block.in_channels, inner, activation=block.activation)
    if middle:
        branch["depthwise"] = Conv(inner, inner, block.kernel, block.stride, block.activation, depthwise=True)
    return Layers({**branch, **block.squeeze_excite(inner), "project": Conv(inner, block.channels)})


def _for_timm(block: Block) -> dict[str, Any]:
    return {
        "block_type": "uir",
        "dw_kernel_size_start": block.choice("start_kernel"),
        "dw_kernel_size_mid": block.kernel if has_middle_depthwise(block) else 0,
        "exp_ratio": timm_expansion(block),
    }


KIND = DescribedKind(
    name="uib",
    short_name="UIB",
    aliases=("universal_inverted_bottleneck",),
    choices={"start_kernel": (0, 3, 5, 7)},
    default_activation="relu",
    layers=uib,
    timm_arguments=_for_timm,
)
