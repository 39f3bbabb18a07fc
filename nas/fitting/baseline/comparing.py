"""A paired comparison with the baseline on the test split, over the classes that both models know."""

from dataclasses import replace

import numpy as np

from nas.runs.fits.baseline import AgainstBaseline
from nas.statistics.intervals import paired_difference
from nas.training.scoring import Scores


def against_baseline(
    own: Scores, classes: list[str], their_logits: np.ndarray, their_classes: list[str], balanced: bool
) -> AgainstBaseline | None:
    """Both answer with any of their own classes, so taking an old picture for a new class counts as a mistake."""
    shared = [number for number, name in enumerate(classes) if name in their_classes]
    by_output = own.task.score_by_output(own.outputs, own.labels)
    new = {classes[number]: score for number, score in by_output.items() if number not in shared}
    their_places = np.array([their_classes.index(name) if name in their_classes else -1 for name in classes])
    if own.labels.ndim == 1:
        rows = np.isin(own.labels, shared)
        own = Scores(own.labels[rows], own.logits[rows], own.task, None if own.units is None else own.units[rows])
        theirs = replace(own, labels=their_places[own.labels], logits=their_logits[rows])
    else:
        own = Scores(own.labels[:, shared], own.logits[:, shared], own.task, own.units)
        theirs = replace(own, logits=their_logits[:, their_places[shared]])
    if not own.labels.size:
        return None
    accuracy, their_accuracy = own.accuracy(balanced), theirs.accuracy(balanced)
    gain = paired_difference(accuracy - their_accuracy, own.resampled(balanced), theirs.resampled(balanced))
    return AgainstBaseline(
        pictures=len(own.labels), accuracy=accuracy, baseline_accuracy=their_accuracy, gain=gain, new_classes=new
    )
