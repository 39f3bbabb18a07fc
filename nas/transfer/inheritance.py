"""Starting a network from a donor's weights, cut or grown to its own depth, width, expansion and kernels.

After Fang et al. (arXiv 2001.02525) and Xu et al. (arXiv 2311.18823). A selection lists the donor's channels that a
layer keeps. If the layer is wider than that, its other channels are new, and the inherited ones ignore them at first.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.architecture.value import Architecture, match_stages
from nas.blocks.modules import ResidualBlock
from nas.models.build import Classifier
from nas.models.pretrained import normalisation_from, with_input_channels
from nas.runs.data_record import Statistics
from nas.transfer.donor import Donor
from nas.transfer.refit import Counterpart, refit

_NO_STATISTICS = Statistics()


@torch.no_grad()
def inherit(
    model: Classifier,
    architecture: Architecture,
    donor: Donor,
    images: Tensor | None = None,
    statistics: Statistics = _NO_STATISTICS,
) -> tuple[Classifier, float]:
    """Copy in the donor's weights. Returns the model, normalising as the donor does, and the share that was copied.

    If anything was cut away, the layers are then refitted on `images`, a few training pictures as the model takes them.
    The model ends on their device.
    """
    own: Any = model.network
    theirs: Any = donor.model.network
    conventions = [(each.padding, each.batch_norm_epsilon) for each in (architecture, donor.architecture)]
    copier = _Copier(has_cut=type(own.stem.act) is not type(theirs.stem.act) or conventions[0] != conventions[1])
    selection = _strongest(theirs.stem.bn.weight.abs(), architecture.stem.channels)
    channels = architecture.input.channels
    stem = with_input_channels(theirs.stem.conv.weight, channels)
    copier.conv_bn(own.stem, theirs.stem, selection, torch.arange(channels), stem)
    matches = match_stages(architecture, donor.architecture)
    selection = _copy_stages(copier, own, architecture, donor, matches, selection)
    head = None
    if architecture.head and donor.architecture.head and matches[-1] == len(theirs.stages) - 1:
        head = _strongest(_spread(theirs.head), architecture.head)
        copier.conv_bn(own.head, theirs.head, head, selection)
        if architecture.hidden and donor.architecture.hidden:
            copier.linear(own.hidden[0], theirs.hidden[0], torch.arange(donor.architecture.hidden), head)
    model = Classifier(own, *normalisation_from(donor.model, channels)).for_data(statistics).eval()
    if images is not None and copier.has_cut:
        their_stem = copy.deepcopy(theirs.stem)
        their_stem.conv.weight, their_stem.conv.stride = nn.Parameter(stem), own.stem.conv.stride
        for module in (model, their_stem, theirs):
            module.to(images.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        images = (images - model.mean) / model.std
        try:
            refit(own, theirs, copier.counterparts, head, own.stem(images), their_stem(images))
        finally:
            theirs.cpu()
    return model, copier.copied / sum(weight.numel() for weight in own.parameters())


def _copy_stages(
    copier: "_Copier", own: Any, architecture: Architecture, donor: Donor, matches: Sequence[int | None], stem: Tensor
) -> Tensor:
    """`matches` has the donor's stage for each of ours. From the stem's selection, it gives the last stage's."""
    theirs: Any = donor.model.network
    selection = stem
    previous_match: int | None = -1  # the stem comes before stage 0
    for layout, blocks, match in zip(architecture.blocks_by_stage(), own.stages, matches, strict=True):
        sources = [] if match is None else list(theirs.stages[match])
        if match is not None:
            first = donor.architecture.blocks_by_stage()[match][0]
            has_other_input = previous_match != match - 1  # than the donor's stage had
            if has_other_input:
                selection = torch.arange(min(first.in_channels, layout[0].in_channels))
            copier.has_cut |= has_other_input or len(blocks) < len(sources)
            # All the blocks that add to one residual path keep the same channels of it.
            importance = sum(_convs(source)[-1].bn.weight.abs() for source in sources)
            continues_path = first.may_add_input and layout[0].may_add_input
            outputs = selection if continues_path else _strongest(importance, layout[0].channels)
            for block, source in zip(blocks, sources, strict=False):
                # The last block of a shortened stage stands in for those that were dropped, too.
                copier.block(block, source, selection, outputs, sources[-1] if block is blocks[-1] else source)
                selection = outputs
        previous_match = match
        for block in blocks[len(sources) :]:
            if isinstance(block, ResidualBlock):
                block.zero_gamma()  # an added block starts as the identity
    return selection


