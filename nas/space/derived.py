"""A search space of the cuts of a donor, and what each kind of cut is expected to cost in accuracy."""

import math
from collections.abc import Sequence
from typing import Any

from nas.architecture.value import Architecture, Stage
from nas.space.space import FUSED, MBCONV, SearchSpace, StageSpace

RESOLUTIONS = (32, 48, 64, 96, 128, 160, 224)
_LAST_FUSED_STRIDE = 8  # as in EfficientNetV2, only the early stages may be fused
# The rise in the log of the error rate, for each halving of a size, or for any change of the other choices. They are
# round figures from single cuts of MobileNetV3-Small. A search starts from them, and its trials correct them.
_PER_HALVING = {"expansion": 0.25, "channels": 0.6, "layers": 0.06, "head": 0.05, "resolution": 0.7}
_PER_CHANGE = {
    "block": 0.2,
    "activation": 0.2,
    "stem_activation": 0.2,
    "head_activation": 0.03,
    "hidden": 0,
    "se": 0.02,
}
_PER_OTHER_CHANGE = 0.06  # as of a kernel
_FIRST_STAGES_LAYERS = 6  # they count this many times as much as the last stage's


def resolutions_up_to(largest: int) -> list[int]:
    """The usual sizes that are clearly below `largest`, and then that."""
    largest = min(largest, RESOLUTIONS[-1])
    return [*(size for size in RESOLUTIONS if size < 0.87 * largest), largest]


def space_from(donor: Architecture, resolutions: Sequence[int]) -> SearchSpace:
    """Its baseline is the donor itself, at the first of the resolutions."""
    stages, stride = [], donor.stem.reduction
    for stage in donor.stages:
        stride *= stage.stride
        stages.append(_cuts(stage, may_fuse=stage.block == MBCONV and stride <= _LAST_FUSED_STRIDE))
    return SearchSpace(
        name="donor",
        resolution=resolutions[0],
        stem=donor.stem,
        stages=stages,
        head=donor.head,
        hidden=donor.hidden,
        head_activation=donor.head_activation,
        padding=donor.padding,
        batch_norm_epsilon=donor.batch_norm_epsilon,
        overall={
            "resolution": list(resolutions),
            "head": _narrowed(donor.head, 0.5),
            "hidden": 0,
            "stem_activation": "relu",
            "head_activation": "relu" if donor.head else donor.head_activation,
        },
        baseline=[_whole(stage) for stage in donor.stages],
    )


def _whole(stage: Stage) -> dict[str, Any]:
    blocks = stage.values_by_block()
    largest = {key: max(own[key] for own in blocks) for key in blocks[0]}
    return largest | {key: getattr(stage, key) for key in ("block", "channels", "layers", "activation")}


def _cuts(stage: Stage, may_fuse: bool) -> StageSpace:
    whole = _whole(stage)
    # A block that has no expansion to cut gets narrower widths instead.
    shares = (0.25, 0.5, 0.75) if stage.block == "basic" else (0.75,)
    return StageSpace(
        block=[stage.block, FUSED] if may_fuse else [stage.block],
        kernel=[whole["kernel"], min(3, whole["kernel"])],
        expansion=[whole["expansion"], *(ratio for ratio in (2, 3, 4) if ratio < 0.9 * whole["expansion"])],
        stride=stage.stride,
        channels=[stage.channels, *(_narrowed(stage.channels, share) for share in shares)],
        layers=range(1, stage.layers + 1),
        se=[whole["se"], 0],
        activation=[stage.activation, "relu"],
        extra={key: whole[key] for key in dict(stage.extra)},
        gate=stage.gate,
        ceilings=stage.values_by_block(),
    )


def _narrowed(channels: int, share: float) -> int:
    return min(channels, 8 * math.ceil(channels * share / 8))


def expected_damage(space: SearchSpace) -> list[list[float]]:
    """For each value of each open choice, how much it is expected to raise the log of the baseline's error rate."""

    def damage(name: str, value: Any) -> float:
        (part, key), whole = name.split("."), baseline[name]
        if key not in _PER_HALVING:
            return (value != whole) * _PER_CHANGE.get(key, _PER_OTHER_CHANGE)
        earliness = (len(space.stages) - int(part[5:])) / max(1, len(space.stages) - 1) if key == "layers" else 0
        return _PER_HALVING[key] * _FIRST_STAGES_LAYERS**earliness * math.log2(whole / value)

    baseline = space.baseline_picks
    return [[damage(name, value) for value in values] for name, values in space.choices.items()]
