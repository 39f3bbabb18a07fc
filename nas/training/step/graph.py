"""Running a whole step as one CUDA graph, so that a small network is not held up by kernel launches."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from nas.common.progress import log
from nas.device.runtime import Runtime, is_out_of_memory
from nas.device.streams import CudaStream

WARMUP_STEPS = 2


class CaptureError(RuntimeError):
    pass


class GraphedStep:
    """The first calls are real, eager steps, which let cuDNN choose kernels and the optimizer make its state.

    The next is captured and then replayed, so every call acts on its batch exactly once. If the runtime uses no
    graphs, or the capture fails, every call is eager and `enabled` is false.
    """

    def __init__(self, runtime: Runtime, stream: CudaStream | None = None) -> None:
        self.enabled = runtime.cuda_graph
        self._runtime = runtime
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = stream
        self._calls = 0
        self._warnings: list[warnings.WarningMessage] = []
        self._inputs: list[Tensor] = []

    def run(self, step: Callable[..., None], *inputs: Tensor) -> None:
        if self._graph is None:
            with self._runtime.cudnn_settings():
                if not self._run_or_capture(step, *inputs):
                    return
        assert self._graph is not None
        for fixed, fresh in zip(self._inputs, inputs, strict=True):
            fixed.copy_(fresh)
        self._graph.replay()

    def _run_or_capture(self, step: Callable[..., None], *inputs: Tensor) -> bool:
        """Whether it captured, in which case the step has yet to run."""
        self._calls += 1
        if self.enabled and self._calls <= WARMUP_STEPS:
            # Lazy set-up may synchronise, so only the last warm-up step's warnings count.
            with self._on_capture_stream(), _recording_synchronisation() as self._warnings:
                step(*inputs)
            return False
        if self.enabled:
            try:
                self._capture(step, inputs)
                return True
            except CaptureError as error:
                log.warning("the step could not be captured as a CUDA graph (%s), so it runs eagerly", error)
                self.enabled = False
        step(*inputs)
        return False

    def _capture(self, step: Callable[..., None], inputs: tuple[Tensor, ...]) -> None:
        """Not through torch.cuda.graph(), which first waits for every stream and so would stop a whole pack."""
        if any("called a synchronizing" in str(warning.message) for warning in self._warnings):
            raise CaptureError("it waits for the device")
        self._runtime.release_memory(only_if_scarce=True)  # the graph's own pool cannot use the warm-up's memory
        graph, self._inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        try:
            with self._on_capture_stream(), _without_garbage_collection():
                graph.capture_begin()
                try:
                    step(*self._inputs)
                finally:
                    graph.capture_end()
        except RuntimeError as error:
            cause = error.__context__ or error
            if is_out_of_memory(cause):
                raise cause from None
            raise CaptureError(str(cause).partition("\n")[0]) from error
        self._graph = graph

    @contextmanager
    def _on_capture_stream(self) -> Iterator[None]:
        """Warm-up uses it too, so that its cuBLAS workspace exists before the capture."""
        self._stream = self._stream or CudaStream()
        own, caller = self._stream.handle, torch.cuda.current_stream()
        own.wait_stream(caller)
        with torch.cuda.stream(own):
            yield
        caller.wait_stream(own)


@contextmanager
def _recording_synchronisation() -> Iterator[list[warnings.WarningMessage]]:
    """Detect host syncs in warm-up. One during capture would fail it, and may corrupt the allocator and the RNG."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as recorded:
        torch.cuda.set_sync_debug_mode(before or "warn")
        try:
            yield recorded
        finally:
            torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Destroying an old graph in the middle of a capture would invalidate it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
