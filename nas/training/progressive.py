"""Progressive learning with adaptive regularisation: EfficientNetV2's Algorithm 1, and its random variant."""

import random

from nas.data.augmentation.augment import Augmentation
from nas.runs.model_record import Phase
from nas.runs.recipe import Recipe

# Where Table 6's ramps begin. Mixup and CutMix begin at 0.
_START_RANDAUGMENT = 5.0
_START_DROPOUT = 0.1


def plan_phases(recipe: Recipe, seed: int = 0) -> list[Phase]:
    if recipe.resizing == "random":
        rng, starts = random.Random(seed), list(range(0, recipe.epochs, recipe.resize_every))
        # The last size is the full one, since batch norm keeps the statistics of whatever came last.
        places = [rng.random() for _ in starts[1:]] + [1.0]
    else:
        stages = min(recipe.stages, recipe.epochs) if recipe.resizing == "progressive" else 1
        starts = [recipe.epochs * stage // stages for stage in range(stages)]
        places = [stage / (stages - 1) for stage in range(stages - 1)] + [1.0]
    ends = [*starts[1:], recipe.epochs]
    return [_phase(recipe, *span) for span in zip(starts, ends, places, strict=True)]


def _phase(recipe: Recipe, start: int, end: int, place: float) -> Phase:
    def ramp(first: float, last: float) -> float:
        first = min(first, last)
        return first + (last - first) * place if recipe.adaptive else last

    return Phase(
        first_epoch=start + 1,
        last_epoch=end,
        size=round(recipe.start_size + (recipe.end_size - recipe.start_size) * place),
        randaugment=ramp(_START_RANDAUGMENT, recipe.randaugment),
        mixup=ramp(0, recipe.mixup),
        cutmix=ramp(0, recipe.cutmix),
        dropout=ramp(_START_DROPOUT, recipe.dropout),
    )


def augmentation_in(phase: Phase, recipe: Recipe) -> Augmentation:
    constant = {name: getattr(recipe, name) for name in ("flip", "shift", "min_area", "jitter", "cutout")}
    return Augmentation(
        size=phase.size, randaugment=phase.randaugment, mixup=phase.mixup, cutmix=phase.cutmix, **constant
    )
