"""A kind of block: its choices, short name, counts, module and exports."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nas.blocks.block import Block, Layers
from nas.blocks.work import Work, total, work_of
from nas.common.errors import require

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockKind(ABC):
    name: str
    short_name: str  # as in MB4k3-24x2
    aliases: tuple[str, ...] = ()
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # extra stage keys; first value is the default
    has_expansion: bool = True
    default_se: float = 0.0
    default_activation: str = "silu"
    timm_arguments: Callable[[Block], dict[str, Any]] | None = None  # for timm's EfficientNet builder

    @abstractmethod
    def work(self, block: Block) -> Work: ...

    @abstractmethod
    def build(self, block: Block) -> "nn.Module": ...

    @abstractmethod
    def python(self) -> tuple[str, list[Callable[..., Any]]]:
        """An expression that builds `block` in the Python export, and the functions and classes that it uses."""


@dataclass(frozen=True, kw_only=True, eq=False)
class DescribedKind(BlockKind):
    """Its module and its counts both follow from one description of its layers, so they cannot disagree."""

    layers: Callable[[Block], Layers]

    def work(self, block: Block) -> Work:
        layers, (_, height, width) = self.layers(block), block.input_shape
        paths = [list(layers.branch.values())] + ([[layers.shortcut]] if layers.shortcut else [])
        return total(work_of(path, height, width) for path in paths)

    def build(self, block: Block) -> "nn.Module":
        from nas.blocks.modules import ResidualBlock

        return ResidualBlock(block, self.layers(block))

    def python(self) -> tuple[str, list[Callable[..., Any]]]:
        from nas.blocks.modules import ResidualBlock

        return f"ResidualBlock(block, {self.layers.__name__}(block))", [ResidualBlock, self.layers]


def timm_expansion(block: Block) -> float:
    inner = block.expanded_channels
    require(
        inner % 8 == 0, f"timm cannot express an expanded width of {inner}, only multiples of 8. Use --format python"
    )
    return inner / block.in_channels
