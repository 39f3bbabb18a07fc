"""The guided sampler. Of the reward's three terms only accuracy needs training, so only accuracy is modelled."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr
from threadpoolctl import ThreadpoolController

from nas.architecture.value import Architecture
from nas.costs.built_in import COUNTED_COSTS
from nas.runs.search_record import Plan, Trial
from nas.search.samplers.cost_model import Predicted
from nas.search.samplers.encoding import CostPredictor, Encoding
from nas.search.samplers.surrogate import Surrogate
from nas.search.smoothing import AccuracyEstimator
from nas.search.workers.stopping import RUNGS, forecast
from nas.space.space import Picks

_RANDOM_TRIALS = 5
_UCB_DEVIATIONS = 2.0  # added to the predicted accuracy, to reward exploring
_RANDOM_STARTS = 100
_CLIMBS = 2
_CLIMB_STEPS = 12
_MAX_OBSERVATIONS = 500  # half the best trials, half the latest; bounds the time of a proposal
_MAX_TIMED = 120
_WARM_EXPLORATION = 0.4  # less is unknown after a warm start, or among cuts of a donor
_OVER_LIMIT = 1000.0


# The matrices are small: BLAS takes twice as long on two threads as on one.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def propose(plan: Plan, cost: CostPredictor, trials: Sequence[Trial], seed: int, bar: float | None = None) -> Picks:
    """The untried network with the highest upper confidence bound on its reward.

    It depends only on `seed` and the trials so far. `bar` is the accuracy that a proxy must reach.
    """
    space, trials = plan.search_space, [trial for trial in trials if not trial.lost]
    rng, encoding = np.random.default_rng([seed, len(trials)]), Encoding(space, cost)
    acquisition = _Acquisition(plan, encoding, trials, bar or plan.objective.min_accuracy)
    rows = np.vstack([encoding.random(rng, _RANDOM_STARTS), acquisition.leaders])
    scores = acquisition(rows)
    for start in np.argsort(-scores, kind="stable")[:_CLIMBS]:
        row, best = rows[start], scores[start]
        for _ in range(_CLIMB_STEPS):
            around = encoding.neighbours(row)
            neighbour_scores = acquisition(around)
            rows, scores = np.vstack([rows, around]), np.concatenate([scores, neighbour_scores])
            if neighbour_scores.max() <= best:
                break
            row, best = around[neighbour_scores.argmax()], neighbour_scores.max()
    seen = {trial.id for trial in trials}
    best_first = (encoding.picks(rows[place : place + 1])[0] for place in np.argsort(-scores, kind="stable"))
    # If every candidate has been tried, this is a duplicate. The worker then draws an untried network itself.
    return next(
        (picks for picks in best_first if _is_eligible(space.architecture(picks), plan, seen)), space.baseline_picks
    )


def _is_eligible(network: Architecture, plan: Plan, seen: set[str]) -> bool:
    """MACs and memory are counted here, since the cost model's optimum tends to lie just over such a limit."""
    limits, target = plan.objective.limits, plan.target
    return network.id not in seen and all(
        cost(network, target.classes) <= limits[name] for name, cost in COUNTED_COSTS.items() if name in limits
    )