def _strongest(importance: Any, count: int) -> Tensor:
    """The indices of the `count` most important channels, sorted so that keeping them all changes nothing."""
    return importance.topk(min(count, len(importance))).indices.sort().values


def _convs(block: Any) -> list[Any]:
    return [layer for layer in block.branch if hasattr(layer, "conv")]


def _layer_types(block: Any) -> list[str]:
    return [type(layer).__name__ for layer in block.modules() if not isinstance(layer, nn.Conv2d)]


def _scale(layer: Any) -> Tensor:
    """What its batch norm multiplies each channel by."""
    return layer.bn.weight / (layer.bn.running_var + layer.bn.eps).sqrt()


def _typical_outputs(layer: Any) -> Tensor:
    """20 quantiles of what each of its channels gives, taking its batch norm to give normal values."""
    values = layer.bn.weight * torch.special.ndtri(torch.linspace(0.025, 0.975, 20))[:, None] + layer.bn.bias
    return layer.act(values) if hasattr(layer, "act") else values


def _spread(layer: Any) -> Tensor:
    return _typical_outputs(layer).std(0)


def _typical_gates(se: Any, before: Any) -> Tensor:
    """Squeeze-excite's gates for an average picture."""
    return se.gate(se.expand(se.act(se.reduce(_typical_outputs(before).mean(0)))))


def _inner_importance(block: Any, outputs: Tensor) -> Tensor:
    """How much each channel inside a block of several convolutions moves these of its outputs."""
    layers = dict(block.branch.named_children())
    *_, before, last = _convs(block)
    weights = (last.conv.weight * _scale(last)[:, None, None, None])[outputs].transpose(0, 1).flatten(1)
    gates = _typical_gates(layers["se"], before) if "se" in layers and "project" in layers else 1
    return _spread(before) * gates * weights.norm(dim=1)


def _layers_to_refit(mine: Any, theirs: Any, inputs: Tensor, inner: Tensor) -> dict[str, tuple[str, Tensor]]:
    """Counterpart.inner for two blocks of the same layers. A depthwise one is refitted only if its kernel was cut."""
    imitating = {name: (name, inner) for name in ("expand", "first") if name in mine}
    for name, kept in (("start", inputs), ("depthwise", inner)):
        if name in mine and mine[name].conv.kernel_size < theirs[name].conv.kernel_size:
            imitating[name] = (name, kept)
    return imitating


