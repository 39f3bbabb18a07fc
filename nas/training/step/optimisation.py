"""The optimizer, and its learning rate over time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nas.training.step.muon import Muon

_USUAL_WEIGHT = 0.1  # the root mean square at which a layer takes the recipe's own rate
_FALLING_SHARE = 0.4  # of a trapezoid, which is the part of a training after its last cut
_STAIRS = 350 / 2.4  # the paper's decay of 0.97 every 2.4 of 350 epochs, stretched to any length


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    optimizer: str = "adamw"
    learning_rate: float = 0.01  # the peak
    momentum: float = 0.9
    weight_decay: float = 0.05
    no_bias_decay: bool = True
    warmup_share: float = 0.1
    schedule: str = "cosine"
    label_smoothing: float = 0.1
    accumulate: int = 1
    relative_rates: bool = False


def learning_rate_at(step: float, steps: int, settings: Optimisation) -> float:
    warmup = round(settings.warmup_share * steps)
    if step < warmup:
        return settings.learning_rate * min(step + 1, warmup) / warmup
    factors = {
        "cosine": (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2,
        "step": 0.1 ** (4 * step // steps),  # at epochs 30, 60 and 90 of 120
        "staircase": 0.97 ** math.floor(_STAIRS * step / steps),
        "trapezoid": min(1.0, (1 - step / steps) / _FALLING_SHARE),
        "constant": 1.0,
    }
    return settings.learning_rate * factors[settings.schedule]


def weights_in_order(model: nn.Module) -> list[nn.Parameter]:
    """As a checkpoint numbers them."""
    return sorted(model.parameters(), key=lambda weight: weight.ndim <= 1)


def _rate_factor(weight: Tensor) -> float:
    """A power of two, so that there are few groups.

    Adam moves every weight by about the rate, and batch norm undoes any change of scale. So how fast a layer's function
    changes depends on the size of its weights, which differs tenfold between donors, and between the layers of a cut.
    """
    size = float(weight.detach().square().mean().sqrt()) / _USUAL_WEIGHT
    return 2.0 ** round(math.log2(min(8, max(1 / 32, size)))) if weight.ndim > 1 else 1.0


def make_optimizer(model: nn.Module, settings: Optimisation, learning_rate: Tensor) -> torch.optim.Optimizer:
    """Each group has a `factor`. Its rate is a tensor, so that a captured step can follow the schedule."""
    by_kind: dict[tuple[bool, float], list[nn.Parameter]] = {}
    for weight in weights_in_order(model):
        factor = _rate_factor(weight) if settings.relative_rates else 1.0
        by_kind.setdefault((weight.ndim > 1 or not settings.no_bias_decay, factor), []).append(weight)
    groups = [
        {
            "params": weights,
            "weight_decay": settings.weight_decay * decays,
            "factor": factor,
            "lr": learning_rate.clone(),
        }
        for (decays, factor), weights in by_kind.items()
    ]
    momentum = settings.momentum
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, learning_rate, momentum, nesterov=momentum > 0, fused=True)
        # torch would leave these uninitialised if fp16's first step were skipped.
        sgd.state.update({p: {"momentum_buffer": torch.zeros_like(p)} for p in model.parameters() if momentum})
        return sgd
    if settings.optimizer == "muon":
        return Muon(groups, learning_rate, momentum)
    if settings.optimizer == "rmsprop":
        return RMSPropTF(groups, learning_rate, momentum)
    return torch.optim.AdamW(groups, learning_rate, (momentum, 0.999), fused=True, capturable=learning_rate.is_cuda)


class RMSPropTF(torch.optim.Optimizer):
    """As in TensorFlow 1: the mean square starts at 1, ε is under the root, and the rate goes into the momentum.

    With the paper's settings, torch's own RMSprop takes a first step over 200 times as large.
    """

    def __init__(self, groups: Iterable[Any], learning_rate: Tensor, momentum: float) -> None:
        super().__init__(groups, {"lr": learning_rate, "momentum": momentum, "decay": 0.9, "eps": 1e-3})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            for weight in (weight for weight in weights if not self.state[weight]):
                self.state[weight] = {"square": torch.ones_like(weight), "velocity": torch.zeros_like(weight)}
            squares, velocities = ([self.state[weight][key] for weight in weights] for key in ("square", "velocity"))
            gradients = torch._foreach_add([weight.grad for weight in weights], weights, alpha=group["weight_decay"])
            torch._foreach_mul_(squares, group["decay"])
            torch._foreach_addcmul_(squares, gradients, gradients, 1 - group["decay"])
            torch._foreach_div_(gradients, torch._foreach_sqrt(torch._foreach_add(squares, group["eps"])))
            torch._foreach_mul_(gradients, group["lr"])
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_add_(velocities, gradients)
            torch._foreach_sub_(weights, velocities)
