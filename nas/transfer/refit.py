"""Repairing a cut network by least squares, so that each layer gives what the donor's did.

Dropping layers and channels changes the input of every later layer. One pass over a few pictures, through both networks
side by side, refits them in order, as in He et al., arXiv 1707.06168.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nas.blocks.modules import SameConv2d, padded_as_tensorflow

# The pull towards the inherited weights. Late layers have few positions for their many inputs, and would overfit.
_RIDGE, _RIDGE_PER_INPUT = 0.02, 2.0
_MOST_ROWS = 4096  # positions in the pictures that one layer is fitted to


class Counterpart(NamedTuple):
    """The part of the donor that one of our blocks imitates."""

    block: Any
    last: Any  # the last block of a shortened stage also stands in for those that were dropped, up to this one
    inner: dict[str, tuple[str, Tensor]]  # for our layers but the last: the donor's layer, and which of its channels
    outputs: Tensor  # which of its output channels


@torch.no_grad()
def refit(
    own: Any, donor: Any, counterparts: dict[Any, Counterpart], head: Tensor | None, x: Tensor, theirs: Tensor
) -> None:
    """`x` and `theirs` are what the two stems give. `head` lists the channels that our head keeps of the donor's."""
    waiting = [block for stage in donor.stages for block in stage]
    for block in (block for stage in own.stages for block in stage):
        if (counterpart := counterparts.get(block)) is None:
            x = block(x)
            continue
        while waiting[0] is not counterpart.block:
            theirs = waiting.pop(0)(theirs)
        inside, wanted, output = _run(waiting.pop(0), theirs)
        while any(each is counterpart.last for each in waiting):
            _, wanted, output = _run(waiting.pop(0), output)
        is_intact = counterpart.block is counterpart.last and _are_equal(x, theirs)
        own_output: Any = block(x) if is_intact else None
        if not (is_intact and _are_equal(own_output, output)):
            targets = {name: inside[source][:, kept] for name, (source, kept) in counterpart.inner.items()}
            if _ends_in_activation(block) and not _ends_in_activation(counterpart.last):
                wanted = F.batch_norm(wanted, None, None, training=True) + 1  # the range in which ours is linear
            own_output = _fit_block(block, x, targets, wanted[:, counterpart.outputs])
        x, theirs = own_output, output
    if head is not None and not waiting:
        _fit_layer(own.head, x, donor.head[:2](theirs)[:, head])


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.equal(first, second)


def _skip(block: Any, x: Tensor) -> Tensor:
    """What a block with a skip connection adds to its branch."""
    return block.shortcut(x) if block.shortcut else x


def _ends_in_activation(block: Any) -> bool:
    return not block.has_skip and hasattr(block.branch[-1], "conv") and hasattr(block.branch[-1], "act")


def _run(block: Any, x: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """What each convolution gives before its activation; what the block gives before its own; and its output."""
    inside, y = {}, x
    for name, layer in block.branch.named_children():
        y = inside[name] = layer.bn(layer.conv(y)) if hasattr(layer, "conv") else layer(y)
        y = layer.act(y) if hasattr(layer, "conv") and hasattr(layer, "act") else y
    if block.has_skip:
        y = inside[name] = y + _skip(block, x)
    return inside, inside[name], block.act(y) if block.act else y


def _fit_block(block: Any, x: Tensor, targets: dict[str, Tensor], wanted: Tensor) -> Tensor:
    """Gives the refitted block's output."""
    last = [layer for layer in block.branch if hasattr(layer, "conv")][-1]
    skip: Any = _skip(block, x) if block.has_skip else None
    y = x
    for name, layer in block.branch.named_children():
        if name in targets:
            _fit_layer(layer, y, targets[name])
        elif layer is last and skip is None:
            _fit_layer(layer, y, wanted)
        elif layer is last and not hasattr(layer, "act") and skip.shape[2:] == wanted.shape[2:]:
            _fit_layer(layer, y, wanted - skip[:, : wanted.shape[1]])
        y = layer(y)
    y = y if skip is None else y + skip
    return block.act(y) if block.act else y


def _fit_layer(layer: Any, inputs: Tensor, outputs: Tensor) -> None:
    """Ridge regression for a convolution and its batch norm. Its rows keep the norms that they had."""
    conv, norm, channels = layer.conv, layer.bn, outputs.shape[1]
    if list(outputs.shape[2:]) != [-(-side // conv.stride[0]) for side in inputs.shape[2:]]:
        return  # the two networks shrink the picture at different points
    x, y = _rows(conv, inputs, outputs)  # groups × rows × inputs or outputs
    inherited = conv.weight[:channels].reshape(len(x), -1, x.shape[2])
    centre, offset = x.mean(1, keepdim=True), y.mean(1, keepdim=True)
    x, y = x - centre, y - offset
    gram, moments = x.mT @ x, y.mT @ x
    gains = (inherited * moments).sum(2) / (inherited @ gram * inherited).sum(2).clamp_min(1e-12)
    prior, energy = inherited * gains[..., None], gram.diagonal(dim1=1, dim2=2)
    penalty = (_RIDGE + _RIDGE_PER_INPUT * x.shape[2] / x.shape[1]) * (energy + 0.1 * energy.mean(1, keepdim=True))
    weight = prior + torch.linalg.solve(gram + (penalty + 1e-6).diag_embed(), (moments - prior @ gram).mT).mT
    bias, weight = (offset - centre @ weight.mT).flatten(), weight.flatten(0, 1)
    scale = weight.norm(dim=1) / inherited.flatten(0, 1).norm(dim=1).clamp_min(1e-12)
    fitted = (scale > 1e-9).nonzero()[:, 0]  # blank pictures say nothing about a channel
    conv.weight[fitted] = (weight / scale[:, None]).view(channels, *conv.weight.shape[1:])[fitted]
    norm.weight[fitted], norm.bias[fitted] = scale[fitted], bias[fitted]
    norm.running_mean[fitted], norm.running_var[fitted] = 0, 1 - norm.eps


def _rows(conv: Any, inputs: Tensor, outputs: Tensor) -> Sequence[Tensor]:
    """The patches and the wanted outputs at some positions. Each depthwise channel is a regression of its own."""
    (count, channels, height, width), kernel, device = outputs.shape, conv.kernel_size[0], inputs.device
    most = min(count * height * width, _MOST_ROWS if conv.groups == 1 else _MOST_ROWS // 8)
    places = torch.randperm(count * height * width, generator=torch.Generator().manual_seed(0))[:most].to(device)
    picture, row, column = torch.unravel_index(places, (count, height, width))
    if isinstance(conv, SameConv2d):
        padded = padded_as_tensorflow(inputs, kernel, conv.stride[0])
    else:
        padded = F.pad(inputs, (kernel // 2,) * 4) if kernel > 1 else inputs
    windows = padded.unfold(2, kernel, conv.stride[0]).unfold(3, kernel, conv.stride[0])
    x, y = windows[picture, :, row, column], outputs[picture, :, row, column]
    if conv.groups == 1:
        return x.flatten(1)[None], y[None]
    return x[:, :channels].flatten(2).transpose(0, 1), y.T[..., None]
