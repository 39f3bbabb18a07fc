"""The guided sampler. Of the reward's three terms only accuracy needs training, so only accuracy is modelled."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial
from scipy.special import log_ndtr
from threadpoolctl import ThreadpoolController

from nas.runs.search_record import Plan, Trial
from nas.search.costs import CostFunction, Costs
from nas.search.distributions import distributions
from nas.search.encoding import Encoding
from nas.search.ledger import trials_of
from nas.search.stopping import RUNGS, forecast
from nas.search.surrogate import Surrogate
from nas.space.space import Picks

RANDOM_TRIALS = 5
_OPTIMISM = 2.5  # standard deviations
_RANDOM_STARTS = 100
_CLIMBS = 2
_CLIMB_STEPS = 12
_MAX_OBSERVATIONS = 500  # the best half and the latest half, which bounds the time that a proposal takes
_OVER_LIMIT = 1000.0


class GuidedSampler(optuna.samplers.BaseSampler):
    """Proposes the untried network with the best optimistic reward. Only `seed` and the trials decide which."""

    def __init__(
        self,
        plan: Plan,
        cost: CostFunction,
        seed: int,
        history: Callable[[optuna.Study], Sequence[Trial]] = trials_of,
    ) -> None:
        self._plan, self._cost, self._seed, self._history = plan, cost, seed, history

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return distributions(self._plan.search_space)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Picks:
        return self.propose(self._history(study)) if search_space else {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return optuna.samplers.RandomSampler(self._seed).sample_independent(
            study, trial, param_name, param_distribution
        )

    # The matrices are too small to share out: BLAS takes twice as long on two threads as on one.
    @ThreadpoolController().wrap(limits=1, user_api="blas")
    def propose(self, trials: Sequence[Trial]) -> Picks:
        space, trials = self._plan.search_space, [trial for trial in trials if not trial.lost]
        rng, encoding = np.random.default_rng([self._seed, len(trials)]), Encoding(space, self._cost)
        acquisition = _Acquisition(self._plan, encoding, trials)
        rows = np.vstack([encoding.random(rng, _RANDOM_STARTS), acquisition.leaders])
        scores = acquisition(rows)
        for start in np.argsort(-scores, kind="stable")[:_CLIMBS]:
            row, height = rows[start], scores[start]
            for _ in range(_CLIMB_STEPS):
                around = encoding.neighbours(row)
                heights = acquisition(around)
                rows, scores = np.vstack([rows, around]), np.concatenate([scores, heights])
                if heights.max() <= height:
                    break
                row, height = around[heights.argmax()], heights.max()
        seen = {trial.id for trial in trials}
        best_first = (encoding.picks(rows[place : place + 1])[0] for place in np.argsort(-scores, kind="stable"))
        # If everything in reach is taken, the worker turns the repeat down and finds an untried network itself.
        return next((picks for picks in best_first if space.architecture(picks).id not in seen), space.baseline_picks)


class _Acquisition:
    """Scores rows of choices. Until there is enough to model, any quick network within the limits will do."""

    def __init__(self, plan: Plan, encoding: Encoding, trials: Sequence[Trial]) -> None:
        self._plan, self._encoding = plan, encoding
        self._model: Surrogate | None = None
        self._quick_ms: float | None = None
        self.leaders = encoding.rows([plan.search_space.baseline_picks])
        observed, accuracies, errors = _observations(trials)
        if len(observed) < RANDOM_TRIALS:
            return
        rows = encoding.rows([trial.picks for trial in observed])
        costs = encoding.cost(rows)
        # A collapsed run says "bad", but how bad would bend the whole fit.
        values = np.log(np.maximum(accuracies, 1e-3))
        values = np.maximum(values, np.median(values) - max(0.1, 4 * (values.max() - np.median(values))))
        cheapness = self._cheapness(costs)
        bar = plan.objective.min_accuracy
        merit = values + cheapness if bar is None else np.where(accuracies >= bar, _OVER_LIMIT + cheapness, values)
        ranked = np.argsort(-merit)
        kept = np.union1d(ranked[: _MAX_OBSERVATIONS // 2], np.arange(len(rows))[-_MAX_OBSERVATIONS // 2 :])
        views = [view[kept] for view in encoding.views(rows, costs)]
        self._model = Surrogate(views, values[kept], (errors[kept] / np.exp(values[kept])) ** 2)
        self.leaders = rows[ranked[:10]]
        self._cheapest_above_bar = cheapness[ranked[0]] if bar and accuracies[ranked[0]] >= bar else None
        if running := [trial.picks for trial in trials if trial.state == "running"]:
            rows = encoding.rows(running)
            self._model.assume_disappointing(encoding.views(rows, encoding.cost(rows)))

    def _cheapness(self, costs: Costs) -> np.ndarray:
        return self._plan.objective.w * np.log(costs.step_ms) + self._plan.objective.v * np.log(costs.params)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        objective, costs = self._plan.objective, self._encoding.cost(rows)
        excess = np.zeros(len(rows))
        for amount, limit in ((costs.step_ms, objective.max_step_ms), (costs.params, objective.max_params)):
            excess += np.log(amount / limit).clip(0) if limit else 0
        promise = self._promise(rows, costs) if self._model else self._quickness(costs)
        # Sloped, so that a climb finds its way back within the limits.
        return np.where(excess > 0, -_OVER_LIMIT * (1 + excess), np.maximum(promise, -_OVER_LIMIT))

    def _quickness(self, costs: Costs) -> np.ndarray:
        """A blind draw is often several times slower than the baseline, and teaches no more."""
        if self._quick_ms is None:  # the first rows to be scored are random ones
            self._quick_ms = max(self._plan.baseline.step_ms, float(np.quantile(costs.step_ms, 0.25)))
        return -np.log(costs.step_ms / self._quick_ms).clip(0)

    def _promise(self, rows: np.ndarray, costs: Costs) -> np.ndarray:
        assert self._model is not None
        mean, deviation = self._model.predict(self._encoding.views(rows, costs))
        objective, cheapness = self._plan.objective, self._cheapness(costs)
        if objective.min_accuracy is None or not (objective.w or objective.v):
            return mean + _OPTIMISM * deviation + cheapness
        clears = log_ndtr((mean - np.log(objective.min_accuracy)) / np.hypot(deviation, self._model.noise))
        if self._cheapest_above_bar is None:
            return clears + cheapness
        # The expected saving over the cheapest network that has cleared the bar.
        saving = cheapness - self._cheapest_above_bar
        return clears + np.log(saving.clip(1e-4)) + 100 * saving.clip(max=0)


def _observations(trials: Sequence[Trial]) -> tuple[list[Trial], np.ndarray, np.ndarray]:
    """Trials, their final accuracy, and its error beyond a finished run's. A stopped trial gives its forecast."""
    found = {trial.number: (trial, trial.accuracy or 0.0, 0.0) for trial in trials if trial.state == "complete"}
    worst = min((accuracy for _, accuracy, _ in found.values()), default=None)
    for rung in range(len(RUNGS)):
        stopped = [trial for trial in trials if trial.state == "pruned" and len(trial.curve) == rung + 1]
        if stopped and (foreseen := forecast([trial.curve[rung] for trial in stopped], rung, trials)):
            found |= {t.number: (t, value, foreseen[1]) for t, value in zip(stopped, foreseen[0], strict=True)}
    if worst is not None:
        broken = [t for t in trials if t.state == "failed" or "out of memory" in (t.reason or "")]
        found |= {trial.number: (trial, 0.9 * worst, 0.0) for trial in broken}
    ordered = [found[number] for number in sorted(found)]
    return [row[0] for row in ordered], np.array([row[1] for row in ordered]), np.array([row[2] for row in ordered])
