"""A network's costs, predicted before it is built. Parameters are exact; the rest are fitted to earlier trials."""

import random
from collections.abc import Iterator, Sequence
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
from nas.costs.custom import ARITHMETIC, measure_costs
from nas.costs.latency_profile import LatencyProfile
from nas.costs.profile import Profile
from nas.costs.reward import LATENCY, Cost
from nas.runs.search_record import Plan, Trial
from nas.space.space import Picks

_PRIOR_STRENGTH = 0.15
_SAMPLES = 40  # random networks added to the fit, for costs that a profile or a formula gives without a trial
# A field of Work that is 0 in every known network is divided by this, so that its predicted cost is almost nothing.
_SCALE_OF_UNSEEN_WORK = 1e9
_PARAMS, _ACTIVATIONS, _MACS = Work._fields.index("params"), Work._fields.index("activations"), slice(1, 4)


class Predicted(NamedTuple):
    """Arrays, with a value for each network."""

    cost: Cost
    block_macs: np.ndarray


class CostModel:
    """Each measured cost is a non-negative weighted sum of the fields of Work, plus a constant."""

    def __init__(
        self, plan: Plan, trials: Sequence[Trial], profile: Profile | None = None, latency: LatencyProfile | None = None
    ) -> None:
        self._latency, self._stage_ms = latency, dict[tuple[Any, ...], float]()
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
        arithmetic, rng = (
            {name: ARITHMETIC[name] for name in plan.baseline.custom if name in ARITHMETIC},
            random.Random(0),
        )
        for _ in range(_SAMPLES if profile or arithmetic else 0):
            network = self._space.architecture(picks := self._space.random_picks(rng))
            costs = measure_costs(arithmetic, network, plan.target)
            known.append((picks, Cost(profile and profile.step_ms(network), None, costs)))
        self._weights = {
            name: self._fit([(picks, cost.by_name()[name]) for picks, cost in known if name in cost.by_name()])
            for name in ("step_ms", *plan.baseline.custom)
        }
        if latency:  # the table may have been timed at another moment, so it is brought into line with the trials
            ratios = [cost.custom[LATENCY] / self._table_ms(picks) for picks, cost in known if LATENCY in cost.custom]
            self._latency_factor = float(np.median(ratios))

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
        for _, _, stage_work, shape in self._walk(picks):  # noqa: B007
            work[:-1] += stage_work
        work[_PARAMS] += stem_and_head(self._input, space.stem, shape, space.head, self._classes).params
        work[_ACTIVATIONS] += space.head * shape[1] * shape[2]
        work[-1] = 1
        return work

    def _walk(self, picks: Picks) -> Iterator[tuple[tuple[tuple[str, Any], ...], Any, np.ndarray, Any]]:
        """For each stage: its choices, input shape, Work and output shape."""
        stem = self._space.stem
        shape = (stem.channels, *(strided(side, stem.reduction) for side in self._input.shape[1:]))
        for stage in self._stages:
            picked = {key: picks.get(name, default) for key, (name, default) in stage.items()}
            if picked["layers"]:
                work, output = _stage_work(registry.find(picked["block"]), choices := tuple(picked.items()), shape)
                yield choices, shape, work, output
                shape = output

    def _table_ms(self, picks: Picks) -> float:
        assert self._latency is not None
        total = params = 0.0
        for choices, shape, work, output in self._walk(picks):  # noqa: B007
            if (choices, shape) not in self._stage_ms:
                self._stage_ms[choices, shape] = self._latency.blocks_ms(
                    Stage.from_choices(dict(choices)).blocks(*shape)
                )
            total, params = total + self._stage_ms[choices, shape], params + work[_PARAMS]
        ends = stem_and_head(self._input, self._space.stem, output, self._space.head, self._classes)
        return total + self._latency.rest_ms(ends, params + ends.params)

    def __call__(self, candidates: Sequence[Picks]) -> Predicted:
        work = np.array([self._work(picks) for picks in candidates])
        fitted = {name: work @ weights for name, weights in self._weights.items()}
        if self._latency:
            fitted[LATENCY] = self._latency_factor * np.array(list(map(self._table_ms, candidates)))
        return Predicted(Cost(fitted.pop("step_ms"), work[:, _PARAMS], fitted), work[:, _MACS].sum(axis=1))


@lru_cache(maxsize=100_000)
def _stage_work(
    _kind: BlockKind, picked: tuple[tuple[str, Any], ...], shape: tuple[int, int, int]
) -> tuple[np.ndarray, tuple[int, int, int]]:
    """A stage's Work and output shape. `_kind` is only a cache key, since a user may re-register a block name."""
    blocks = Stage.from_choices(dict(picked)).blocks(*shape)
    return np.sum(list(map(registry.work, blocks)), axis=0, dtype=float), blocks[-1].output_shape
