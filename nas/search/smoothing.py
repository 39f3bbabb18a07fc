"""A better estimate of a proxy's accuracy than its own score on the validation pictures.

Training loss is averaged over many batches that all proxies share, so it is less noisy. Each score is moved towards
what its loss predicts, by as much of the difference as the size of the validation split can explain.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nas.runs.search_record import CurvePoint, Plan, Trial

_FEWEST_TRIALS = 5
_LEAST_OWN_SHARE = 0.3


class AccuracyEstimator:
    """Fitted to the complete trials. With too few, or if loss says nothing, it gives the measured accuracy."""

    def __init__(self, trials: Sequence[Trial], plan: Plan) -> None:
        ends = [trial.curve[-1] for trial in trials if trial.state == "complete" and trial.curve]
        losses, accuracies = np.array([(end.loss, end.accuracy) for end in ends]).reshape(-1, 2).T
        self._line = np.zeros(2)
        self._own_share = 1.0
        if len(ends) < _FEWEST_TRIALS or not np.ptp(losses):
            return
        line = np.polyfit(losses, accuracies, 1)
        if line[0] >= 0:  # a lower loss does not go with a higher accuracy
            return
        scatter = np.sum((accuracies - np.polyval(line, losses)) ** 2) / (len(ends) - 2)
        noise = np.mean(accuracies * (1 - accuracies)) / plan.data.splits.get("validation", np.inf)
        self._line = line
        self._own_share = max(_LEAST_OWN_SHARE, 1 - noise / max(scatter, 1e-12))

    def __call__(self, end: CurvePoint) -> float:
        predicted = min(1.0, max(0.0, float(np.polyval(self._line, end.loss))))
        return float(self._own_share * end.accuracy + (1 - self._own_share) * predicted)

    def of(self, trial: Trial) -> float:
        accuracy = trial.accuracy or 0.0
        return self(replace(trial.curve[-1], accuracy=accuracy)) if trial.curve else accuracy
