"""One frozen value that flows from the space through the search and the scaler to training and export."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, PlainSerializer

from nas.architecture import vocabulary
from nas.errors import require

_NO_UNKNOWN_KEYS = {"extra": "forbid"}
# Written as 4, not 4.0, when whole.
Expansion = Annotated[float, PlainSerializer(vocabulary.expansion, return_type=int | float)]


class Block(NamedTuple):
    """One layer of a stage, with everything that decides its cost."""

    kind: str
    kernel: int
    expansion: float
    stride: int
    in_channels: int
    channels: int
    se: float
    size: int  # side of its input


@dataclass(frozen=True)
class Stem:
    __pydantic_config__ = _NO_UNKNOWN_KEYS

    channels: int
    stride: int = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", vocabulary.channels(self.channels))
        object.__setattr__(self, "stride", vocabulary.stride(self.stride))


@dataclass(frozen=True)
class Stage:
    """`layers` equal blocks. Only the first strides or changes width."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    block: str
    kernel: Annotated[int, BeforeValidator(vocabulary.kernel)]
    expansion: Expansion
    stride: int
    channels: int
    layers: int
    se: Annotated[float | None, BeforeValidator(vocabulary.se)] = None

    def __post_init__(self) -> None:
        for key, read in vocabulary.STAGE_KEYS.items():
            object.__setattr__(self, key, read(getattr(self, key)))
        if self.se is None:
            object.__setattr__(self, "se", vocabulary.DEFAULT_SE if self.block == vocabulary.MBCONV else 0.0)

    def blocks(self, in_channels: int, size: int) -> list[Block]:
        first = Block(
            self.block, self.kernel, self.expansion, self.stride, in_channels, self.channels, self.se or 0.0, size
        )
        rest = first._replace(stride=1, in_channels=self.channels, size=strided(size, self.stride))
        return [first] + [rest] * (self.layers - 1)

    def __str__(self) -> str:
        kind = "MB" if self.block == vocabulary.MBCONV else "Fused"
        return f"{kind}{self.expansion}k{self.kernel}-{self.channels}x{self.layers}"


@dataclass(frozen=True)
class Regularisation:
    """The strengths that a network of this size should end its training with."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    dropout: float = 0.1
    stochastic_depth: float = 0.05
    randaugment: float = 5.0
    mixup: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, "dropout must be from 0 to under 1")
        require(0 <= self.stochastic_depth < 1, "stochastic_depth must be from 0 to under 1")
        require(0 <= self.randaugment <= 30, "randaugment must be from 0 to 30")
        require(0 <= self.mixup <= 10, "mixup must be from 0 to 10")


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A stem, stages of MBConv or Fused-MBConv blocks, and a head. `resolution` is the evaluation size."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    name: str = field(default="", compare=False)
    resolution: int
    stem: Stem
    stages: tuple[Stage, ...]
    head: int
    regularisation: Regularisation = Regularisation()

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(self.stages))
        object.__setattr__(self, "resolution", vocabulary.resolution(self.resolution))
        object.__setattr__(self, "head", vocabulary.channels(self.head))
        require(1 <= len(self.stages) <= vocabulary.MAX_STAGES, f"there must be 1 to {vocabulary.MAX_STAGES} stages")
        if not self.name:
            object.__setattr__(self, "name", self.id)

    @cached_property
    def id(self) -> str:
        """A hash of the network itself: its name, regularisation and grouping into stages play no part."""
        network = [self.resolution, self.stem.channels, self.stem.stride, self.blocks(), self.head]
        return hashlib.sha256(json.dumps(network).encode()).hexdigest()[:12]

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        channels, size = self.stem.channels, strided(self.resolution, self.stem.stride)
        for stage in self.stages:
            blocks += stage.blocks(channels, size)
            channels, size = stage.channels, strided(size, stage.stride)
        return blocks

    def __str__(self) -> str:
        return " ".join(map(str, self.stages))


def strided(size: int, stride: int) -> int:
    return -(-size // stride)
