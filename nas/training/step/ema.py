"""A moving average of a model's weights and batch-norm statistics."""

import copy

import torch
from torch import Tensor, nn

from nas.models.build import Classifier

_SHARE_OF_RUN = 0.05


class WeightAverage:
    """The averaging window is at most 5% of the run. The paper's 0.9999 would keep a short run's initial weights."""

    def __init__(self, model: Classifier, highest_decay: float, total_steps: int) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False).eval()
        self.decay = min(highest_decay, max(0.0, 1 - 1 / (_SHARE_OF_RUN * total_steps)))
        self._averages, self._sources = _floating(self.model), _floating(model)

    def update(self, step: int) -> None:
        torch._foreach_lerp_(self._averages, self._sources, 1 - min(self.decay, (1 + step) / (10 + step)))


def _floating(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
