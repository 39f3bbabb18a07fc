"""A search space is plain data: the choices of each stage."""

import itertools
import math
import random
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nas import units
from nas.architecture.input import RGB, InputSpec
from nas.architecture.value import Architecture, Stage, Stem
from nas.blocks import choices as read
from nas.blocks import fused_mbconv, mbconv, registry
from nas.blocks.kind import BlockKind
from nas.errors import UserError, require

Picks = dict[str, Any]  # one value for each open choice, under names such as "stage2.kernel"
Reader = Callable[[object], Any]

MBCONV, FUSED = mbconv.KIND.name, fused_mbconv.KIND.name
_READERS = {**registry.STAGE_KEYS, "layers": read.whole_number("number of layers", 0, read.MAX_LAYERS)}
_RANGE_STEPS = {"kernel": 2, "channels": 8, "expansion": 1, "stride": 1, "layers": 1}


def read_choices(key: str, given: object, reader: Reader | None = None) -> tuple[Any, ...]:
    """A list is a choice, `a..b` an inclusive range, and anything else one fixed value."""
    values: list[Any] = []
    try:
        for item in given if isinstance(given, list | tuple | range) else [given]:
            values += _read_range(key, item) or [(reader or _READERS[key])(item)]
        require(bool(values), "the list of choices is empty")
    except UserError as error:
        raise UserError(f"{key}: {error}") from None
    # Sorted, so that the order in which choices are written does not make another space.
    return tuple(sorted(set(values), key=lambda value: (value is not None, isinstance(value, str), value)))


def _read_range(key: str, item: object) -> list[int]:
    ends = re.fullmatch(r"\s*(\d+)\s*\.\.\s*(\d+)\s*", str(item))
    if ends is None or key not in _RANGE_STEPS:
        return []
    low, high = map(_READERS[key], ends.groups())
    step = _RANGE_STEPS[key]
    require(low <= high, f"the range {item} runs backwards; write {high}..{low}")
    require((high - low) % step == 0, f"a range of {key} moves in steps of {step}, so {item} misses its end")
    return list(range(low, high + 1, step))


