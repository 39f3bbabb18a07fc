"""CUDA's streams, events and graphs, simulated on the CPU with real values, which simulated_card.py does not have.

As on a GPU, a capture runs nothing, a replay repeats the recorded kernels on the same memory with no Python in between,
and an event is not passed at once. It does not show that the real ones work: `make gpu-check` does.
"""

import itertools
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from nas.device import streams
from nas.device.runtime import choose_runtime


def tensors_in(value):
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels, self.before = [], {}

    def __torch_dispatch__(self, kernel, _, args=(), kwargs=None):
        if kernel is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        for storage in (tensor.untyped_storage() for tensor in tensors_in((args, kwargs))):
            self.before.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = kernel(*args, **(kwargs or {}))
        if kernel.namespace == "aten":
            kept = _pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            self.kernels.append((kernel, *kept))
        return result


def simulate(monkeypatch):
    """Gives a runtime that uses graphs, and a list that gets the stream and generator of each capture."""
    state = SimpleNamespace(generator=torch.Generator(), captures=[])
    pool = itertools.cycle(range(1, 33))

    class Stream:
        def __init__(self):
            self.cuda_stream = next(pool)

        def wait_stream(self, other):
            pass

    class Event:
        def __init__(self, enable_timing):
            self.queries = 0

        def record(self, stream):
            self.at = time.perf_counter()

        def synchronize(self):
            pass

        def query(self):
            self.queries += 1
            return self.queries > 5

        def elapsed_time(self, later):
            return 1000 * (later.at - self.at)

    class DefaultGenerator:
        def graphsafe_get_state(self):
            return state.generator

        def graphsafe_set_state(self, generator):
            state.generator.set_state(torch.get_rng_state())
            state.generator = generator
            torch.set_rng_state(generator.get_state())

    class Graph:
        def capture_begin(self):
            state.captures.append((state.stream.cuda_stream, state.generator))
            self.random_state, self.recorder = torch.get_rng_state(), Recorder()
            self.recorder.__enter__()

        def capture_end(self):
            self.recorder.__exit__(None, None, None)
            for storage, before in self.recorder.before.values():
                storage.copy_(before)
            torch.set_rng_state(self.random_state)

        @torch.no_grad()
        def replay(self):
            for kernel, args, kwargs, recorded in self.recorder.kernels:
                for fixed, fresh in zip(tensors_in(recorded), tensors_in(kernel(*args, **kwargs)), strict=True):
                    if fixed.data_ptr() != fresh.data_ptr():
                        fixed.copy_(fresh)

    @contextmanager
    def use(stream):
        before, state.stream = state.stream, stream
        try:
            yield
        finally:
            state.stream = before

    state.stream = SimpleNamespace(cuda_stream=0, wait_stream=lambda _: None)
    for name, stand_in in {
        "Stream": Stream,
        "Event": Event,
        "CUDAGraph": Graph,
        "stream": use,
        "current_stream": lambda *_: state.stream,
        "default_generators": {None: DefaultGenerator()},
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": lambda _: None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    streams._clock_origin.cache_clear()
    return replace(choose_runtime("cpu", "fp32"), mode="graph", cuda_graph=True), state.captures
