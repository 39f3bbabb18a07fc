"""Queues of work on a device. Each has its own random state, so that networks which train together stay independent."""

import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch

from nas.device.runtime import Runtime

_POOLED_STREAMS = 32  # torch hands out this many for each device, in rotation


@dataclass(frozen=True)
class Event:
    """A point in a stream's work. Without `queued`, the device reached it at `at`, on time.perf_counter()'s clock."""

    at: float
    queued: tuple[torch.cuda.Event, torch.cuda.Event] | None = None  # the CUDA event at that time, and this one

    def has_passed(self) -> bool:
        return self.queued is None or self.queued[1].query()

    def time(self) -> float:
        return self.at + (self.queued[0].elapsed_time(self.queued[1]) / 1000 if self.queued else 0)


class Stream:
    """A synchronous stream for any device: record() waits for the work to finish."""

    cuda: "CudaStream | None" = None

    def __init__(self, runtime: Runtime, seed: int) -> None:
        self._runtime = runtime
        self._random: Any = torch if runtime.device.type == "cpu" else torch.get_device_module(runtime.device)
        with runtime.seeded(seed):
            self._state = self._random.get_rng_state()

    @contextmanager
    def current(self) -> Iterator[None]:
        others = self._random.get_rng_state()
        self._random.set_rng_state(self._state)
        try:
            yield
        finally:
            self._state = self._random.get_rng_state()
            self._random.set_rng_state(others)

    def record(self) -> Event:
        self._runtime.synchronize()
        return Event(time.perf_counter())


class CudaStream:
    """Reserves one of torch's pooled CUDA streams for as long as this object lives.

    cuBLAS keeps one workspace for each stream, and torch frees it when any graph captured on that stream is destroyed.
    Graphs that run at the same time, or that die at different times, must therefore not share a stream.
    """

    _alive: ClassVar["weakref.WeakSet[CudaStream]"] = weakref.WeakSet()

    def __init__(self) -> None:
        holders = Counter(other.handle.cuda_stream for other in self._alive)
        pooled = (torch.cuda.Stream() for _ in range(_POOLED_STREAMS))
        # Always the first free one, since the allocator reuses memory only on the stream that freed it.
        self.handle: torch.cuda.Stream = min(pooled, key=lambda each: (holders[each.cuda_stream], each.cuda_stream))
        self._alive.add(self)


class ConcurrentStream(Stream):
    """An asynchronous CUDA stream, whose work overlaps with that of other streams."""

    cuda: CudaStream

    def __init__(self, runtime: Runtime, seed: int) -> None:
        self.cuda = CudaStream()
        self.cuda.handle.wait_stream(torch.cuda.current_stream())  # for the pictures, which are uploaded there
        self._default = torch.cuda.default_generators[runtime.device.index]
        self._generator = torch.Generator(runtime.device).manual_seed(seed)
        self._origin, self._origin_time = _clock_origin(runtime.device)

    @contextmanager
    def current(self) -> Iterator[None]:
        # A graph keeps the generator state that was the default while it was captured, and advances it on each replay.
        others = self._default.graphsafe_get_state()
        self._default.graphsafe_set_state(self._generator)
        try:
            with torch.cuda.stream(self.cuda.handle):
                yield
        finally:
            self._default.graphsafe_set_state(others)

    def record(self) -> Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record(self.cuda.handle)
        return Event(self._origin_time, (self._origin, event))


@cache
def _clock_origin(device: torch.device) -> tuple[torch.cuda.Event, float]:
    """A CUDA event and its host time, for converting event times to time.perf_counter()'s clock."""
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    event.synchronize()
    return event, time.perf_counter()
