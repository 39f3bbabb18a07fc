"""A network's costs, predicted before it is built. Parameters are exact; the rest are fitted to earlier trials."""

import random
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from nas.architecture.value import Stage
from nas.blocks import registry
from nas.blocks.block import strided
from nas.blocks.kind import BlockKind
from nas.blocks.work import Work
from nas.costs.counts import stem_and_head
from nas.costs.profile import Profile
from nas.costs.reward import Cost
from nas.runs.search_record import Plan, Trial
from nas.space.space import Picks

_PRIOR_STRENGTH = 0.15
_PROFILE_SAMPLES = 40
_SCALE_OF_UNSEEN_WORK = 1e9  # so large that work which no known network does is predicted to cost almost nothing
_PARAMS, _ACTIVATIONS, _MACS = Work._fields.index("params"), Work._fields.index("activations"), slice(1, 4)


class Predicted(NamedTuple):
    """Arrays, with a value for each network."""

    cost: Cost
    block_macs: np.ndarray


class CostModel:
    """Each measured cost is a non-negative weighted sum of the fields of Work, plus a constant."""

    def __init__(self, plan: Plan, trials: Sequence[Trial], profile: Profile | None = None) -> None:
        self._space, self._classes, self._input = (
            plan.search_space,
            plan.target.classes,
            plan.baseline_architecture.input,
        )
        self._stages = [
            {key: (f"stage{number}.{key}", values[0]) for key, values in stage.options().items()}
            for number, stage in enumerate(self._space.stages, 1)
        ]
        known = [(self._space.baseline_picks, plan.baseline), *((t.picks, t.cost) for t in trials if t.step_ms)]
        if profile:
            rng = random.Random(0)
            sample = [self._space.random_picks(rng) for _ in range(_PROFILE_SAMPLES)]
            known += [(picks, Cost(profile.step_ms(self._space.architecture(picks)), None)) for picks in sample]
        self._weights = {
            name: self._fit([(picks, cost.by_name()[name]) for picks, cost in known if name in cost.by_name()])
            for name in ("step_ms", *plan.baseline.custom)
        }

    def _fit(self, known: list[tuple[Picks, float]]) -> np.ndarray:
        """Least squares on relative errors. The first of `known` is the baseline.

        The prior is that each term has an even share of the baseline's cost.
        """
        work, baseline_value = np.array([self._work(picks) for picks, _ in known]), known[0][1]
        scale = np.where(work[0] > 0, work[0], work.max(axis=0) + _SCALE_OF_UNSEEN_WORK * (work.max(axis=0) == 0))
        rows = work / scale * baseline_value / np.array([[value] for _, value in known])
        prior, terms = _PRIOR_STRENGTH * np.eye(len(scale)), len(scale)
        wanted = np.concatenate([np.ones(len(rows)), np.full(terms, _PRIOR_STRENGTH / terms)])
        return optimize.nnls(np.vstack([rows, prior]), wanted)[0] * baseline_value / scale

    def _work(self, picks: Picks) -> np.ndarray:
        """The blocks' Work, plus the stem's and head's parameters and the head's activations, then a constant 1."""
        space, work = self._space, np.zeros(len(Work._fields) + 1)
        shape = (space.stem.channels, *(strided(side, space.stem.reduction) for side in self._input.shape[1:]))
        for stage in self._stages:
            picked = {key: picks.get(name, default) for key, (name, default) in stage.items()}
            if picked["layers"]:
                stage_work, shape = _stage_work(registry.find(picked["block"]), tuple(picked.items()), shape)
                work[:-1] += stage_work
        work[_PARAMS] += stem_and_head(self._input, space.stem, shape, space.head, self._classes).params
        work[_ACTIVATIONS] += space.head * shape[1] * shape[2]
        work[-1] = 1
        return work

    def __call__(self, candidates: Sequence[Picks]) -> Predicted:
        work = np.array([self._work(picks) for picks in candidates])
        fitted = {name: work @ weights for name, weights in self._weights.items()}
        return Predicted(Cost(fitted.pop("step_ms"), work[:, _PARAMS], fitted), work[:, _MACS].sum(axis=1))


@lru_cache(maxsize=100_000)
def _stage_work(
    _kind: BlockKind, picked: tuple[tuple[str, Any], ...], shape: tuple[int, int, int]
) -> tuple[np.ndarray, tuple[int, int, int]]:
    """A stage's Work and output shape. `_kind` is only a cache key, since a user may re-register a block name."""
    blocks = Stage.from_choices(dict(picked)).blocks(*shape)
    return np.sum(list(map(registry.work, blocks)), axis=0, dtype=float), blocks[-1].output_shape
