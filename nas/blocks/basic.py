"""ResNet's basic residual block (He et al., arXiv 1512.03385): two full convolutions, and a shortcut around them."""

from nas.blocks.block import SE, Block, Conv, Layers
from nas.blocks.kind import DescribedKind


def basic(block: Block) -> Layers:
    inner = block.inner or block.channels
    branch: dict[str, Conv | SE] = {
        "first": Conv(block.in_channels, inner, block.kernel, block.stride, block.activation),
        "second": Conv(inner, block.channels, block.kernel),
        **block.squeeze_excite(block.channels),
    }
    shortcut = None if block.may_add_input else Conv(block.in_channels, block.channels, 1, block.stride)
    return Layers(branch, shortcut, block.activation)


KIND = DescribedKind(
    name="basic",
    short_name="Basic",
    aliases=("basic_block", "residual"),
    has_expansion=False,
    default_activation="relu",
    layers=basic,
)
