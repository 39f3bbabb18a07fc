"""How much memory a training step needs, and how to split its batch so that it fits."""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.costs.counts import work_of_network
from nas.device.runtime import Runtime
from nas.models.build import build_model
from nas.runs.conditions import Workload

_BYTES_PER_PARAMETER = 16  # weight, gradient and two optimizer moments
_ACTIVATION_MARGIN = 1.2  # for the gradients in flight
_KEPT_OF_A_CONVOLUTION = 2.7  # its output, and its batch norm's and activation's, which projections lack
FEWEST_IN_A_PASS = 4  # pictures, for batch norm's sake
# Shares of a GPU's memory. A search holds two timed steps beside its proxies, and the pictures may take a quarter.
TRAINING_SHARE, SEARCH_SHARE = 0.6, 0.2


def estimate_training_bytes(spec: ModelSpec, workload: Workload, precision: str) -> tuple[int, int]:
    """For the weights with their optimizer, and for what autograd keeps of a batch."""
    spec = replace(spec, resolution=workload.resolution)
    if isinstance(spec, Architecture):
        work = work_of_network(spec, workload.classes)
        params, values = work.params, _KEPT_OF_A_CONVOLUTION * work.activations + work.gated
    else:
        params, values = _traced(spec, workload.classes)
    value_bytes = 4 if precision in ("fp32", "tf32") else 2
    return _BYTES_PER_PARAMETER * params, int(_ACTIVATION_MARGIN * values * value_bytes * workload.batch_size)


def _traced(spec: ModelSpec, classes: int) -> tuple[int, float]:
    """The parameters, and the values that autograd keeps for one picture."""
    with torch.random.fork_rng([]):
        model, kept = build_model(spec, classes).eval(), list[Tensor]()
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: torch.empty(0)), torch.enable_grad():  # type: ignore[arg-type]
        model(torch.zeros(2, *spec.input.shape))
    storages = {each.untyped_storage() for each in kept} - {each.untyped_storage() for each in model.parameters()}
    kept.clear()
    return sum(weight.numel() for weight in model.parameters()), sum(each.nbytes() for each in storages) / 8


def passes_for(spec: ModelSpec, workload: Workload, runtime: Runtime, share: float | None) -> int:
    """Into how many passes a batch must be split, for its step to take at most this share of a GPU's memory.

    On a CPU one that does not fit is refused, since the system would kill the process where CUDA raises an error.
    """
    weights, batch = estimate_training_bytes(spec, workload, runtime.precision)
    if not runtime.on_gpu and weights + batch > (free := runtime.free_bytes()):
        raise MemoryError(
            f"out of memory: a step needs about {(weights + batch) / 1e9:.1f} GB of the {free / 1e9:.1f} free"
        )
    if not (runtime.on_gpu and share):
        return 1
    room = share * (runtime.free_bytes() + torch.cuda.memory_reserved(runtime.device)) - weights
    return max(1, min(math.ceil(batch / max(1, room)), workload.batch_size // FEWEST_IN_A_PASS))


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
