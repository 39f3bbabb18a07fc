"""Queues of work on a device. Each has its own random state, so that networks which train together stay independent."""

import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Protocol

import torch

from nas.device.runtime import Runtime

_POOLED_STREAMS = 32  # torch hands out this many for each device, in rotation


class Event(Protocol):
    """A point in a stream's work."""

    def has_passed(self) -> bool: ...

    def time(self) -> float:
        """When the device reached this event, on time.perf_counter()'s clock."""


@dataclass(frozen=True)
class _PastEvent:
    at: float

    def has_passed(self) -> bool:
        return True

    def time(self) -> float:
        return self.at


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
        return _PastEvent(time.perf_counter())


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
        self._origin = _clock_origin(runtime.device)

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
        return _CudaEvent(event, *self._origin)


@dataclass(frozen=True)
class _CudaEvent:
    event: torch.cuda.Event
    origin: torch.cuda.Event
    origin_time: float

    def has_passed(self) -> bool:
        return self.event.query()

    def time(self) -> float:
        return self.origin_time + self.origin.elapsed_time(self.event) / 1000


@cache
def _clock_origin(device: torch.device) -> tuple[torch.cuda.Event, float]:
    """A CUDA event and its host time, for converting event times to time.perf_counter()'s clock."""
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    event.synchronize()
    return event, time.perf_counter()
