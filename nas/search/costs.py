"""S and P of a network before it is built. P is arithmetic. S is learned from timings."""

import random
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from nas.architecture.counts import count_block, count_ends
from nas.architecture.value import Stage, strided
from nas.architecture.vocabulary import MBCONV, STAGE_KEYS
from nas.runs.search_record import Plan, Trial
from nas.space.space import Picks
from nas.timing.profile import Profile


class Costs(NamedTuple):
    """One value for each network asked about."""

    step_ms: np.ndarray
    params: np.ndarray
    block_macs: np.ndarray


CostFunction = Callable[[Sequence[Picks]], Costs]

_TRUST_IN_EVEN_SHARES = 0.15
_ASKED_OF_A_PROFILE = 40


@lru_cache(maxsize=100_000)
def _stage_work(values: tuple[Any, ...], in_channels: int, size: int) -> np.ndarray:
    """Parameters; MACs of dense, pointwise and depthwise convolutions; activations; those that SE gates; layers."""
    work = np.zeros(7)
    for block in Stage(*values).blocks(in_channels, size):
        params, macs = count_block(block)
        inner, pixels = block.in_channels * block.expansion, strided(block.size, block.stride) ** 2
        expanded = inner * (block.expansion != 1)
        if block.kind == MBCONV:
            depthwise = inner * block.kernel**2 * pixels
            kinds, activations = (0, macs - depthwise, depthwise), expanded * block.size**2 + inner * pixels
        else:
            kinds, activations = (macs, 0, 0), expanded * pixels
        layers = 1 + (block.expansion != 1) + (block.kind == MBCONV) + bool(block.se)
        work += (params, *kinds, activations + block.channels * pixels, inner * pixels * bool(block.se), layers)
    return work


class CostModel:
    """Step time as a non-negative blend of kinds of work, fitted to the timings so far and to any profile."""

    def __init__(self, plan: Plan, trials: Sequence[Trial], profile: Profile | None = None) -> None:
        self._space, self._classes = plan.search_space, plan.target.classes
        self._stages = [
            [(f"stage{number}.{key}", stage.options()[key][0]) for key in STAGE_KEYS]
            for number, stage in enumerate(self._space.stages, 1)
        ]
        timed = [
            (self._space.baseline_picks, plan.baseline.step_ms),
            *((t.picks, t.step_ms) for t in trials if t.step_ms),
        ]
        if profile:
            rng = random.Random(0)
            sample = [self._space.random_picks(rng) for _ in range(_ASKED_OF_A_PROFILE)]
            timed += [(picks, profile.step_ms(self._space.architecture(picks))) for picks in sample]
        work = np.array([self._work(picks) for picks, _ in timed])
        # Until there are timings to say otherwise, each kind of work takes an even share.
        scale = np.where(work[0] > 0, work[0], work.max(axis=0) + 1e9 * (work.max(axis=0) == 0))
        rows = work / scale * plan.baseline.step_ms / np.array([[ms] for _, ms in timed])
        prior, kinds = _TRUST_IN_EVEN_SHARES * np.eye(len(scale)), len(scale)
        wanted = np.concatenate([np.ones(len(rows)), np.full(kinds, _TRUST_IN_EVEN_SHARES / kinds)])
        self._ms_per_unit = optimize.nnls(np.vstack([rows, prior]), wanted)[0] * plan.baseline.step_ms / scale

    def _work(self, picks: Picks) -> np.ndarray:
        """That of _stage_work, then a 1 for what every step costs."""
        space = self._space
        channels, size = space.stem.channels, strided(space.resolution, space.stem.stride)
        work = np.zeros(8)
        for names in self._stages:
            values = tuple(picks.get(name, only) for name, only in names)
            _, _, _, stride, width, layers, _ = values
            if layers:
                work[:7] += _stage_work(values, channels, size)
                channels, size = width, strided(size, stride)
        work[0] += count_ends(space.stem, space.resolution, channels, size, space.head, self._classes).params
        work[4] += space.head * size**2
        work[7] = 1
        return work

    def __call__(self, candidates: Sequence[Picks]) -> Costs:
        work = np.array([self._work(picks) for picks in candidates])
        return Costs(work @ self._ms_per_unit, work[:, 0], work[:, 1:4].sum(axis=1))