class _Acquisition:
    """The acquisition function. With too few results to fit the GP, it only penalises slow or over-limit networks."""

    def __init__(self, plan: Plan, encoding: Encoding, trials: Sequence[Trial], bar: float | None) -> None:
        self._plan, self._encoding, self._bar = plan, encoding, bar
        self._model: Surrogate | None = None
        self._earlier: Surrogate | None = None  # of the run that this one is warm-started from
        self._quick_ms: float | None = None
        self.leaders = encoding.rows([plan.search_space.baseline_picks])
        observed, accuracies, errors = _observations(trials, plan)
        self._has_prior = bool(plan.warm_start) or (plan.search_space.is_cuts and plan.donor is not None)
        if len(observed) < (1 if self._has_prior else _RANDOM_TRIALS):
            return
        self._odds = (1.005 - accuracies[0]) / max(accuracies[0], 0.05)  # of an error by the baseline, the first trial
        if len(timed := [trial for trial in trials if trial.step_ms][-_MAX_TIMED:]) >= _RANDOM_TRIALS:
            encoding.learn_step_times(encoding.rows([t.picks for t in timed]), np.array([t.step_ms for t in timed]))
        if plan.warm_start:
            earlier = encoding.rows([picks for picks, _ in plan.warm_start])
            known = _log_accuracies(np.array([accuracy for _, accuracy in plan.warm_start]))
            self._earlier = Surrogate(encoding.views(earlier, encoding.cost(earlier)), known, np.zeros(len(known)))
        rows = encoding.rows([trial.picks for trial in observed])
        costs = encoding.cost(rows)
        values, cheapness = _log_accuracies(accuracies), self._cheapness(costs)
        merit = values + cheapness if bar is None else np.where(accuracies >= bar, _OVER_LIMIT + cheapness, values)
        ranked = np.argsort(-merit)
        kept = np.union1d(ranked[: _MAX_OBSERVATIONS // 2], np.arange(len(rows))[-_MAX_OBSERVATIONS // 2 :])
        views = [view[kept] for view in encoding.views(rows, costs)]
        surprises = values[kept] - self._expected(rows[kept], views)
        self._model = Surrogate(views, surprises, (errors[kept] / np.exp(values[kept])) ** 2)
        self.leaders = rows[ranked[:10]]
        self._cheapest_above_bar = cheapness[ranked[0]] if bar and accuracies[ranked[0]] >= bar else None
        if running := [trial.picks for trial in trials if trial.state == "running"]:
            rows = encoding.rows(running)
            self._model.add_pending(encoding.views(rows, encoding.cost(rows)))

    def _expected(self, rows: np.ndarray, views: list[np.ndarray]) -> np.ndarray | float:
        """What an earlier run, or the usual damage of each cut, suggests. The GP learns only how this run differs."""
        if self._earlier:
            return self._earlier.predict(views)[0]
        return -np.log1p(self._odds * np.exp(self._encoding.damage(rows))) if self._has_prior else 0.0

    def _cheapness(self, costs: Predicted) -> np.ndarray:
        return self._plan.objective.log_cost_factor(costs.cost, self._plan.baseline)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        objective, costs = self._plan.objective, self._encoding.cost(rows)
        excess = np.zeros(len(rows))
        for name, limit in objective.limits.items():
            excess += np.log(costs.cost.by_name()[name] / limit).clip(0)
        score = self._upper_bound(rows, costs) if self._model else self._slowness_penalty(costs)
        # The penalty grows with the excess, so that hill climbing finds its way back within the limits.
        return np.where(excess > 0, -_OVER_LIMIT * (1 + excess), np.maximum(score, -_OVER_LIMIT))

    def _slowness_penalty(self, costs: Predicted) -> np.ndarray:
        """Penalise slow networks. A random one can be much slower than the baseline, and is no more informative."""
        if self._quick_ms is None:  # the first rows to be scored are random ones
            self._quick_ms = max(self._plan.baseline.step_ms, float(np.quantile(costs.cost.step_ms, 0.25)))
        return -np.log(costs.cost.step_ms / self._quick_ms).clip(0)

    def _upper_bound(self, rows: np.ndarray, costs: Predicted) -> np.ndarray:
        assert self._model is not None
        mean, deviation = self._model.predict(views := self._encoding.views(rows, costs))
        mean, deviation = mean + self._expected(rows, views), deviation * (_WARM_EXPLORATION if self._has_prior else 1)
        objective, cheapness = self._plan.objective, self._cheapness(costs)
        if self._bar is None or not objective.weighs_cost:
            return mean + _UCB_DEVIATIONS * deviation + cheapness
        clears = log_ndtr((mean - np.log(self._bar)) / np.hypot(deviation, self._model.noise))
        if self._cheapest_above_bar is None:
            return clears + cheapness
        # The log expected cost saving over the cheapest network that has reached the accuracy threshold.
        saving = cheapness - self._cheapest_above_bar
        return clears + np.log(saving.clip(1e-4)) + 100 * saving.clip(max=0)


def _log_accuracies(accuracies: np.ndarray) -> np.ndarray:
    """Very low ones are clipped, since one collapsed training would distort the whole fit."""
    values = np.log(np.maximum(accuracies, 1e-3))
    return np.maximum(values, np.median(values) - max(0.1, 4 * (values.max() - np.median(values))))


def _observations(trials: Sequence[Trial], plan: Plan) -> tuple[list[Trial], np.ndarray, np.ndarray]:
    """The GP's data: trials, final accuracies and extra standard errors. A pruned trial uses its forecast."""
    estimate = AccuracyEstimator(trials, plan)
    found = {trial.number: (trial, estimate.of(trial), 0.0) for trial in trials if trial.state == "complete"}
    worst = min((accuracy for _, accuracy, _ in found.values()), default=None)
    for rung in range(len(RUNGS)):
        stopped = [trial for trial in trials if trial.state == "pruned" and len(trial.curve) == rung + 1]
        if stopped and (predicted := forecast([trial.curve[rung] for trial in stopped], rung, trials)):
            found |= {t.number: (t, value, predicted[1]) for t, value in zip(stopped, predicted[0], strict=True)}
    if worst is not None:
        broken = [t for t in trials if t.state == "failed" or "out of memory" in (t.reason or "")]
        found |= {trial.number: (trial, 0.9 * worst, 0.0) for trial in broken}
    ordered = [found[number] for number in sorted(found)]
    return [row[0] for row in ordered], np.array([row[1] for row in ordered]), np.array([row[2] for row in ordered])
