"""Repairing a cut network by least squares, so that each layer gives what the donor's did.

Dropping layers and channels changes the input of every later layer. One pass over a few pictures refits them in order,
as in He et al., arXiv 1707.06168.
"""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The pull towards the inherited weights. Late layers have few positions for their many inputs, and would overfit.
_RIDGE, _RIDGE_PER_INPUT = 0.03, 3.0
_MOST_ROWS = 8192  # positions in the pictures that one layer is fitted to


class Target(NamedTuple):
    """One of our convolutions with its batch norm, and the part of the donor that it should imitate."""

    layer: Any
    source: nn.Module  # a batch norm or, for a block's last layer, a whole block
    channels: Tensor  # of the source's output
    block: Any = None  # ours, if this is its last layer


@torch.no_grad()
def reconstruct(network: Any, donor: nn.Sequential, stem: Tensor, targets: Sequence[Target], images: Tensor) -> None:
    """`donor` holds its stem and the stages that are used, and `stem` is that stem's weight for these images."""
    wanted, block_inputs = _donor_outputs(donor, stem, network.stem.conv.stride, targets, images), dict[Any, Tensor]()

    def refit(target: Target, layer: Any, inputs: tuple[Tensor]) -> None:
        outputs, block = wanted[target.source][:, target.channels], target.block
        sides = tuple(-(-side // stride) for side, stride in zip(inputs[0].shape[2:], layer.conv.stride, strict=True))
        if outputs.shape[2:] != sides:  # the two networks shrink the picture at different points
            return
        if block and block.has_skip:
            skip = block.shortcut(block_inputs[block]) if block.shortcut else block_inputs[block]
            outputs = outputs - skip[:, : len(target.channels)]
        elif block and hasattr(
            layer, "act"
        ):  # the donor has no activation here, so aim for the range where it is linear
            outputs = F.batch_norm(outputs, None, None, training=True) + 1
        _fit_layer(layer, inputs[0], outputs)

    with ExitStack() as hooks:
        for target in targets:
            hooks.enter_context(target.layer.register_forward_pre_hook(partial(refit, target)))
            if target.block:
                hooks.enter_context(target.block.register_forward_pre_hook(partial(_keep_input, block_inputs)))
        _run_on_batch_statistics(nn.Sequential(network.stem, network.stages, network.head), images)


def _keep_input(found: dict[Any, Tensor], module: nn.Module, inputs: tuple[Tensor]) -> None:
    found[module] = inputs[0]


def _donor_outputs(
    donor: nn.Sequential, stem: Tensor, stride: Any, targets: Sequence[Target], images: Tensor
) -> dict[nn.Module, Tensor]:
    """A block's output is taken before the activation that follows its sum, if it has one."""
    twin: Any = copy.deepcopy(donor)  # since running it changes its batch-norm statistics
    twin[0].conv.weight, twin[0].conv.stride = nn.Parameter(stem), stride
    twins, found = dict(zip(donor.modules(), twin.modules(), strict=True)), dict[nn.Module, Tensor]()
    for source in {target.source for target in targets}:
        activation = getattr(twins[source], "act", None)
        (activation or twins[source]).register_forward_hook(
            lambda _, inputs, output, source=source, is_before=bool(activation): found.update(
                {source: inputs[0] if is_before else output}
            )
        )
    _run_on_batch_statistics(twin, images)
    return found


def _run_on_batch_statistics(module: nn.Module, images: Tensor) -> None:
    """As in training, but without dropping anything. The batch norms keep these images' statistics."""
    momenta = {layer: layer.momentum for layer in module.eval().modules() if isinstance(layer, nn.BatchNorm2d)}
    for layer in momenta:
        layer.train().momentum = 1.0
    module(images)
    module.train()
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def _fit_layer(layer: Any, inputs: Tensor, outputs: Tensor) -> None:
    """Ridge regression for the convolution. Its rows keep their norms, which set how fast they learn."""
    conv, channels = layer.conv, outputs.shape[1]
    patches = F.unfold(inputs, conv.kernel_size, 1, conv.padding, conv.stride)
    every = max(1, len(patches) * patches.shape[2] // _MOST_ROWS) | 1  # odd, so that it visits every column
    x, y = (each.flatten(2).transpose(1, 2).flatten(0, 1)[::every] for each in (patches, outputs))
    offset, inherited = y.mean(0), conv.weight[:channels].flatten(1)
    x, y = x - x.mean(0), y - offset
    before = x @ inherited.T
    scaled = inherited * ((before * y).sum(0) / before.square().sum(0).clamp_min(1e-12))[:, None]
    gram = x.T @ x
    penalty = (_RIDGE + _RIDGE_PER_INPUT * x.shape[1] / len(x)) * (gram.diag() + 0.1 * gram.diag().mean()) + 1e-6
    weight = scaled + torch.linalg.solve(gram + penalty.diag(), x.T @ (y - x @ scaled.T)).T
    norms, sign = weight.norm(dim=1), torch.where((weight * inherited).sum(1) < 0, -1.0, 1.0)
    is_fitted = norms > 1e-9  # blank pictures say nothing about a channel
    layer.bn.weight[:channels][is_fitted] = (sign * (x @ weight.T).std(0))[is_fitted]
    layer.bn.bias[:channels][is_fitted] = offset[is_fitted]
    weight = weight * (sign * inherited.norm(dim=1) / norms)[:, None]
    conv.weight[:channels][is_fitted] = weight.view(channels, *conv.weight.shape[1:])[is_fitted]
