"""Parameters and MACs of any model. The only user of fvcore."""

import warnings

import torch
from torch import nn

from nas.architecture.counts import Counts, count
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.models.build import build_model

_MULTIPLYING = ("conv", "linear", "addmm", "matmul", "bmm", "einsum")


def count_spec(spec: ModelSpec, classes: int) -> Counts:
    if isinstance(spec, Architecture):
        return count(spec, classes)
    return count_module(build_model(spec, classes), spec.resolution)


def count_module(model: nn.Module, resolution: int) -> Counts:
    """Leaves the model in eval mode: in train mode, tracing would move its batch-norm statistics."""
    with warnings.catch_warnings(action="ignore"):  # fvcore rests on deprecated parts of TorchScript
        from fvcore.nn import FlopCountAnalysis

        analysis = FlopCountAnalysis(model.eval(), torch.zeros(1, 3, resolution, resolution))
        by_operator = analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).by_operator()
    params = sum(parameter.numel() for parameter in model.parameters())
    return Counts(params, int(sum(by_operator[operator] for operator in _MULTIPLYING)))
