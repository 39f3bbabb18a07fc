"""Architecture: the immutable description of a network that search, scaling, training and export share."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from nas import units
from nas.architecture.input import RGB, InputSpec
from nas.blocks import choices, registry
from nas.blocks.block import Block, Conv, strided, without_defaults
from nas.errors import require

_NO_UNKNOWN_KEYS = {"extra": "forbid"}
# Written as 4, not 4.0, when whole.
Expansion = Annotated[float, PlainSerializer(choices.expansion, return_type=int | float)]
# Given and written as a dict, but kept as pairs, so that a Stage can be hashed.
Extra = Annotated[Mapping[str, Any] | tuple[tuple[str, Any], ...], PlainSerializer(lambda pairs: dict(pairs))]


@dataclass(frozen=True)
class Stem:
    """A 3 × 3 convolution with SiLU. The kind `resnet` is a 7 × 7 one with ReLU, followed by max pooling."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    channels: int
    stride: int = 2
    kind: str = "conv"

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", choices.channels(self.channels))
        object.__setattr__(self, "stride", choices.stride(self.stride))
        object.__setattr__(self, "kind", choices.one_of("stem kind", ("conv", "resnet"))(self.kind))
        require(self.stride == 2 or not self.has_pool, "a resnet stem has a stride of 2")

    @property
    def has_pool(self) -> bool:
        return self.kind == "resnet"

    @property
    def reduction(self) -> int:
        return self.stride * (2 if self.has_pool else 1)

    def conv(self, in_channels: int) -> Conv:
        kernel, activation = (7, "relu") if self.has_pool else (3, "silu")
        return Conv(in_channels, self.channels, kernel, self.stride, activation)


@dataclass(frozen=True)
class Stage:
    """`layers` equal blocks. Only the first strides or changes width. `extra` holds the choices of the block kind."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    block: str
    kernel: Annotated[int, BeforeValidator(choices.kernel)]
    expansion: Expansion
    stride: int
    channels: int
    layers: int
    se: Annotated[float | None, BeforeValidator(choices.se)] = None
    activation: str | None = None
    extra: Extra = ()

    def __post_init__(self) -> None:
        values = {key: read(getattr(self, key)) for key, read in registry.STAGE_KEYS.items()}
        kind, given = registry.find(self.block), dict(self.extra)
        for key in given:
            require(key in kind.choices, f"the block {kind.name} has no choice named {key}")
        values["extra"] = tuple(
            (key, choices.one_of(key, allowed)(given.get(key, allowed[0])))
            for key, allowed in sorted(kind.choices.items())
        )
        values["se"] = kind.default_se if values["se"] is None else values["se"]
        values["activation"] = values["activation"] or kind.default_activation
        values["expansion"] = values["expansion"] if kind.has_expansion else 1
        for key, value in values.items():
            object.__setattr__(self, key, value)

    @classmethod
    def from_choices(cls, picked: Mapping[str, Any]) -> "Stage":
        """From a space's flat keys. Those that belong to another kind of block are left out."""
        own = registry.find(picked["block"]).choices
        extra = {key: value for key, value in picked.items() if key in own}
        return cls(**{key: picked[key] for key in registry.STAGE_KEYS}, extra=extra)

    def blocks(self, in_channels: int, height: int, width: int | None = None) -> list[Block]:
        def block(stride: int, in_channels: int, height: int, width: int) -> Block:
            shape = (stride, in_channels, self.channels, self.se or 0.0, height)
            rest = (str(self.activation), tuple(dict(self.extra).items()), 0 if width == height else width)
            return Block(self.block, self.kernel, self.expansion, *shape, *rest)

        first = block(self.stride, in_channels, height, width or height)
        return [first] + [block(1, *first.output_shape)] * (self.layers - 1)

    def __str__(self) -> str:
        """Such as MB4k3-24x2: the block, expansion, kernel, channels and layers. Unusual choices follow in brackets."""
        kind = registry.find(self.block)
        defaults = {"se": kind.default_se, **{key: values[0] for key, values in kind.choices.items()}}
        unusual = [
            f"{key}={value}" for key, value in {"se": self.se, **dict(self.extra)}.items() if value != defaults[key]
        ]
        unusual += [str(self.activation)] * (self.activation != kind.default_activation)
        expansion = self.expansion if kind.has_expansion else "-"
        name = f"{kind.short_name}{expansion}k{self.kernel}-{self.channels}x{self.layers}"
        return f"{name}({','.join(unusual)})" if unusual else name


@dataclass(frozen=True)
class Regularisation:
    """Regularisation strengths for the end of training. Progressive learning ramps up to them."""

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
    """A stem, stages of blocks, and a head. `resolution` is the short side at evaluation, and `input` follows it."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    name: str = field(default="", compare=False)
    resolution: int
    stem: Stem
    stages: tuple[Stage, ...]
    head: int
    regularisation: Regularisation = Regularisation()
    input: InputSpec = RGB
    classes: int | None = field(default=None, compare=False)  # of the data that it was found or trained for
    donor: str | None = field(default=None, compare=False)  # that its search used, and that `train` then starts from

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(self.stages))
        object.__setattr__(self, "input", self.input.resized(resolution := units.resolution(self.resolution)))
        object.__setattr__(self, "resolution", int(resolution))
        object.__setattr__(self, "head", choices.head(self.head))
        require(1 <= len(self.stages) <= choices.MAX_STAGES, f"there must be 1 to {choices.MAX_STAGES} stages")
        if not self.name:
            object.__setattr__(self, "name", self.id)

    @cached_property
    def id(self) -> str:
        """A hash of the network itself: its name, regularisation and grouping into stages play no part."""
        blocks = list(map(without_defaults, self.blocks()))
        network = [self.resolution, self.stem.channels, self.stem.reduction, blocks, self.head]
        network += [] if self.input.is_square_rgb else [astuple(self.input)]
        return hashlib.sha256(json.dumps(network).encode()).hexdigest()[:12]

    def blocks_by_stage(self) -> list[list[Block]]:
        shape = (self.stem.channels, *(strided(side, self.stem.reduction) for side in self.input.shape[1:]))
        stages = []
        for stage in self.stages:
            stages.append(stage.blocks(*shape))
            shape = stages[-1][-1].output_shape
        return stages

    def blocks(self) -> list[Block]:
        return [block for stage in self.blocks_by_stage() for block in stage]

    def __str__(self) -> str:
        return " ".join(map(str, self.stages))


def match_stages(architecture: Architecture, donor: Architecture) -> list[int | None]:
    """For each stage, the donor's next one that has been strided as often, if there is one."""
    own, theirs = (list(accumulate((stage.stride for stage in each.stages), mul)) for each in (architecture, donor))
    matches: list[int | None] = []
    for stride in own:
        unused = (index for index, other in enumerate(theirs) if other == stride and index not in matches)
        matches.append(next(unused, None))
    return matches
