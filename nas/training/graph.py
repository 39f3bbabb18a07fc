"""Running a whole step as one CUDA graph, so that a small network is not held up by kernel launches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from nas.device.runtime import is_out_of_memory

WARMUP_STEPS = 3


class CaptureError(RuntimeError):
    pass


class GraphedStep:
    """The first calls are real, eager steps, which let cuDNN choose kernels and the optimizer make its state.

    The next is captured and then replayed. So every call trains on its batch exactly once.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._waits: list[warnings.WarningMessage] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def run(self, step: Callable[..., None], *inputs: Tensor) -> None:
        self._calls += 1
        if self._calls <= WARMUP_STEPS:
            side = _warmup_stream()
            side.wait_stream(torch.cuda.current_stream())
            # Lazy set-up may wait for the device, so only the last warm-up step is held to account.
            with torch.cuda.stream(side), _noting_waits() as self._waits:
                step(*inputs)
            torch.cuda.current_stream().wait_stream(side)
            return
        if self._graph is None:
            if any("called a synchronizing" in str(warning.message) for warning in self._waits):
                raise CaptureError("it waits for the device")
            self._inputs = [tensor.clone() for tensor in inputs]
            self._graph = self._capture(step)
        for fixed, fresh in zip(self._inputs, inputs, strict=True):
            fixed.copy_(fresh)
        self._graph.replay()

    def _capture(self, step: Callable[..., None]) -> torch.cuda.CUDAGraph:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph):
                step(*self._inputs)
        except RuntimeError as error:
            torch.cuda.set_stream(stream)  # a capture that fails as it ends leaves its own stream current
            cause = error.__context__ or error
            if is_out_of_memory(cause):
                raise cause from None
            raise CaptureError(str(cause).splitlines()[0]) from error
        return graph


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Waits are what usually break a capture, which can then spoil the allocator and the random generator."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as noted:
        torch.cuda.set_sync_debug_mode(before or "warn")
        try:
            yield noted
        finally:
            torch.cuda.set_sync_debug_mode(before)


_STREAMS: dict[int, torch.cuda.Stream] = {}


def _warmup_stream() -> torch.cuda.Stream:
    """One for each device, since cuBLAS keeps a workspace for every stream that it has seen."""
    device = torch.cuda.current_device()
    if device not in _STREAMS:
        _STREAMS[device] = torch.cuda.Stream()
    return _STREAMS[device]
