"""Starting a training from a donor's weights, fitted to a few of the user's pictures."""

import numpy as np
import torch

from nas.architecture.value import Architecture
from nas.data.augment import as_float
from nas.data.dataset import Examples
from nas.models.build import Classifier
from nas.models.donor import Donor
from nas.models.inheritance import inherit
from nas.runs.data_record import Statistics

_PIXELS = 64 * 64 * 64  # in all. That takes about half a second on one core
_FEWEST_PICTURES, _MOST_PICTURES = 16, 128


def start_from_donor(
    model: Classifier, network: Architecture, donor: Donor, training: Examples, statistics: Statistics
) -> tuple[Classifier, float]:
    """The model, and the share of its parameters that came from the donor."""
    wanted = np.clip(_PIXELS // (training.input.height * training.input.width), _FEWEST_PICTURES, _MOST_PICTURES)
    pictures = torch.from_numpy(training.read(np.arange(min(wanted, len(training))))).permute(0, 3, 1, 2)
    return inherit(model, network, donor, as_float(pictures), statistics)
