"""Architecture: the immutable description of a network that search, scaling, training and export share."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from nas.architecture.input import RGB, InputSpec
from nas.blocks import choices, registry
from nas.blocks.block import Block, Conv, Ends, strided, without_defaults
from nas.common import units
from nas.common.errors import require
from nas.common.files import omitting_defaults
from nas.common.options import parse_fields, parsed

USUAL_EPSILON = 1e-5
_NO_UNKNOWN_KEYS = {"extra": "forbid"}
# Written as 4, not 4.0, when whole.
Expansion = Annotated[float, PlainSerializer(choices.expansion, return_type=int | float)]
# Given and written as a dict, but kept as pairs, so that a Stage can be hashed.
Extra = Annotated[Mapping[str, Any] | tuple[tuple[str, Any], ...], PlainSerializer(lambda pairs: dict(pairs))]
PER_BLOCK_KEYS = ("kernel", "expansion", "se")  # these and a kind's own choices may differ within a stage
# What channel pruning states for single blocks. Block says what each means.
PRUNED_KEYS: dict[str, Any] = {"inner": choices.channels, "squeezed": choices.channels, "skip": units.boolean}


@dataclass(frozen=True)
class Stem:
    """A 3 × 3 convolution, by default with SiLU. The kind `resnet` is a 7 × 7 one with ReLU, and then max pooling."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    channels: int
    stride: int = 2
    kind: str = "conv"
    activation: str | None = None  # None is the kind's own
    _serialise = omitting_defaults("activation")

    def __post_init__(self) -> None:
        parse_fields(
            self,
            channels=choices.channels,
            stride=choices.stride,
            kind=units.one_of(("conv", "resnet")),
            activation=choices.activation,
        )
        require(self.stride == 2 or not self.has_pool, "a resnet stem has a stride of 2")
        vars(self).update(activation=None if self.activation == self._usual_activation else self.activation)

    @property
    def _usual_activation(self) -> str:
        return "relu" if self.has_pool else "silu"

    @property
    def has_pool(self) -> bool:
        return self.kind == "resnet"

    @property
    def reduction(self) -> int:
        return self.stride * (2 if self.has_pool else 1)

    def conv(self, in_channels: int) -> Conv:
        activation = self.activation or self._usual_activation
        return Conv(in_channels, self.channels, 7 if self.has_pool else 3, self.stride, activation)


