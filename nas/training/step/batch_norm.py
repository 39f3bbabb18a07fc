"""Setting the statistics that batch norm uses at inference."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from nas.data.augmentation.augment import as_float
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


@torch.no_grad()
def adopt_batch_norm_statistics(model: nn.Module, pictures: Tensor, runtime: Runtime) -> None:
    """Take these pictures' statistics, and move each scale and shift so that the model computes what it did.

    Training normalises by the batch's own statistics. With the donor's, its first step would change the function.
    """

    def adopt(layer: Any, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0].float(), (0, *range(2, inputs[0].ndim)), correction=0)
        scale = layer.weight / (layer.running_var + layer.eps).sqrt()
        layer.bias += scale * (mean - layer.running_mean)
        layer.weight.copy_(scale * (variance + layer.eps).sqrt())
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)

    with ExitStack() as hooks, runtime.cudnn_settings():
        for layer in model.modules():
            if isinstance(layer, _BATCH_NORMS) and layer.affine and layer.track_running_stats:
                hooks.enter_context(layer.register_forward_pre_hook(adopt))
        model.eval()(as_float(pictures))
