"""Setting the statistics that batch norm uses at inference."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from nas.data.augment import as_float
from nas.device.runtime import Runtime

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@torch.no_grad()
def set_batch_norm_statistics(model: nn.Module, batches: Iterable[Tensor], runtime: Runtime) -> None:
    """To their mean over these batches of pictures, without dropout. It leaves the model in evaluation mode.

    This is PreciseBN, of Wu and Johnson, arXiv 2105.07576.
    """
    # A layer that a user's module keeps frozen stays in evaluation mode under train(), and is left alone.
    momenta = {
        layer: layer.momentum for layer in model.train().modules() if isinstance(layer, _BATCH_NORMS) and layer.training
    }
    model.eval()
    with runtime.cudnn_settings(), runtime.autocast():
        for number, pictures in enumerate(batches if momenta else (), 1):
            for layer in momenta:
                layer.train().momentum = 1 / number
            model(as_float(pictures))
    for layer, momentum in momenta.items():
        layer.eval().momentum = momentum
