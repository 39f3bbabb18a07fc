"""One block of a network, and a description of its layers. The Python export copies these definitions."""

from typing import Any, NamedTuple


def strided(size: int, stride: int) -> int:
    return -(-size // stride)


def same_margins(size: int, kernel: int, stride: int) -> tuple[int, int]:
    """What TensorFlow pads a side with, before and after. For an even size and a stride of 2, more goes after."""
    total = max(0, (strided(size, stride) - 1) * stride + kernel - size)
    return total // 2, total - total // 2


class Block(NamedTuple):
    """One block, with everything that decides what it computes and costs."""

    kind: str
    kernel: int
    expansion: float
    stride: int
    in_channels: int
    channels: int
    se: float  # the squeeze-excite layer's width, as a share of in_channels; 0 for none
    size: int  # the height of its input
    activation: str = "silu"
    extra: tuple[tuple[str, Any], ...] = ()  # the choices that only its kind has
    width: int = 0  # of its input, if that is not square
    gate: str = "sigmoid"  # of its squeeze-excite
    # Channel pruning sets these, since it leaves widths that no ratio describes.
    inner: int = 0  # the width inside the block, in place of the one that `expansion` gives
    squeezed: int = 0  # the squeeze-excite layer's width, in place of the one that `se` gives
    skip: bool = True  # False keeps the input from being added as it is, even if the shapes fit

    def choice(self, name: str) -> Any:
        return dict(self.extra)[name]

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.in_channels, self.size, self.width or self.size

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return self.channels, strided(self.size, self.stride), strided(self.width or self.size, self.stride)

    @property
    def keeps_shape(self) -> bool:
        return self.stride == 1 and self.in_channels == self.channels

    @property
    def may_add_input(self) -> bool:
        return self.keeps_shape and self.skip

    @property
    def expands(self) -> bool:
        """Whether it has a layer that leads to its inner width, which pruning may leave below the input's."""
        return bool(self.inner) or self.expansion != 1

    @property
    def expanded_channels(self) -> int:
        return self.inner or round(self.in_channels * self.expansion)

    @property
    def se_channels(self) -> int:
        return self.squeezed or max(1, int(self.in_channels * self.se))

    def squeeze_excite(self, channels: int) -> "dict[str, Conv | SE]":
        """Its SE layer by name, if it has one. The hard gate goes with ReLU, as in MobileNetV3."""
        activation = self.activation if self.gate == "sigmoid" else "relu"
        return {"se": SE(channels, self.se_channels, activation, self.gate)} if self.se else {}


class Conv(NamedTuple):
    """A padded convolution, then batch norm, then the activation if there is one."""

    in_channels: int
    channels: int
    kernel: int = 1
    stride: int = 1
    activation: str | None = None
    depthwise: bool = False


class SE(NamedTuple):
    """Squeeze-and-excitation."""

    channels: int
    squeezed: int
    activation: str
    gate: str = "sigmoid"


class Layers(NamedTuple):
    """A block computes activation(branch(x) + shortcut(x)). Without a shortcut, x itself is added if its shape fits."""

    branch: dict[str, Conv | SE]
    shortcut: Conv | None = None
    activation: str | None = None
    may_skip: bool = True


class Ends(NamedTuple):
    """The layers around a network's blocks: stem, [max pool], blocks, [head], average pool, [hidden], classifier."""

    stem: Conv
    max_pool: bool
    head: Conv | None
    pooled: int  # the channels that are averaged over the picture
    hidden: int  # the width of a linear layer, or 0 for none
    activation: str  # of that layer
    padding: str = "symmetric"  # or `same`, as TensorFlow pads a strided convolution
    epsilon: float = 1e-5  # of every batch norm

    @property
    def features(self) -> int:
        """How many values the classifier is given."""
        return self.hidden or self.pooled


def without_defaults(block: Block, always: int = 8) -> list[Any]:
    """A block as it is hashed and stored. Fields added by later formats are left out while they have their defaults."""
    lengths = (always, 11, 12, len(block))  # the fields that each version of the architecture file has
    return next(list(block[:n]) for n in lengths if block == Block(*block[:n]))  # type: ignore[arg-type]
