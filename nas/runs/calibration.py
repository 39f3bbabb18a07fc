"""--min-accuracy is a bar for the finalists. Proxies train for less long, so theirs has to be lower."""

from collections.abc import Sequence
from dataclasses import replace

from nas.runs.reward import Objective
from nas.runs.search_record import Trial


def for_proxies(objective: Objective, trials: Sequence[Trial], retrainings: Sequence[Trial]) -> Objective:
    """The first network to be trained both ways shows how much longer training shrinks the error."""
    longer = next((trial for trial in retrainings if trial.state == "complete"), None)
    short = next((trial for trial in trials if longer and trial.id == longer.id and trial.state == "complete"), None)
    if objective.min_accuracy is None or longer is None or short is None:
        return objective
    shrinkage = min(1.0, max(0.25, (1.001 - (longer.accuracy or 0)) / (1.001 - (short.accuracy or 0))))
    return replace(objective, min_accuracy=max(0.001, 1 - (1 - objective.min_accuracy) / shrinkage))
