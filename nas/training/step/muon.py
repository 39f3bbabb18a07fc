"""Muon (Jordan et al., 2024): each weight matrix moves along its orthogonalised momentum.

torch.optim.Muon takes no convolutions, and always works in bf16, which many CPUs only emulate. This follows autocast.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAMW_RMS = 0.2  # updates are scaled to AdamW's usual size, so that one learning rate serves both
_FEWEST_BF16_MACS = 2e6  # in one product. On a CPU, smaller ones are up to five times as fast in fp32
_WIDEST = 192  # the cost grows with the square of a matrix's shorter side


def orthogonalised(matrix: Tensor) -> Tensor:
    """Its singular values are brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    is_large = len(matrix) * matrix.numel() >= _FEWEST_BF16_MACS
    with torch.autocast("cpu", enabled=is_large and torch.is_autocast_enabled("cpu")):
        for _ in range(_ITERATIONS):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def _suits_muon(weight: Tensor) -> bool:
    """Convolutions that mix channels, which leaves out depthwise ones and the first."""
    return weight.ndim == 4 and weight.shape[1] > 4 and min(len(weight), weight[0].numel()) <= _WIDEST


class Muon(torch.optim.AdamW):
    """Weights that do not suit Muon are updated by AdamW."""

    def __init__(self, groups: Iterable[Any], learning_rate: Tensor, momentum: float) -> None:
        super().__init__(groups, learning_rate, (momentum, 0.999), fused=True, capturable=learning_rate.is_cuda)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _suits_muon(weight):
                    self._update(weight, weight.grad, group)
                    weight.grad = None  # so that AdamW skips it
        super().step()

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        rate, momentum, state = group["lr"], group["betas"][0], self.state[weight]
        # Under fp16, GradScaler leaves unscaling, and skipping a step that overflowed, to a fused optimizer.
        if (overflowed := getattr(self, "found_inf", None)) is not None:
            gradient = torch.where(overflowed > 0, 0, gradient / self.grad_scale)  # type: ignore[attr-defined]
            rate = rate * (overflowed == 0)
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        nesterov = gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - momentum), momentum).flatten(1)
        update = orthogonalised(nesterov).reshape(weight.shape).to(weight) * (_ADAMW_RMS * max(nesterov.shape) ** 0.5)
        weight.sub_(update.add_(weight, alpha=group["weight_decay"]).mul_(rate))
