"""The guided sampler. Of the reward's three terms only accuracy needs training, so only accuracy is modelled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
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
def propose(plan: Plan, cost: CostPredictor, trials: Sequence[Trial], seed: int) -> Picks:
    """The untried network with the highest upper confidence bound on its reward.

    It depends only on `seed` and the trials so far.
    """
    space = plan.search_space
    trials = [trial for trial in trials if not trial.lost]
    rng = np.random.default_rng([seed, len(trials)])
    encoding = Encoding(space, cost)
    acquisition = _Acquisition(plan, encoding, trials)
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


class _Observation(NamedTuple):
    trial: Trial
    accuracy: float  # at the end of the proxy, or its forecast for a trial that was stopped
    error: float = 0.0  # the standard error of that forecast


class _Acquisition:
    """The acquisition function. With too few results to fit the GP, it only penalises slow or over-limit networks."""

    def __init__(self, plan: Plan, encoding: Encoding, trials: Sequence[Trial]) -> None:
        self._plan, self._encoding = plan, encoding
        self._model: Surrogate | None = None
        self._earlier: Surrogate | None = None  # of the run that this one is warm-started from
        self._quick_ms: float | None = None
        self._has_prior = bool(plan.warm_start) or (plan.search_space.is_cuts and plan.donor is not None)
        self.leaders = encoding.rows([plan.search_space.baseline_picks])
        observations = _observations(trials, plan)
        if len(observations) < (1 if self._has_prior else _RANDOM_TRIALS):
            return
        baseline_accuracy = observations[0].accuracy  # the baseline is the first trial
        self._odds = (1.005 - baseline_accuracy) / max(baseline_accuracy, 0.05)  # of an error by the baseline
        self._learn_step_times(trials)
        if plan.warm_start:
            self._earlier = self._fit_earlier_run()
        self._model, self.leaders = self._fit(observations)
        if running := [trial.picks for trial in trials if trial.state == "running"]:
            self._model.add_pending(self._views_of(running))

    def _views_of(self, networks: Sequence[Picks]) -> list[np.ndarray]:
        rows = self._encoding.rows(networks)
        return self._encoding.views(rows, self._encoding.cost(rows))

    def _learn_step_times(self, trials: Sequence[Trial]) -> None:
        timed = [trial for trial in trials if trial.step_ms][-_MAX_TIMED:]
        if len(timed) >= _RANDOM_TRIALS:
            rows = self._encoding.rows([trial.picks for trial in timed])
            self._encoding.learn_step_times(rows, np.array([trial.step_ms for trial in timed]))

    def _fit_earlier_run(self) -> Surrogate:
        views = self._views_of([picks for picks, _ in self._plan.warm_start])
        values = _log_accuracies(np.array([accuracy for _, accuracy in self._plan.warm_start]))
        return Surrogate(views, values, np.zeros(len(values)))

    def _fit(self, observations: Sequence[_Observation]) -> tuple[Surrogate, np.ndarray]:
        """The GP, and the rows of the trials with the best rewards."""
        rows = self._encoding.rows([each.trial.picks for each in observations])
        costs = self._encoding.cost(rows)
        values = _log_accuracies(np.array([each.accuracy for each in observations]))
        errors = np.array([each.error for each in observations])
        log_rewards = values + self._cheapness(costs)
        ranked = np.argsort(-log_rewards)
        kept = np.union1d(ranked[: _MAX_OBSERVATIONS // 2], np.arange(len(rows))[-_MAX_OBSERVATIONS // 2 :])
        views = [view[kept] for view in self._encoding.views(rows, costs)]
        surprises = values[kept] - self._expected(rows[kept], views)
        model = Surrogate(views, surprises, (errors[kept] / np.exp(values[kept])) ** 2)
        return model, rows[ranked[:10]]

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
        views = self._encoding.views(rows, costs)
        surprise, deviation = self._model.predict(views)
        mean = surprise + self._expected(rows, views)
        if self._has_prior:
            deviation = deviation * _WARM_EXPLORATION
        return mean + _UCB_DEVIATIONS * deviation + self._cheapness(costs)


def _log_accuracies(accuracies: np.ndarray) -> np.ndarray:
    """Very low ones are clipped, since one collapsed training would distort the whole fit."""
    values = np.log(np.maximum(accuracies, 1e-3))
    return np.maximum(values, np.median(values) - max(0.1, 4 * (values.max() - np.median(values))))


def _observations(trials: Sequence[Trial], plan: Plan) -> list[_Observation]:
    """The GP's data, in the order of the trials. A trial that broke counts as a little worse than the worst."""
    estimate = AccuracyEstimator(trials, plan)
    complete = [_Observation(trial, estimate.of(trial)) for trial in trials if trial.state == "complete"]
    observations = complete + _forecasts(trials)
    if complete:
        worst = min(each.accuracy for each in complete)
        broken = [trial for trial in trials if trial.state == "failed" or "out of memory" in (trial.reason or "")]
        observations += [_Observation(trial, 0.9 * worst) for trial in broken]
    return sorted(observations, key=lambda each: each.trial.number)


def _forecasts(trials: Sequence[Trial]) -> list[_Observation]:
    """Of the trials that were stopped early."""
    observations: list[_Observation] = []
    for rung in range(len(RUNGS)):
        stopped = [trial for trial in trials if trial.state == "pruned" and len(trial.curve) == rung + 1]
        if stopped and (predicted := forecast([trial.curve[rung] for trial in stopped], rung, trials)):
            accuracies, error = predicted
            observations += [_Observation(t, accuracy, error) for t, accuracy in zip(stopped, accuracies, strict=True)]
    return observations
