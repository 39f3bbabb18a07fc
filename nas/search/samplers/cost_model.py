"""A network's costs, predicted before it is built. Parameters are exact; the rest are fitted to earlier trials."""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nas.blocks import registry
from nas.blocks.block import Block
from nas.blocks.work import Work
from nas.costs.built_in import COUNTED_COSTS, LATENCY
from nas.costs.counts import work_of_ends
from nas.costs.regression import fit_weights
from nas.costs.reward import Cost
from nas.runs.search_record import Plan, Trial
from nas.space.space import OVERALL, Picks
from nas.timing.latency.profile import LatencyProfile
from nas.timing.profile import Profile

_PRIOR_STRENGTH = 0.15
_LEAST_SHARE = 0.001  # of the baseline's cost. Noisy timings can put all the weight on work that a network lacks
_SAMPLES = 40  # random networks added to the fit, for costs that a profile or a formula gives without a trial
# A field of Work that is 0 in every known network is divided by this, so that its predicted cost is almost nothing.
_SCALE_OF_UNSEEN_WORK = 1e9
_PARAMS, _ACTIVATIONS, _MACS = Work._fields.index("params"), Work._fields.index("activations"), slice(1, 4)


class Predicted(NamedTuple):
    """Arrays, with a value for each network."""

    cost: Cost
    block_macs: np.ndarray


class _Part(NamedTuple):
    work: np.ndarray
    ms: float  # its latency, from the table
    last: Block


class CostModel:
    """Each measured cost is a non-negative weighted sum of the fields of Work, plus a constant."""

    def __init__(
        self, plan: Plan, trials: Sequence[Trial], profile: Profile | None = None, latency: LatencyProfile | None = None
    ) -> None:
        self._latency, self._space, self._classes = latency, plan.search_space, plan.target.classes
        self._overall = [name for name in self._space.choices if name.startswith(OVERALL)]
        self._stages, self._ends = dict[tuple[Any, ...], _Part](), dict[tuple[Any, ...], Any]()
        known = [(self._space.baseline_picks, plan.baseline), *((t.picks, t.cost) for t in trials if t.step_ms)]
        arithmetic = [name for name in plan.baseline.custom if name in COUNTED_COSTS]
        rng = random.Random(0)
        for _ in range(_SAMPLES if profile or arithmetic else 0):
            network = self._space.architecture(picks := self._space.random_picks(rng))
            costs = {name: COUNTED_COSTS[name](network, self._classes) for name in arithmetic}
            known.append((picks, Cost(profile and profile.step_ms(network), None, costs)))
        self._baseline = plan.baseline.by_name()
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
        pull = _PRIOR_STRENGTH * scale / baseline_value
        return fit_weights(work, [value for _, value in known], baseline_value / scale / len(scale), pull)

    def _work(self, picks: Picks) -> np.ndarray:
        """The blocks' Work, plus the ends' parameters and activations, then a constant 1."""
        stages, ends = self._parts(picks)
        work = np.append(np.sum([stage.work for stage in stages], axis=0), 1)
        work[_PARAMS] += ends.params
        work[_ACTIVATIONS] += ends.activations
        return work

    def _table_ms(self, picks: Picks) -> float:
        assert self._latency is not None
        stages, ends = self._parts(picks)
        params = ends.params + sum(stage.work[_PARAMS] for stage in stages)
        return sum(stage.ms for stage in stages) + self._latency.rest_ms(ends, params)

    def _parts(self, picks: Picks) -> tuple[list[_Part], Work]:
        """Its stages, and the Work of its stem and head. Each is worked out once, for all the networks that have it."""
        stages, parts = self._space.stages_of(picks), []
        key = (*map(picks.get, self._overall), stages[-1].channels, math.prod(stage.stride for stage in stages))
        if key not in self._ends:
            network = self._space.architecture(picks)
            self._ends[key] = network.blocks()[0].input_shape, work_of_ends(network, self._classes)
        shape, ends = self._ends[key]
        for stage in stages:
            if (key := (id(stage), shape)) not in self._stages:  # the space keeps each stage, so its id is stable
                blocks = stage.blocks(*shape)
                work = np.sum(list(map(registry.work, blocks)), axis=0, dtype=float)
                self._stages[key] = _Part(work, self._latency.blocks_ms(blocks) if self._latency else 0, blocks[-1])
            parts.append(self._stages[key])
            shape = parts[-1].last.output_shape
        return parts, ends

    def __call__(self, candidates: Sequence[Picks]) -> Predicted:
        work = np.array([self._work(picks) for picks in candidates])
        fitted = {
            name: (work @ weights).clip(_LEAST_SHARE * self._baseline[name]) for name, weights in self._weights.items()
        }
        if self._latency:
            fitted[LATENCY] = self._latency_factor * np.array(list(map(self._table_ms, candidates)))
        return Predicted(Cost(fitted.pop("step_ms"), work[:, _PARAMS], fitted), work[:, _MACS].sum(axis=1))
