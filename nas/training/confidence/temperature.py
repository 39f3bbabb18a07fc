"""Temperature scaling (Guo et al., arXiv 1706.04599), which makes probabilities match how often they are right."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from nas.models.build import Classifier
from nas.models.user_module import classifier_of
from nas.training.scoring import Scores

_MOST = 8.0  # and 1 / 8 at least


def fit_temperature(model: Classifier, pictures: Tensor, validation: Scores) -> float:
    """It is 1 for numeric targets, and for a model that it could not be folded into. `pictures` are a few floats."""
    if validation.task.confidences(validation.logits, validation.labels) is None or not _ends_in_linear(
        model, pictures
    ):
        return 1.0
    doubt = 1 / (validation.independent + 2)  # a split without mistakes does not show that the model makes none

    def loss(log_temperature: float) -> float:
        return validation.loss(math.exp(log_temperature), doubt) + 0.1 * doubt * log_temperature**2

    bounds = (-math.log(_MOST), math.log(_MOST))
    return round(math.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 0.005}).x), 4)


@torch.no_grad()
def _ends_in_linear(model: Classifier, pictures: Tensor) -> bool:
    given: list[Tensor] = []
    if (found := classifier_of(model.network)) is None or found[1].bias is None:
        return False
    with found[1].register_forward_hook(lambda _, __, output: given.append(output.clone())):
        outputs = model.eval()(pictures)
    return bool(given) and torch.equal(model.scaled(given[-1]), outputs)
