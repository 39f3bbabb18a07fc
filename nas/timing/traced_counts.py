"""Parameters and MACs of any model, by tracing it. The only user of fvcore."""

import warnings

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nas.architecture.input import InputSpec
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.costs.counts import Counts, count
from nas.models.build import build_model

_MULTIPLYING = ("conv", "linear", "addmm", "matmul", "bmm", "einsum")


def count_spec(spec: ModelSpec, classes: int) -> Counts:
    if isinstance(spec, Architecture):
        return count(spec, classes)
    return count_module(build_model(spec, classes), spec.input)


def count_macs(spec: ModelSpec, classes: int) -> int:
    """Without weights or arithmetic, so it is quick for a large model. It also counts attention."""
    with torch.device("meta"):
        model, picture = build_model(spec, classes).eval().requires_grad_(False), torch.zeros(1, *spec.input.shape)
    with FlopCounterMode(display=False) as counter:
        model(picture)
    return counter.get_total_flops() // 2


def count_module(model: nn.Module, input: InputSpec) -> Counts:
    """Leaves the model in eval mode: in train mode, tracing would move its batch-norm statistics."""
    with warnings.catch_warnings(action="ignore"):  # fvcore rests on deprecated parts of TorchScript
        from fvcore.nn import FlopCountAnalysis

        analysis = FlopCountAnalysis(model.eval(), torch.zeros(1, *input.shape))
        by_operator = analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).by_operator()
    params = sum(parameter.numel() for parameter in model.parameters())
    return Counts(params, int(sum(by_operator[operator] for operator in _MULTIPLYING)))
