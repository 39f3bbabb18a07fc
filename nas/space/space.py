"""A search space is plain data: the choices of each stage."""

import itertools
import math
import random
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from nas.architecture.input import RGB, InputSpec
from nas.architecture.value import USUAL_EPSILON, Architecture, Stage, Stem, parse_ends, read_per_block
from nas.blocks import choices as read
from nas.blocks import fused_mbconv, mbconv, registry
from nas.blocks.kind import BlockKind
from nas.common import units
from nas.common.errors import located, require
from nas.common.files import check_keys
from nas.common.options import parse_fields

Picks = dict[str, Any]  # one value for each open choice, under names such as "stage2.kernel"
Reader = Callable[[object], Any]

MBCONV, FUSED = mbconv.KIND.name, fused_mbconv.KIND.name
_READERS = {**registry.STAGE_KEYS, "layers": units.within(units.whole_number, 0, read.MAX_LAYERS)}
OVERALL = "overall"  # stands for a stage in the names of the choices that belong to none
_OVERALL_READERS: dict[str, Reader] = {
    "resolution": read.resolution,
    "head": read.head,
    "hidden": read.head,
    "stem_activation": read.activation,
    "head_activation": read.activation,
}
_RANGE_STEPS = {"kernel": 2, "channels": 8, "expansion": 1, "stride": 1, "layers": 1}


