"""How much the loss would rise without each channel, by the Taylor estimate of Molchanov et al., arXiv 1906.10771."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

_DECAY = 0.95  # it averages over about two intervals between cuts


class Importance:
    """A running mean of (γ·∂L/∂γ + β·∂L/∂β)², summed inside the square over the layers that write a channel.

    The channels of all the groups lie end to end in one vector, so that a step adds only a few operations.
    """

    def __init__(self, widths: Sequence[int], writers: Sequence[tuple[int, nn.Module]], device: torch.device) -> None:
        """`writers` are batch norms and linear layers, each with the group that it writes."""
        self._starts = np.cumsum([0, *widths])
        self._norms = [layer for _, layer in writers if not isinstance(layer, nn.Linear)]
        self._linears = [layer for _, layer in writers if isinstance(layer, nn.Linear)]
        in_order = sorted(writers, key=lambda writer: isinstance(writer[1], nn.Linear))
        places = np.concatenate([np.arange(*self._starts[group : group + 2]) for group, _ in in_order])
        self._places = torch.from_numpy(places).to(device)
        self.values = torch.zeros(int(self._starts[-1]), device=device)

    @torch.no_grad()
    def update(self) -> None:
        """From the gradients that the last step left."""
        sums = torch.zeros_like(self.values).index_add_(0, self._places, torch.cat(list(self._changes_in_loss())))
        # A step that overflowed in fp16 says nothing.
        self.values.lerp_(sums.square().nan_to_num(0, 0, 0), 1 - _DECAY)

    def _changes_in_loss(self) -> Iterator[Tensor]:
        yield _times_gradient([norm.weight for norm in self._norms]) + _times_gradient([n.bias for n in self._norms])
        for linear in self._linears:
            yield _times_gradient([linear.weight]).sum(1) + _times_gradient([linear.bias])

    def by_group(self) -> list[np.ndarray]:
        """It waits for the device."""
        return np.split(self.values.cpu().numpy(), self._starts[1:-1])


def _times_gradient(weights: Sequence[Tensor | nn.Module]) -> Tensor:
    return torch.cat(weights) * torch.cat([weight.grad for weight in weights])  # type: ignore[arg-type, misc]
