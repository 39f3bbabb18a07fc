"""torch.compile, checked against the eager model before it is trusted."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from nas.device.runtime import Runtime, is_out_of_memory

_LOSS_TOLERANCE = 0.05
_GRADIENT_FACTOR = 2.0  # loose, since rounding differences grow through a deep, untrained network


def compiled(module: nn.Module) -> Callable[[Tensor], Tensor]:
    # fallback_random gives the same dropout masks as eager mode, so that the two can be compared.
    return torch.compile(module, dynamic=False, options={"fallback_random": True})


def disagreement(
    model: nn.Module, forward: Callable[[Tensor], Tensor], loss_of: Callable[[Callable], Tensor], runtime: Runtime
) -> str | None:
    """Why the compiled `forward` cannot stand in for `model`, if so. The model and the random state are unchanged."""

    def loss_and_gradient(run: Callable[[Tensor], Tensor]) -> tuple[float, float]:
        buffers = [buffer.clone() for buffer in model.buffers()]
        try:
            with runtime.seeded(0), runtime.cudnn_settings():
                (loss := loss_of(run)).backward()
            gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
            return loss.item(), torch.nn.utils.get_total_norm(gradients).item()
        finally:
            model.zero_grad()
            for buffer, before in zip(model.buffers(), buffers, strict=True):
                buffer.copy_(before)

    loss, gradient = loss_and_gradient(model)
    try:
        own_loss, own_gradient = loss_and_gradient(forward)
    except RuntimeError as error:  # the base of Dynamo's and Inductor's errors
        if is_out_of_memory(error):
            raise
        return str(error).strip().partition("\n")[0][:200]
    if math.isfinite(loss) and not math.isclose(loss, own_loss, rel_tol=_LOSS_TOLERANCE, abs_tol=0.01):
        return f"its loss is {own_loss:.3g}, and the eager model's {loss:.3g}"
    if 0 < gradient < math.inf and not gradient / _GRADIENT_FACTOR < own_gradient < gradient * _GRADIENT_FACTOR:
        return f"its gradient's norm is {own_gradient:.3g}, and the eager model's {gradient:.3g}"
    return None
