"""How much memory a training step needs."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from nas.architecture.input import InputSpec
from nas.device.runtime import Runtime

_BYTES_PER_PARAMETER = 16  # weight, gradient and two optimizer moments
_ACTIVATION_MARGIN = 1.2  # for the gradients in flight


def estimate_training_bytes(model: nn.Module, input: InputSpec, batch_size: int, precision: str) -> int:
    """Extrapolated from autograd's saved tensors for a batch of two. The model must be on the CPU; it is unchanged."""
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor

    training = model.training
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)), torch.enable_grad():  # type: ignore[arg-type]
        model.eval()(torch.zeros(2, *input.shape))
    model.train(training)
    activations = sum(tensor.untyped_storage().nbytes() for place, tensor in kept.items() if place not in weights)
    kept.clear()
    per_batch = activations * batch_size / 2 * (1 if precision in ("fp32", "tf32") else 0.5)
    return int(_ACTIVATION_MARGIN * per_batch + _BYTES_PER_PARAMETER * sum(p.numel() for p in model.parameters()))


def refuse_if_too_large(model: nn.Module, input: InputSpec, batch_size: int, runtime: Runtime) -> None:
    """Check host memory up front: the OS kills a process that runs out, whereas CUDA raises a catchable error."""
    if runtime.on_gpu:
        return
    needed, free = estimate_training_bytes(model, input, batch_size, runtime.precision), runtime.free_bytes()
    if needed > free:
        raise MemoryError(f"out of memory: a step needs about {needed / 1e9:.1f} GB and {free / 1e9:.1f} GB is free")


def peak_cpu_bytes(step: Callable[[], object], resident: Iterable[Tensor]) -> int:
    """The most tensor memory alive during one call, counting the `resident` tensors throughout."""
    with _LiveBytes() as live:
        live.count(resident)
        step()
    return live.peak


class _LiveBytes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._sizes: dict[int, int] = {}

    def count(self, tensors: Iterable[object]) -> None:
        for storage in (tensor.untyped_storage() for tensor in tensors if isinstance(tensor, Tensor)):
            if id(storage) not in self._sizes:
                self._sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._sizes.pop, id(storage))
        self.peak = max(self.peak, sum(list(self._sizes.values())))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.count(result if isinstance(result, tuple | list) else [result])
        return result
