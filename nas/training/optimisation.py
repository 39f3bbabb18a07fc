"""The optimizer and its learning rate over time."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    warmup_share: float = 0.1
    label_smoothing: float = 0.1


def learning_rate_at(step: int, steps: int, settings: Optimisation) -> float:
    warmup = round(settings.warmup_share * steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    return settings.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def make_optimizer(model: nn.Module, settings: Optimisation, learning_rate: Tensor) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, learning_rate, fused=True, capturable=learning_rate.is_cuda)
