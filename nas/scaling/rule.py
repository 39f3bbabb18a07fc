"""Non-uniform scaling of one network into a family. One number, the growth, sets depth, width and resolution."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from nas.architecture.value import Architecture, Regularisation
from nas.common.errors import require

MAX_RESOLUTION = 480
GROWTH = {"S": 0.0, "M": 1.0, "L": 2.5}
MAX_GROWTH = 5.0
# Depth follows the growth smoothly. Width and resolution move in these steps, so that a profile can cover them all.
WIDTH_STEPS = (0.0, 1.0, 1.75, 2.5, 3.75, 5.0)

_LAYERS_PER_GROWTH = 0.7
_WIDTH_PER_GROWTH = 0.15
_RESOLUTION_PER_GROWTH = 0.25


def scale_width(channels: int, growth: float) -> int:
    if growth < WIDTH_STEPS[1]:
        return channels
    nearest = 8 * int(channels * (1 + _WIDTH_PER_GROWTH * _width_step(growth)) / 8 + 0.5)
    return max(nearest, 8 * math.ceil(channels / 8))


def scale_resolution(resolution: int, growth: float, max_resolution: int | None = None) -> int:
    wanted = resolution + 8 * math.ceil(resolution * _RESOLUTION_PER_GROWTH * _width_step(growth) / 8)
    return max(resolution, min(wanted, MAX_RESOLUTION, max_resolution or MAX_RESOLUTION))


def _width_step(growth: float) -> float:
    return max(step for step in WIDTH_STEPS if step <= growth)


def grow(base: Architecture, growth: float, max_resolution: int | None = None, deeper: float = 0) -> Architecture:
    """Stage i gains a share of the new layers in proportion to i², so the last stage gains the most."""
    shares = [place**2 for place in range(1, len(base.stages) + 1)]
    new_layers = _LAYERS_PER_GROWTH * (growth + deeper) * sum(stage.layers for stage in base.stages)
    gains = [round(new_layers * share / sum(shares)) for share in shares]
    gains[-1] = max(gains[-1], int(growth))
    resolution = min(base.resolution, max_resolution or base.resolution)
    return replace(
        base,
        name="",
        resolution=scale_resolution(resolution, growth, max_resolution),
        stem=replace(base.stem, channels=scale_width(base.stem.channels, growth)),
        stages=tuple(
            replace(stage, channels=scale_width(stage.channels, growth), layers=stage.layers + gain)
            for stage, gain in zip(base.stages, gains, strict=True)
        ),
        regularisation=_strengthen(base.regularisation, growth),
    )


def _strengthen(base: Regularisation, growth: float) -> Regularisation:
    """The paper's steps from S to M to L: +0.1 dropout, +5 RandAugment and +0.2 mixup each."""
    sizes = min(growth, 1) + min(max(growth - 1, 0) / (GROWTH["L"] - 1), 1)

    def raised(value: float, step: float, cap: float) -> float:
        return max(value, round(min(value + step * sizes, cap), 3))

    return Regularisation(
        dropout=raised(base.dropout, 0.1, 0.6),
        stochastic_depth=raised(base.stochastic_depth, 0.05, 0.2),
        randaugment=raised(base.randaugment, 5, 30),
        mixup=raised(base.mixup, 0.2, 1),
    )


def scale_within(
    base: Architecture, broken_limit: Callable[[Architecture], str | None], max_resolution: int | None = None
) -> dict[str, Architecture]:
    """S, M and L. The whole path is shortened until L is within the limits."""
    _refuse_if_over(base, broken_limit, max_resolution)
    shares = [number / 20 for number in range(21)]
    over = bisect.bisect(
        shares, False, lo=1, key=lambda s: bool(broken_limit(grow(base, s * GROWTH["L"], max_resolution)))
    )
    return {
        size: _named(grow(base, shares[over - 1] * growth, max_resolution), base, size)
        for size, growth in GROWTH.items()
    }


def scale_to_budgets(
    base: Architecture,
    budgets: Sequence[float],
    step_ms: Callable[[Architecture], float],
    max_resolution: int | None = None,
    broken_limit: Callable[[Architecture], str | None] = lambda _: None,
) -> dict[str, Architecture]:
    """For each step-time budget, the largest scaled network within it."""
    require(
        len(budgets) == len(GROWTH) and list(budgets) == sorted(set(budgets)),
        "--step-ms takes three rising budgets, for S, M and L, such as 20,40,80",
    )
    require(
        (smallest := step_ms(grow(base, 0, max_resolution))) <= budgets[0],
        f"{base.name} already takes {smallest:.1f} ms a step, over the {budgets[0]:g} ms budget, and scaling only "
        "grows a network. Raise the budget, or search with --max-step-ms",
    )
    _refuse_if_over(base, broken_limit, max_resolution)

    def cost(network: Architecture) -> float:
        return math.inf if broken_limit(network) else step_ms(network)

    sizes = zip(GROWTH, budgets, strict=True)
    return {size: _named(_largest_within(budget, base, cost, max_resolution), base, size) for size, budget in sizes}


def _refuse_if_over(
    base: Architecture, broken_limit: Callable[[Architecture], str | None], max_resolution: int | None
) -> None:
    require(
        not (broken := broken_limit(grow(base, 0, max_resolution))),
        f"{base.name} cannot grow: {broken}. Raise the limit, or search with it",
    )


def _largest_within(
    budget: float, base: Architecture, step_ms: Callable[[Architecture], float], max_resolution: int | None
) -> Architecture:
    def furthest(limit: float, network_at: Callable[[float], Architecture]) -> float:
        eighths = [number / 8 for number in range(int(8 * limit) + 1)]
        return eighths[bisect.bisect(eighths, budget, lo=1, key=lambda value: step_ms(network_at(value))) - 1]

    growth = furthest(MAX_GROWTH, lambda value: grow(base, value, max_resolution))
    # If the next width step is over budget, spend what is left on more layers.
    deeper = furthest(2, lambda value: grow(base, growth, max_resolution, value))
    return grow(base, growth, max_resolution, deeper)


def _named(network: Architecture, base: Architecture, size: str) -> Architecture:
    return replace(network, name=f"{base.name}-{size}")
