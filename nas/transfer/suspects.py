"""Finding training pictures whose labels are likely to be wrong."""

import numpy as np
from scipy.special import softmax

from nas.data.dataset import Dataset
from nas.runs.fits.record import Suspect
from nas.tasks import CLASSIFICATION


def find_suspects(images: Dataset, indices: np.ndarray, logits: np.ndarray) -> list[Suspect]:
    """Every one of these pictures, the most doubtful first. The logits are from a model that did not learn from it."""
    if images.task.name != CLASSIFICATION:
        return []
    chances, labels, names = softmax(logits, 1), images.labels[indices], images.classes
    own, digests = chances[np.arange(len(labels)), labels], images.digests[indices].tolist()
    return [
        Suspect(
            images.catalog.pictures.name(indices[row]),
            names[labels[row]],
            names[chances[row].argmax()],
            round(float(own[row]), 4),
            digests[row],
        )
        for row in np.argsort(own / chances.max(1) * own, kind="stable")
    ]
