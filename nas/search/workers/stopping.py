"""Successive halving: at each rung, the half of the trials whose reward is forecast to be worse stops."""

from collections.abc import Sequence

import numpy as np

from nas.costs.reward import Cost
from nas.runs.search_record import CurvePoint, Plan, Trial

RUNGS = (0.3, 0.6)  # shares of the proxy's steps
MIN_COMPLETE = 4  # complete trials needed to fit the forecast; until then none is stopped
_MIN_STEPS = 20
_RIDGE = 0.3


def rung_steps(plan: Plan) -> list[int]:
    steps = plan.proxy.steps
    return [round(share * steps) for share in RUNGS] if plan.proxy.early_stopping and steps >= _MIN_STEPS else []


def forecast(points: Sequence[CurvePoint], rung: int, trials: Sequence[Trial]) -> tuple[np.ndarray, float] | None:
    """Predict final accuracies from curve points at a rung, with the residual error. Fitted to complete trials.

    Training loss is the better predictor: validation accuracy swings while the learning rate is high.
    """
    complete = [trial for trial in trials if trial.state == "complete" and len(trial.curve) > rung + 1]
    if len(complete) < MIN_COMPLETE:
        return None
    known = np.array([(trial.curve[rung].loss, trial.curve[rung].accuracy) for trial in complete])
    final = np.array([trial.curve[-1].accuracy for trial in complete])
    centre, spread = known.mean(axis=0), known.std(axis=0) + 1e-9
    features = (known - centre) / spread
    # Ridge regression, with a prior that a lower loss means a higher accuracy, since there may be few trials.
    prior = np.array([-0.8, 0.0]) * final.std()
    penalty = _RIDGE * MIN_COMPLETE * np.diag([1.0, 4.0])
    weights = np.linalg.solve(features.T @ features + penalty, features.T @ (final - final.mean()) + penalty @ prior)
    error = float(np.sqrt(np.sum((final - final.mean() - features @ weights) ** 2) / (len(final) - 2)))
    asked = (np.array([(point.loss, point.accuracy) for point in points]) - centre) / spread
    return np.clip(final.mean() + asked @ weights, 1e-3, 1), error


def should_stop(curve: list[CurvePoint], cost: Cost, trials: Sequence[Trial], plan: Plan) -> bool:
    rung = len(curve) - 1
    rivals = [trial for trial in trials if trial.state in ("complete", "pruned") and len(trial.curve) > rung]
    points = [trial.curve[rung] for trial in rivals] + [curve[rung]]
    if (predicted := forecast(points, rung, trials)) is None:
        return False
    accuracies, error = predicted
    if accuracies[-1] >= accuracies.max() or curve[rung].accuracy >= max(point.accuracy for point in points):
        return False  # the most accurate trial is never stopped
    costs = [trial.cost for trial in rivals] + [cost]
    # Each trial is given the benefit of the forecast's error.
    rewards = [plan.objective.reward(a + error, c, plan.baseline) for a, c in zip(accuracies, costs, strict=True)]
    return bool(rewards[-1] < np.median(rewards))
