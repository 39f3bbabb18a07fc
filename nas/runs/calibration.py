"""--min-accuracy applies to the finalists. Proxies train for fewer steps, so their threshold ("bar") must be lower.

A few calibration runs at the finalists' length measure the gap. They retrain the best trials so far, not the baseline:
small networks gain less from long training, and a top trial owes some of its proxy accuracy to luck.
"""

from collections.abc import Sequence
from statistics import geometric_mean

from nas.costs.reward import Objective
from nas.runs.search_record import Trial

CALIBRATE_AFTER = (1, 10, 20)  # trials


def calibrations(retrainings: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in retrainings if trial.repeat == 0 and not trial.lost][: len(CALIBRATE_AFTER)]


def cleared(objective: Objective, retrainings: Sequence[Trial]) -> list[Trial]:
    """The calibration runs that reached --min-accuracy."""
    bar = objective.min_accuracy
    return [trial for trial in calibrations(retrainings) if bar and (trial.accuracy or 0) >= bar]


def proxy_bar(objective: Objective, trials: Sequence[Trial], retrainings: Sequence[Trial]) -> float | None:
    """The proxy accuracy that should become --min-accuracy with the finalists' longer training."""
    if objective.min_accuracy is None:
        return None
    short = {trial.id: trial.accuracy or 0 for trial in trials if trial.state == "complete"}
    # By what factor longer training shrank each one's error rate.
    shrinkages = [
        (1.001 - (longer.accuracy or 0)) / (1.001 - short[longer.id])
        for longer in calibrations(retrainings)
        if longer.state == "complete" and longer.id in short
    ]
    if not shrinkages:
        return objective.min_accuracy
    shrinkage = min(1.0, max(0.25, geometric_mean(shrinkages[1:] or shrinkages)))
    estimate = 1 - (1 - objective.min_accuracy) / shrinkage
    # One unlucky calibration could lift the estimate above every trial, and steer the search to very large networks.
    known_to_suffice = [short[trial.id] for trial in cleared(objective, retrainings) if trial.id in short]
    return max(0.001, min([estimate, *known_to_suffice]))