@dataclass(frozen=True, kw_only=True)
class StageSpace:
    """Each field takes one value, a list of choices, or a range such as `"1..4"`. 0 layers drops the stage.

    `extra` holds the choices that only some kinds of block have, such as `{"start_kernel": [0, 3]}`.
    """

    channels: Any
    layers: Any
    stride: Any = 1
    block: Any = (MBCONV, FUSED)
    kernel: Any = (3, 5)
    expansion: Any = (1, 4, 6)
    se: Any = None
    activation: Any = None
    extra: Any = ()

    def __post_init__(self) -> None:
        for key in _READERS:
            object.__setattr__(self, key, read_choices(key, getattr(self, key)))
        if not any(registry.find(name).has_expansion for name in self.block):
            object.__setattr__(self, "expansion", (1,))
        extra = [(key, read_choices(key, given, self.reader(key))) for key, given in sorted(dict(self.extra).items())]
        object.__setattr__(self, "extra", tuple(extra))

    def reader(self, key: str) -> Reader:
        if key in _READERS:
            return _READERS[key]
        lists = [kind.choices[key] for kind in map(registry.find, self.block) if key in kind.choices]
        require(bool(lists), f"{key} is not a choice of {' or '.join(self.block)}")
        return read.one_of(key, [value for value in lists[0] if all(value in values for values in lists)])

    def options(self) -> dict[str, tuple[Any, ...]]:
        return {key: getattr(self, key) for key in _READERS} | dict(self.extra)

    def stages(self) -> Iterator[Stage]:
        """Every stage that this can become, other than a dropped one."""
        options = self.options()
        for values in itertools.product(*options.values()):
            picked = dict(zip(options, values, strict=True))
            if picked["layers"]:
                yield Stage.from_choices(picked)

    @property
    def size(self) -> int:
        def variants(kind: BlockKind) -> int:
            keys = {*_READERS, *kind.choices} - {"block", "layers", None if kind.has_expansion else "expansion"}
            return math.prod(len(values) for key, values in self.options().items() if key in keys)

        per_depth = sum(variants(registry.find(name)) for name in self.block)
        return sum(per_depth if layers else 1 for layers in self.layers)


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """`baseline` holds, for each stage, the choices of the network to beat. Those left out are derived."""

    name: str = field(default="custom", compare=False)
    resolution: int
    stem: Stem
    stages: Sequence[StageSpace]
    head: int
    baseline: Sequence[Mapping[str, Any]] = ()
    input: InputSpec = RGB  # a search sets it from the pictures

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(self.stages))
        for key, reader in (("resolution", units.resolution), ("head", read.head)):
            try:
                object.__setattr__(self, key, reader(getattr(self, key)))
            except UserError as error:
                raise UserError(f"{key}: {error}") from None
        object.__setattr__(self, "input", self.input.resized(self.resolution))
        object.__setattr__(self, "resolution", int(self.resolution))
        require(1 <= len(self.stages) <= read.MAX_STAGES, f"stages: give 1 to {read.MAX_STAGES} of them")
        require(any(0 not in stage.layers for stage in self.stages), "layers: at least one stage must not allow 0")
        require(
            len(self.baseline) in (0, len(self.stages)),
            f"baseline: give one entry for each of the {len(self.stages)} stages, not {len(self.baseline)}",
        )
        object.__setattr__(self, "baseline", tuple(map(self._baseline_stage, range(len(self.stages)))))

    def _baseline_stage(self, index: int) -> dict[str, Any]:
        """The paper's findings, as near as the choices allow: fused blocks early, 3x3 kernels, small expansions."""
        options = self.stages[index].options()
        picked = {key: values[len(values) // 2] for key, values in options.items()}
        early = FUSED if index < len(self.stages) / 2 else MBCONV
        picked["block"] = early if early in options["block"] else options["block"][0]
        for key, wanted in (("kernel", 3), ("expansion", 4 if index else 1)):
            picked[key] = min((abs(value - wanted), value) for value in options[key])[1]
        for key, given in (self.baseline[index] if self.baseline else {}).items():
            where = f"baseline, stage {index + 1}"
            require(key in options, f"{where}: unknown key {key!r}. Allowed: {', '.join(options)}")
            try:
                picked[key] = self.stages[index].reader(key)(given)
            except UserError as error:
                raise UserError(f"{where}: {key}: {error}") from None
            choices = ", ".join(map(str, options[key]))
            require(picked[key] in options[key], f"{where}: {key}: {given} is outside the space. Allowed: {choices}")
        return picked

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        """The choices that have more than one value, under flat names such as `stage2.kernel`."""
        return {
            f"stage{number}.{key}": values
            for number, stage in enumerate(self.stages, 1)
            for key, values in stage.options().items()
            if len(values) > 1
        }

    @property
    def size(self) -> int:
        """The number of combinations of choices. A few may give the same network, if adjacent stages can be equal."""
        return math.prod(stage.size for stage in self.stages)

    @property
    def baseline_picks(self) -> Picks:
        every = {f"stage{n}.{key}": value for n, stage in enumerate(self.baseline, 1) for key, value in stage.items()}
        return {name: every[name] for name in self.choices}

    def architecture(self, picks: Picks) -> Architecture:
        stages = []
        for number, stage in enumerate(self.stages, 1):
            picked = {key: picks.get(f"stage{number}.{key}", values[0]) for key, values in stage.options().items()}
            if picked["layers"]:
                stages.append(Stage.from_choices(picked))
        return Architecture(
            resolution=self.resolution, stem=self.stem, stages=tuple(stages), head=self.head, input=self.input
        )

    def random_picks(self, rng: random.Random) -> Picks:
        return {name: rng.choice(values) for name, values in self.choices.items()}

    def all_picks(self) -> Iterator[Picks]:
        for values in itertools.product(*self.choices.values()):
            yield dict(zip(self.choices, values, strict=True))

    def sample(self, count: int, seed: int = 0) -> list[Architecture]:
        """`count` different networks, or all of them if the space holds fewer."""
        rng = random.Random(seed)
        found: dict[str, Architecture] = {}
        while len(found) < count and (picks := self.unseen_picks(found.keys(), rng)) is not None:
            architecture = self.architecture(picks)
            found[architecture.id] = architecture
        return list(found.values())

    def unseen_picks(self, seen_ids: Container[str], rng: random.Random) -> Picks | None:
        """A random network whose id is not among those seen. None once the space is exhausted."""
        candidates = itertools.chain((self.random_picks(rng) for _ in range(200)), self.all_picks())
        return next((picks for picks in candidates if self.architecture(picks).id not in seen_ids), None)