@dataclass(frozen=True)
class Stage:
    """`layers` blocks, of which only the first strides or changes width. `extra` holds the choices of the block kind.

    `per_block` gives, for each block in turn, any values in which it differs from the stage.
    """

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
    gate: str = "sigmoid"
    per_block: tuple[Extra, ...] = ()
    _serialise = omitting_defaults("gate", "per_block")

    def __post_init__(self) -> None:
        parse_fields(self, **registry.STAGE_KEYS, gate=choices.gate)
        kind, given = registry.find(self.block), dict(self.extra)
        for key in given:
            require(key in kind.choices, f"the block {kind.name} has no choice named {key}")
        vars(self).update(
            extra=tuple(
                (key, parsed(f"{key}:", units.one_of(allowed), given.get(key, allowed[0])))
                for key, allowed in sorted(kind.choices.items())
            ),
            se=kind.default_se if self.se is None else self.se,
            activation=self.activation or kind.default_activation,
            expansion=self.expansion if kind.has_expansion else 1,
            per_block=read_per_block(self.per_block, kind.name)[: self.layers],
        )

    @classmethod
    def from_choices(cls, picked: Mapping[str, Any]) -> "Stage":
        """From a space's flat keys. Those that belong to another kind of block are left out."""
        own = registry.find(picked["block"]).choices
        extra = {key: value for key, value in picked.items() if key in own}
        return cls(**{key: picked[key] for key in registry.STAGE_KEYS}, extra=extra)

    def with_blocks(self, blocks: Sequence[Mapping[str, Any]]) -> "Stage":
        """With these values for each block. The last block's become the stage's, which added layers then repeat."""
        last, own = blocks[-1], registry.find(self.block).choices
        differences = [
            {key: value for key, value in block.items() if key in PRUNED_KEYS or value != last[key]} for block in blocks
        ]
        while differences and not differences[-1]:
            differences.pop()
        extra, common = {key: last[key] for key in own}, {key: last[key] for key in PER_BLOCK_KEYS}
        return replace(self, **common, extra=extra, layers=len(blocks), per_block=tuple(differences))

    def values_by_block(self) -> list[dict[str, Any]]:
        usual = {key: getattr(self, key) for key in PER_BLOCK_KEYS} | dict(self.extra)
        return [usual | dict(own) for own in self.per_block] + [usual] * (self.layers - len(self.per_block))

    def blocks(self, in_channels: int, height: int, width: int | None = None) -> list[Block]:
        if (key := (in_channels, height, width)) not in self._blocks_by_input:
            blocks: list[Block] = []
            for own in self.values_by_block():
                shape = (1 if blocks else self.stride, in_channels, self.channels, own["se"] or 0.0, height)
                extra, gate = tuple((key, own[key]) for key in dict(self.extra)), self.gate if own["se"] else "sigmoid"
                rest = (str(self.activation), extra, 0 if width in (None, height) else width or 0, gate)
                pruned = {key: own[key] for key in PRUNED_KEYS if key in own}
                blocks.append(Block(self.block, own["kernel"], own["expansion"], *shape, *rest, **pruned))
                in_channels, height, width = blocks[-1].output_shape
            self._blocks_by_input[key] = blocks
        return list(self._blocks_by_input[key])

    @cached_property
    def _blocks_by_input(self) -> dict[tuple[int, int, int | None], list[Block]]:
        return {}

    @property
    def has_inner_widths(self) -> bool:
        return any("inner" in own for own in self.values_by_block())

    def text(self, key: str) -> str:
        """One of its values or, if its blocks differ in that, each of theirs, as in 5/3/3."""
        values = [own[key] if key in own else getattr(self, key, "-") for own in self.values_by_block()]
        texts = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in values]
        return "/".join(texts) if len(set(texts)) > 1 else texts[0]

    def __str__(self) -> str:
        """Such as MB4k3-24x2: the block, expansion, kernel, channels and layers. Unusual choices follow in brackets."""
        kind = registry.find(self.block)
        blocks = self.values_by_block()
        usual = {"se": kind.default_se} | {k: v[0] for k, v in kind.choices.items()}
        unusual = [f"{key}={self.text(key)}" for key in usual if any(own[key] != usual[key] for own in blocks)]
        if self.has_inner_widths:
            unusual.append(f"inner={self.text('inner')}")
        if self.activation != kind.default_activation:
            unusual.append(str(self.activation))
        name = f"{kind.short_name}{self.text('expansion') if kind.has_expansion else '-'}k{self.text('kernel')}"
        return f"{name}-{self.channels}x{self.layers}" + (f"({','.join(unusual)})" if unusual else "")


def read_per_block(given: Sequence[Any], block: str) -> tuple[tuple[tuple[str, Any], ...], ...]:
    """Each block's values as sorted pairs, so that they can be hashed."""
    readers = {key: registry.STAGE_KEYS[key] for key in PER_BLOCK_KEYS} | PRUNED_KEYS
    readers |= {key: units.one_of(allowed) for key, allowed in registry.find(block).choices.items()}
    for key in (key for own in given for key in dict(own)):
        require(key in readers, f"per_block: {key} cannot differ within a stage. Allowed: {', '.join(readers)}")
    return tuple(
        tuple((key, parsed(f"per_block: {key}:", readers[key], value)) for key, value in sorted(dict(own).items()))
        for own in given
    )


