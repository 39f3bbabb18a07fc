"""One block of a network, and a description of its layers. The Python export copies these definitions."""

from typing import Any, NamedTuple


def strided(size: int, stride: int) -> int:
    return -(-size // stride)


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
    def expanded_channels(self) -> int:
        return round(self.in_channels * self.expansion)

    @property
    def se_channels(self) -> int:
        return max(1, int(self.in_channels * self.se))


class Conv(NamedTuple):
    """A convolution with "same" padding, then batch norm, then the activation if there is one."""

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


class Layers(NamedTuple):
    """A block computes activation(branch(x) + shortcut(x)). Without a shortcut, x itself is added if its shape fits."""

    branch: dict[str, Conv | SE]
    shortcut: Conv | None = None
    activation: str | None = None


def without_defaults(block: Block) -> list[Any]:
    """A block as it is hashed and stored. Fields added since format 1 are left out while they have their defaults."""
    return list(block[:8] if block == Block(*block[:8]) else block)
