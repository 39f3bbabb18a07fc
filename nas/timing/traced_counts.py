"""Parameters and MACs of any model, by running it under torch's counter."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from nas.architecture.input import InputSpec
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.costs.counts import Counts, count
from nas.models.build import build_model


def count_spec(spec: ModelSpec, classes: int) -> Counts:
    if isinstance(spec, Architecture):
        return count(spec, classes)
    return count_module(build_model(spec, classes), spec.input)


def count_macs(spec: ModelSpec, classes: int) -> int:
    """Without weights or arithmetic, so it is quick for a large model."""
    with torch.device("meta"):
        return count_module(build_model(spec, classes), spec.input).macs


def count_module(model: nn.Module, input: InputSpec) -> Counts:
    """Leaves the model in eval mode, since a pass in train mode would move its batch-norm statistics."""
    # Only attention's plain kernel is made of products that the counter sees, and its hooks need gradients.
    with sdpa_kernel(SDPBackend.MATH), torch.enable_grad(), FlopCounterMode(display=False) as counter:
        model.eval()(torch.zeros(1, *input.shape))
    return Counts(sum(parameter.numel() for parameter in model.parameters()), counter.get_total_flops() // 2)
