"""A search space made from a donor's stages, so that every candidate can inherit its weights."""

import math
from itertools import accumulate
from operator import mul
from typing import Any

from nas.architecture.value import Architecture, Stage
from nas.space.space import FUSED, MBCONV, SearchSpace, StageSpace

_RESOLUTION = 160
_HEAD = 256
_DEEPEST_STRIDE = 16  # later stages hold most of the parameters, and the features that transfer least
_LAST_EARLY_STRIDE = 8  # as in EfficientNetV2, the early stages may be fused, and have no squeeze-excite


def space_from(donor: Architecture, picture_size: int) -> SearchSpace:
    """Its baseline has half the layers of each stage."""
    strides = list(accumulate((stage.stride for stage in donor.stages), mul, initial=donor.stem.reduction))[1:]
    kept = [(stage, stride) for stage, stride in zip(donor.stages, strides, strict=True) if stride <= _DEEPEST_STRIDE]
    return SearchSpace(
        name="donor",
        resolution=min(_RESOLUTION, picture_size),
        stem=donor.stem,
        stages=[_choices(stage, stride, is_last=number == len(kept)) for number, (stage, stride) in enumerate(kept, 1)],
        head=_HEAD if donor.head else 0,
        baseline=[_halved(stage) for stage, _ in kept],
    )


def _choices(stage: Stage, stride: int, is_last: bool) -> StageSpace:
    is_early, is_basic = stage.block == MBCONV and stride <= _LAST_EARLY_STRIDE, stage.block == "basic"
    # A basic block has no expansion to cut, so its width is the choice.
    widths = [8 * math.ceil(stage.channels * share / 8) for share in (0.25, 0.5, 1)] if is_basic else stage.channels
    return StageSpace(
        block=[MBCONV, FUSED] if is_early else stage.block,
        se=0 if is_early else None,
        kernel=[3, stage.kernel],
        expansion=[stage.expansion, *(ratio for ratio in (2, 4) if ratio < stage.expansion)],
        stride=stage.stride,
        channels=widths,
        layers=range(0 if is_last and stage.stride == 1 else 1, stage.layers + 1),
    )


def _halved(stage: Stage) -> dict[str, Any]:
    own = {key: getattr(stage, key) for key in ("block", "kernel", "expansion", "channels")}
    return {**own, "layers": math.ceil(stage.layers / 2)}