def read_choices(key: str, given: object, reader: Reader | None = None) -> tuple[Any, ...]:
    """A list is a choice, `a..b` an inclusive range, and anything else one fixed value."""
    values: list[Any] = []
    with located(f"{key}:"):
        for item in given if isinstance(given, list | tuple | range) else [given]:
            values += _read_range(key, item) or [(reader or _READERS[key])(item)]
        require(bool(values), "the list of choices is empty")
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
    `ceilings` holds the largest values for each block in turn, where the stage is cut from one whose blocks differ.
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
    gate: str = "sigmoid"
    ceilings: Any = ()

    def __post_init__(self) -> None:
        parse_fields(self, gate=read.gate)
        vars(self).update({key: read_choices(key, getattr(self, key)) for key in _READERS})
        vars(self).update(
            expansion=self.expansion if any(registry.find(name).has_expansion for name in self.block) else (1,),
            extra=tuple(
                (key, read_choices(key, given, self.reader(key))) for key, given in sorted(dict(self.extra).items())
            ),
            ceilings=read_per_block(self.ceilings, self.block[-1]),
        )

    def reader(self, key: str) -> Reader:
        if key in _READERS:
            return _READERS[key]
        lists = [kind.choices[key] for kind in map(registry.find, self.block) if key in kind.choices]
        require(bool(lists), f"{key} is not a choice of {' or '.join(self.block)}")
        return units.one_of([value for value in lists[0] if all(value in values for values in lists)])

    def options(self) -> dict[str, tuple[Any, ...]]:
        return {key: getattr(self, key) for key in _READERS} | dict(self.extra)

    def stage(self, picked: Mapping[str, Any], in_channels: int) -> Stage:
        stage = Stage.from_choices(picked)
        if not self.ceilings:
            return stage if self.gate == stage.gate else replace(stage, gate=self.gate)
        blocks = []
        for own, most in zip(stage.values_by_block(), map(dict, self.ceilings), strict=False):
            blocks.append({key: min(value, most.get(key, value)) for key, value in own.items()})
            if (expansion := blocks[-1]["expansion"]) > 1:  # processors work on channels 8 at a time
                blocks[-1]["expansion"] = max(1, round(8 * round(in_channels * expansion / 8) / in_channels, 4))
            in_channels = stage.channels
        return replace(stage.with_blocks(blocks), gate=self.gate)

    def stages(self, in_channels: int) -> Iterator[Stage]:
        """Every stage that this can become, other than a dropped one."""
        options = self.options()
        for values in itertools.product(*options.values()):
            picked = dict(zip(options, values, strict=True))
            if picked["layers"]:
                yield self.stage(picked, in_channels)

    @property
    def size(self) -> int:
        def variants(kind: BlockKind) -> int:
            keys = {*_READERS, *kind.choices} - {"block", "layers", None if kind.has_expansion else "expansion"}
            return math.prod(len(values) for key, values in self.options().items() if key in keys)

        per_depth = sum(variants(registry.find(name)) for name in self.block)
        return sum(per_depth if layers else 1 for layers in self.layers)


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """`baseline` holds, for each stage, the choices of the network to beat. Those left out are derived.

    `overall` lists further choices of the resolution, head, hidden, stem_activation and head_activation. The baseline
    has the space's own values of those.
    """

    name: str = field(default="custom", compare=False)
    resolution: int
    stem: Stem
    stages: Sequence[StageSpace]
    head: int
    hidden: int = 0
    head_activation: str = "silu"
    padding: str = "symmetric"
    batch_norm_epsilon: float = USUAL_EPSILON
    overall: Any = ()
    baseline: Sequence[Mapping[str, Any]] = ()
    input: InputSpec = RGB  # a search sets it from the pictures

    def __post_init__(self) -> None:
        parse_ends(self)
        overall = check_keys(dict(self.overall), _OVERALL_READERS, OVERALL)
        listed = [(key, read_choices(key, given, _OVERALL_READERS[key])) for key, given in sorted(overall.items())]
        vars(self).update(overall=tuple(listed))
        require(any(0 not in stage.layers for stage in self.stages), "layers: at least one stage must not allow 0")
        require(
            len(self.baseline) in (0, len(self.stages)),
            f"baseline: give one entry for each of the {len(self.stages)} stages, not {len(self.baseline)}",
        )
        vars(self).update(baseline=tuple(map(self._baseline_stage, range(len(self.stages)))))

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
            with located(f"{where}: {key}:"):
                picked[key] = self.stages[index].reader(key)(given)
            choices = ", ".join(map(str, options[key]))
            require(picked[key] in options[key], f"{where}: {key}: {given} is outside the space. Allowed: {choices}")
        return picked

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        """The choices that have more than one value, under flat names such as `stage2.kernel`."""
        parts = {f"stage{number}": stage.options() for number, stage in enumerate(self.stages, 1)}
        parts[OVERALL] = {key: tuple(sorted({*values, self._own(key)})) for key, values in self.overall}
        every = {f"{part}.{key}": values for part, options in parts.items() for key, values in options.items()}
        return {name: values for name, values in every.items() if len(values) > 1}

    @property
    def is_cuts(self) -> bool:
        """Whether its networks are cuts of its baseline, as in a space made from a donor."""
        return all(stage.ceilings for stage in self.stages)

    def _own(self, key: str) -> Any:
        return self.stem.conv(1).activation if key == "stem_activation" else getattr(self, key)

    @property
    def resolutions(self) -> tuple[int, ...]:
        return self.choices.get(f"{OVERALL}.resolution", (self.resolution,))

    def at(self, resolution: int) -> "SearchSpace":
        """With no other resolution to choose."""
        return replace(self, resolution=resolution, overall=[pair for pair in self.overall if pair[0] != "resolution"])

    @property
    def size(self) -> int:
        """The number of combinations of choices. Some may give the same network, as when adjacent stages are equal."""
        overall = math.prod(len(values) for name, values in self.choices.items() if name.startswith(OVERALL))
        return overall * math.prod(stage.size for stage in self.stages)

    @property
    def baseline_picks(self) -> Picks:
        every = {f"stage{n}.{key}": value for n, stage in enumerate(self.baseline, 1) for key, value in stage.items()}
        every |= {f"{OVERALL}.{key}": self._own(key) for key, _ in self.overall}
        return {name: every[name] for name in self.choices}

    @cached_property
    def _stages_made(self) -> dict[tuple[Any, ...], Stage]:
        """A sampler builds thousands of networks for each proposal, out of the same few stages."""
        return {}

    def stages_of(self, picks: Picks) -> list[Stage]:
        stages: list[Stage] = []
        for number, stage in enumerate(self.stages, 1):
            picked = {key: picks.get(f"stage{number}.{key}", values[0]) for key, values in stage.options().items()}
            if picked["layers"]:
                in_channels = (stages[-1] if stages else self.stem).channels
                if (key := (number, in_channels, *picked.values())) not in self._stages_made:
                    self._stages_made[key] = stage.stage(picked, in_channels)
                stages.append(self._stages_made[key])
        return stages

    def architecture(self, picks: Picks) -> Architecture:
        overall = {key: picks.get(f"{OVERALL}.{key}", self._own(key)) for key in _OVERALL_READERS}
        stem = replace(self.stem, activation=overall.pop("stem_activation"))
        overall |= {"padding": self.padding, "batch_norm_epsilon": self.batch_norm_epsilon}
        return Architecture(stem=stem, stages=tuple(self.stages_of(picks)), input=self.input, **overall)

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