class _Copier:
    def __init__(self, has_cut: bool) -> None:
        self.copied = 0  # parameters
        self.has_cut = has_cut  # whether the copy computes something else than the donor
        self.counterparts: dict[Any, Counterpart] = {}

    def block(self, own: Any, source: Any, inputs: Tensor, outputs: Tensor, imitated: Any) -> None:
        """A block with no counterpart for the donor's layers keeps its fresh weights."""
        if not isinstance(own, ResidualBlock):
            self.has_cut = True
            return
        mine: dict[str, Any] = dict(own.branch.named_children())
        theirs: dict[str, Any] = dict(source.branch.named_children())
        names, their_names = set(mine) - {"se"}, set(theirs) - {"se"}
        *earlier, last = _convs(source)
        inner = inputs  # the selection of the channels inside the block
        if names & {"expand", "first"} and earlier:
            inner = _strongest(_inner_importance(source, outputs), _convs(own)[-1].conv.in_channels)
        self.has_cut |= _layer_types(own) != _layer_types(source)
        if names == their_names:
            for name in names:
                if theirs[name] is last:
                    self.conv_bn(mine[name], last, outputs, inner)
                else:
                    self.conv_bn(mine[name], theirs[name], inputs if name == "start" else inner, inputs)
            imitating = _layers_to_refit(mine, theirs, inputs, inner)
        elif "depthwise" in their_names and names == their_names - {"depthwise"} and "start" not in names:
            self._fuse(mine, theirs, inputs, inner, outputs)
            imitating = dict.fromkeys(names & {"expand"}, ("depthwise", inner))
        else:
            own.zero_gamma()
            return
        self.counterparts[own] = Counterpart(source, imitated, imitating, outputs)
        if "se" in mine and "se" in theirs:
            self._squeeze_excite(mine["se"], theirs["se"], inner)
        elif "se" in theirs and earlier and names & {"expand", "depthwise"}:  # constant gates stand in for the donor's
            mine["project"].conv.weight[:, : len(inner)] *= _typical_gates(theirs["se"], earlier[-1])[inner, None, None]
        self._shortcut(own, source, inputs, outputs)

    def _shortcut(self, own: Any, source: Any, inputs: Tensor, outputs: Tensor) -> None:
        if own.shortcut and source.shortcut:
            self.conv_bn(own.shortcut, source.shortcut, outputs, inputs)
        elif own.shortcut and source.has_skip:  # the donor's skip is the identity, so ours only selects channels
            weight = own.shortcut.get_parameter("conv.weight")
            weight[: len(outputs)] = 0
            weight[: len(outputs), : len(inputs), 0, 0] = (outputs[:, None] == inputs).float()

    def _fuse(self, mine: Any, theirs: Any, inputs: Tensor, inner: Tensor, outputs: Tensor) -> None:
        """A full convolution that equals a depthwise and a 1 × 1 one, except for the activation between them."""
        depthwise = theirs["depthwise"]
        if "expand" in mine:
            weight = (
                theirs["expand"].conv.weight * _scale(theirs["expand"])[:, None, None, None] * depthwise.conv.weight
            )
            self.conv_bn(mine["expand"], depthwise, inner, inputs, weight)
            self.conv_bn(mine["project"], theirs["project"], outputs, inner)
        else:
            taps = depthwise.conv.weight * _scale(depthwise)[:, None, None, None]
            self.conv_bn(
                mine["project"], theirs["project"], outputs, inputs, theirs["project"].conv.weight * taps[:, 0]
            )

    def conv_bn(self, own: Any, source: Any, outputs: Tensor, inputs: Tensor, weight: Tensor | None = None) -> None:
        """`weight` stands in for the source's convolution."""
        weight = source.conv.weight if weight is None else weight
        margin = (own.conv.kernel_size[0] - weight.shape[-1]) // 2  # zeros are added, or the centre is kept
        self.has_cut |= margin < 0 or len(outputs) < len(weight)
        columns = torch.arange(1) if own.conv.groups > 1 else inputs
        self._rows(own.conv.weight, F.pad(weight, (margin,) * 4)[outputs][:, columns])
        for name in ("weight", "bias", "running_mean", "running_var"):
            self._rows(getattr(own.bn, name), getattr(source.bn, name)[outputs])

    def _squeeze_excite(self, own: Any, source: Any, inner: Tensor) -> None:
        squeezed = _strongest(source.expand.weight[inner].norm(dim=0), own.reduce.out_features)
        self.linear(own.reduce, source.reduce, squeezed, inner)
        self.linear(own.expand, source.expand, inner, squeezed)

    def linear(self, own: Any, source: Any, outputs: Tensor, inputs: Tensor) -> None:
        self._rows(own.weight, source.weight[outputs][:, inputs])
        self._rows(own.bias, source.bias[outputs])

    def _rows(self, target: Tensor, values: Tensor) -> None:
        """Fill the first rows. Columns beyond the values' are for new channels, and start at zero."""
        values = values[tuple(slice(size) for size in target.shape)]
        target[: len(values)] = 0
        target[tuple(slice(size) for size in values.shape)] = values
        if isinstance(target, nn.Parameter):
            self.copied += values.numel()
