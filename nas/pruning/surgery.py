"""Removing channels and blocks from a network in the middle of its training."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nas.blocks.block import SE
from nas.models.build import Classifier
from nas.pruning.groups import OUTPUTS, Groups, Layer

_MEAN_MOMENTUM = 0.1


class Surgery:
    """The tensors really shrink, and the optimizer's state with them, so the training gets faster as it goes."""

    def __init__(self, model: Classifier, groups: Groups, optimizer: torch.optim.Optimizer) -> None:
        self.widths = list(groups.widths)
        self._model, self._groups, self._optimizer = model, groups, optimizer
        self._network: Any = model.network
        self._modules: dict[Layer, Any] = {layer: self._network.get_submodule(layer.name) for layer in groups.layers}
        self._blocks = {group: self._network.get_submodule(name) for group, name in groups.removable.items()}
        self._mean_inputs: dict[nn.Module, Tensor] = {}
        linears = (module for module in self._modules.values() if isinstance(module, nn.Linear))
        self._hooks = [linear.register_forward_pre_hook(self._follow_mean_input) for linear in linears]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _follow_mean_input(self, linear: nn.Module, inputs: tuple[Tensor]) -> None:
        mean = inputs[0].detach().float().mean(0)
        self._mean_inputs[linear] = self._mean_inputs.get(linear, mean).lerp(mean, _MEAN_MOMENTUM)

    def writers(self) -> list[tuple[int, nn.Module]]:
        """Each batch norm or linear layer whose rows are a group's channels, with that group."""
        found = []
        for layer, module in self._modules.items():
            if isinstance(layer.shape, SE):
                found.append((layer.outputs, module.reduce))
            elif layer.outputs != OUTPUTS:
                found.append((layer.outputs, getattr(module, "bn", module)))
        return found

    @torch.no_grad()
    def keep(self, channels: Sequence[Tensor]) -> None:
        """For each group, the indices of the channels that stay."""
        self._optimizer.zero_grad()
        before, self.widths = self.widths, [len(kept) for kept in channels]
        self._remove_empty_blocks()
        for layer, module in self._modules.items():
            if self.widths[layer.inputs] < before[layer.inputs]:
                self._cut_inputs(layer, module, channels[layer.inputs])
            if self.widths[layer.outputs] < before[layer.outputs]:
                self._cut_outputs(layer, module, channels[layer.outputs])

    def _remove_empty_blocks(self) -> None:
        """The stages are laid out anew, as building the pruned architecture would lay them out."""
        gone = [self._blocks.pop(group) for group in list(self._blocks) if not self.widths[group]]
        for weight in (weight for block in gone for weight in block.parameters()):
            self._replace_in_optimizer(weight, None)
        self._modules = {layer: module for layer, module in self._modules.items() if self.widths[layer.needs]}
        blocks = iter([block for stage in self._network.stages for block in stage if block not in gone])
        stages = self._groups.architecture(self.widths).stages
        self._network.stages = nn.Sequential(*(nn.Sequential(*(next(blocks) for _ in range(s.layers))) for s in stages))

    def _cut_inputs(self, layer: Layer, module: Any, kept: Tensor) -> None:
        if isinstance(layer.shape, SE):
            self._cut_linear_columns(module.reduce, kept)
            self._cut_linear_rows(module.expand, kept)
        elif isinstance(module, nn.Linear):
            self._cut_linear_columns(module, kept)
            if layer.outputs == OUTPUTS and hasattr(self._model, "projection"):  # to a teacher's features
                self._select(self._model, "projection", 0, kept)
                self._select(self._model, "centre", 0, kept)
        elif not layer.shape.depthwise:
            self._select(module.conv, "weight", 1, kept)
            module.conv.in_channels = len(kept)

    def _cut_outputs(self, layer: Layer, module: Any, kept: Tensor) -> None:
        if isinstance(layer.shape, SE):
            self._cut_linear_rows(module.reduce, kept)
            self._cut_linear_columns(module.expand, kept)
        elif isinstance(module, nn.Linear):
            self._cut_linear_rows(module, kept)
        else:
            self._select(module.conv, "weight", 0, kept)
            for name in ("weight", "bias", "running_mean", "running_var"):
                self._select(module.bn, name, 0, kept)
            module.conv.out_channels = module.bn.num_features = len(kept)
            if layer.shape.depthwise:
                module.conv.in_channels = module.conv.groups = len(kept)

    def _cut_linear_rows(self, linear: nn.Linear, kept: Tensor) -> None:
        self._select(linear, "weight", 0, kept)
        self._select(linear, "bias", 0, kept)
        linear.out_features = len(kept)

    def _cut_linear_columns(self, linear: nn.Linear, kept: Tensor) -> None:
        """No batch norm follows a linear layer, so its bias takes over what the lost inputs gave on average."""
        if (mean := self._mean_inputs.get(linear)) is not None:
            linear.bias.add_(linear.weight @ mean.index_fill(0, kept, 0))
            self._mean_inputs[linear] = mean[kept]
        self._select(linear, "weight", 1, kept)
        linear.in_features = len(kept)

    def _select(self, module: nn.Module, name: str, dimension: int, kept: Tensor) -> None:
        def selected(tensor: Tensor) -> Tensor:
            layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
            return tensor.index_select(dimension, kept).clone(memory_format=layout)

        old = getattr(module, name)
        if not isinstance(old, nn.Parameter):
            setattr(module, name, selected(old))
            return
        new, state = nn.Parameter(selected(old)), self._optimizer.state.get(old, {})
        setattr(module, name, new)
        self._replace_in_optimizer(old, new)
        self._optimizer.state[new] = {key: selected(each) if each.ndim else each for key, each in state.items()}

    def _replace_in_optimizer(self, old: nn.Parameter, new: nn.Parameter | None) -> None:
        self._optimizer.state.pop(old, None)
        for group in self._optimizer.param_groups:
            replaced = (new if weight is old else weight for weight in group["params"])
            group["params"] = [weight for weight in replaced if weight is not None]