@dataclass(frozen=True)
class Regularisation:
    """Regularisation strengths for the end of training. Progressive learning ramps up to them."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    dropout: float = 0.1
    stochastic_depth: float = 0.05
    randaugment: float = 5.0
    mixup: float = 0.0

    def __post_init__(self) -> None:
        share = units.within(float, 0, 0.999)
        parse_fields(
            self,
            dropout=share,
            stochastic_depth=share,
            randaugment=units.within(float, 0, 30),
            mixup=units.within(float, 0, 10),
        )


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A stem, stages of blocks, and a head. `resolution` is the short side at evaluation, and `input` follows it."""

    __pydantic_config__ = _NO_UNKNOWN_KEYS

    name: str = field(default="", compare=False)
    resolution: int
    stem: Stem
    stages: tuple[Stage, ...]
    head: int  # the width of a 1 × 1 convolution before the pooling, or 0 for none
    hidden: int = 0  # the width of a linear layer after the pooling, or 0 for none
    head_activation: str = "silu"  # of both
    padding: str = "symmetric"  # or `same`: TensorFlow's, which puts a strided convolution's odd row and column last
    batch_norm_epsilon: float = USUAL_EPSILON
    regularisation: Regularisation = Regularisation()
    input: InputSpec = RGB
    classes: int | None = field(default=None, compare=False)  # of the data that it was found or trained for
    donor: str | None = field(default=None, compare=False)  # that its search used, and that `train` then starts from
    _serialise = omitting_defaults("hidden", "head_activation", "padding", "batch_norm_epsilon")

    def __post_init__(self) -> None:
        parse_ends(self)
        vars(self).update(name=self.name or self.id)

    @cached_property
    def id(self) -> str:
        """A hash of the network itself: its name, regularisation and grouping into stages play no part."""
        blocks = list(map(without_defaults, self.blocks()))
        network = [self.resolution, self.stem.channels, self.stem.reduction, blocks, self.head]
        network += [] if self.input.is_square_rgb else [astuple(self.input)]
        ends = [self.stem.activation, self.hidden, self.head_activation]
        network += [] if ends == [None, 0, "silu"] else [ends]
        network += [[self.padding, self.batch_norm_epsilon]] if self.has_own_conventions else []
        return hashlib.sha256(json.dumps(network).encode()).hexdigest()[:12]

    @property
    def has_own_conventions(self) -> bool:
        """Whether its padding or its batch norms differ from PyTorch's usual ones."""
        return (self.padding, self.batch_norm_epsilon) != ("symmetric", USUAL_EPSILON)

    @property
    def ends(self) -> Ends:
        last = self.stages[-1].channels
        head = Conv(last, self.head, activation=self.head_activation) if self.head else None
        stem = self.stem.conv(self.input.channels)
        pooled, conventions = self.head or last, (self.padding, self.batch_norm_epsilon)
        return Ends(stem, self.stem.has_pool, head, pooled, self.hidden, self.head_activation, *conventions)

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


def parse_ends(network: Any) -> None:
    """The fields that an Architecture and a SearchSpace share."""
    parse_fields(
        network,
        stages=tuple,
        resolution=units.resolution,
        head=choices.head,
        hidden=choices.head,
        head_activation=choices.activation,
        padding=units.one_of(("symmetric", "same")),
        batch_norm_epsilon=units.within(units.number, 1e-8, 0.1),
    )
    require(network.padding == "symmetric" or not network.stem.has_pool, "a resnet stem needs symmetric padding")
    require(1 <= len(network.stages) <= choices.MAX_STAGES, f"there must be 1 to {choices.MAX_STAGES} stages")
    vars(network).update(
        input=network.input.resized(network.resolution),
        resolution=int(network.resolution),
        head_activation=network.head_activation or "silu",
    )


def match_stages(architecture: Architecture, donor: Architecture) -> list[int | None]:
    """For each stage, the donor's next one that has been strided as often, if there is one."""
    own, theirs = (list(accumulate((stage.stride for stage in each.stages), mul)) for each in (architecture, donor))
    matches: list[int | None] = []
    for stride in own:
        unused = (index for index, other in enumerate(theirs) if other == stride and index not in matches)
        matches.append(next(unused, None))
    return matches
