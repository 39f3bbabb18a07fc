"""A CUDA card for a machine that has none. Its tensors say `cuda` and have shapes and memory, but no values.

So whole commands take their real CUDA branches, at real sizes, in seconds. The card notices tensors on different
devices, a wait or new state during a capture, a graph whose memory is gone, a use across streams without an event, and
memory beyond its size. It shows nothing of values, for which there is simulated_graphs.py, nor of real speed.
"""

import itertools
import math
import warnings
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # it indexes torch.cuda's functions when it is imported, so before they are replaced
from torch.nn import functional as F
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from nas.data.augmentation import randaugment
from nas.device import streams

GIB = 2**30
CUDA, META = torch.device("cuda", 0), torch.device("meta")
# What C++ sees. For a real `cuda` tensor, autograd would ask the driver for its streams.
_HIDDEN, _device_of = torch.device("meta", 1), torch._C.TensorBase.device.__get__
aten = torch.ops.aten
_CONTEXT_BYTES = GIB // 2  # what the driver and the libraries take
_LAUNCH_MS, _BYTES_A_MS = 0.003, 3e8
_FILLS = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"}
_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}  # launch no kernel
# The host reads a value or a size from the card. Each gives a made-up result.
_WAITING = {
    "_local_scalar_dense": lambda x: 0.5 if x.is_floating_point() else True if x.dtype == torch.bool else 1,
    "equal": lambda *_: False,
    "_linalg_check_errors": lambda *_, **__: None,
    "nonzero": lambda x: OnCard((x.numel(), x.ndim), None, None, torch.int64),
    "bincount": lambda x, *_: OnCard((1000,), None, None, torch.int64),
}


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, shape, strides, offset, dtype):
        return torch.Tensor._make_wrapper_subclass(cls, shape, strides, offset, dtype=dtype, device=_HIDDEN)

    def __repr__(self):
        return f"OnCard({list(self.shape)}, {self.dtype})"

    def __deepcopy__(self, memo):
        return memo.setdefault(id(self), self.detach().clone())

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("a tensor has outlived its card")


def _is_on_card(tensor):
    return _device_of(tensor) == _HIDDEN


class Block:
    """One allocation. `uses` has, for each stream, when it last used this and last wrote to it."""

    def __init__(self, size, maker, graph):
        self.size, self.maker, self.graph, self.uses, self.host, self.is_alive = size, maker, graph, {}, None, True


@cache
def _facts(kernel):
    """Its name, the places of the arguments that it writes to, and whether its result is a view."""
    schema = kernel._schema
    written = [n for n, each in enumerate(schema.arguments) if each.alias_info and each.alias_info.is_write]
    is_view = any(each.alias_info and not each.alias_info.is_write for each in schema.returns)
    return kernel.overloadpacket.__name__, written, is_view or kernel is aten._unsafe_view.default


def _described(value, found):
    """A key for the shape of a call. The tensors in it are added to `found`."""
    if isinstance(value, torch.Tensor):
        found.append(value)
        return value.shape, value.stride(), value.storage_offset(), value.dtype
    return tuple(_described(each, found) for each in value) if isinstance(value, list | tuple) else (type(value), value)


def _as_meta(value):
    if isinstance(value, torch.Tensor) and (value.ndim or _is_on_card(value)):
        size = value.untyped_storage().nbytes() // value.element_size()
        return torch.empty(size, dtype=value.dtype, device=META).as_strided(
            value.shape, value.stride(), value.storage_offset()
        )
    if isinstance(value, list | tuple):
        return [_as_meta(each) for each in value]
    return META if isinstance(value, torch.device) else None if isinstance(value, torch.Generator) else value


_RESULTS = {}


class Card(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):  # that wrapper would double the time of each operator
        return False

    def __init__(self, gib):
        super().__init__()
        self.size = int(gib * GIB)
        self.used = self.peak = self.waits = self.failed_allocations = self.most_pinned = self.replays = 0
        self.kernels, self.faults, self.ms, self.sync_mode = Counter(), [], 0.0, 0
        self.stream, self.capturing = self.new_stream(0), None
        self._blocks, self._streams, self._pinned = {}, [self.stream], []
        self._done = {}  # for each stream, how much of its work the host knows to have ended

    # Order. A stream's clock has, for each stream, how much of that one's work comes before its own next kernel.

    def new_stream(self, number):
        stream = SimpleNamespace(cuda_stream=number, clock={number: 0})
        stream.wait_stream = lambda other: _merge(stream.clock, other.clock)
        return stream

    def wait(self, clock=None):
        """The host waits, for the current stream unless another clock is given."""
        self.waits += 1
        if self.capturing:
            self.fail("operation not permitted when stream is capturing")
        if self.sync_mode and clock is None:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
        _merge(self._done, clock or self.stream.clock)

    def synchronize(self, _device=None):
        for stream in self._streams:
            _merge(self._done, stream.clock)
        self.wait(self._done)

    def fail(self, fault, raises=True):
        """Also noted, since a caller may catch the error."""
        self.faults.append(fault)
        if raises:
            raise RuntimeError(fault)

    def launch(self, name, uses):
        """`uses` maps each block to whether it is written."""
        if self.capturing:
            self.capturing.record(uses)
            return
        own, clock = self.stream.cuda_stream, self.stream.clock
        now = clock[own] = clock[own] + 1
        for block, writes in uses.items():
            for other, (used, written) in block.uses.items():
                if other != own and (used if writes else written) > max(clock.get(other, 0), self._done.get(other, 0)):
                    self.fail(f"{name} on stream {own} races with stream {other} for what {block.maker} made", False)
            block.uses[own] = now, now if writes else block.uses.get(own, (0, 0))[1]

    # Memory. What a capture allocates stays reserved, at its peak, for as long as its graph lives.

    def reserve(self, size):
        if _CONTEXT_BYTES + self.used + size > self.size:
            self.failed_allocations += 1
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size / GIB:.2f} GiB")
        self.used += size
        self.peak = max(self.peak, self.used)

    def block_of(self, tensor, maker="?"):
        storage = tensor.untyped_storage()
        if (block := self._blocks.get(storage._cdata)) is None:
            pool = self.capturing.pool if self.capturing else self
            pool.reserve(size := 512 * math.ceil(storage.nbytes() / 512))
            block = self._blocks[storage._cdata] = Block(size, maker, pool)
            weakref.finalize(storage, self._free, storage._cdata)
        return block

    def _free(self, key):
        block = self._blocks.pop(key)
        block.is_alive, block.graph.used, block.graph, block.host = False, block.graph.used - block.size, None, None

    def pin(self, tensor):
        if self.capturing:
            self.fail("pinned memory was allocated during a capture")
        (pinned := tensor.clone()).was_pinned = True
        return pinned

    # Operators.

    def __torch_dispatch__(self, kernel, _, args=(), kwargs=None):
        kwargs, tensors = kwargs or {}, []
        key = kernel, _described(args, tensors), _described(list(kwargs.values()), tensors), *kwargs
        on_card, target = [each for each in tensors if _is_on_card(each)], kwargs.get("device")
        if target == META:
            return kernel(*_as_meta(args), **kwargs)
        if not on_card and (target is None or target.type == "cpu"):
            return kernel(*args, **kwargs)
        if torch.Tag.inplace_view in kernel.tags:
            with no_dispatch():
                return kernel(*args, **kwargs)
        name, written, is_view = _facts(kernel)
        if name == "_to_copy" and on_card and target == CUDA and kwargs["dtype"] == args[0].dtype:
            is_view = (
                args[0].is_contiguous(memory_format=kwargs.get("memory_format") or torch.contiguous_format)
                or "memory_format" not in kwargs
            )
        uses = {self.block_of(each): False for each in on_card}
        if name in _WAITING or (name == "_to_copy" and target is not None and target.type == "cpu"):
            self.launch(name, uses)
            self.wait()
            return _WAITING[name](*args, **kwargs) if name in _WAITING else self._download(args[0], kwargs.get("dtype"))
        if on_host := [each for each in tensors if not each.is_cuda and (each.ndim or "copy" in name)]:
            if name == "copy_" and on_host[0] is args[0]:
                return args[0].copy_(
                    self.__torch_dispatch__(aten._to_copy.default, (), args[1:2], {"device": args[0].device})
                )
            self._upload(name, on_host, args, kwargs)
        for place in written:
            targets = args[place] if place < len(args) else kwargs.get(kernel._schema.arguments[place].name)
            for each in targets if isinstance(targets, list) else [targets]:
                uses |= {self.block_of(each): True} if getattr(each, "is_cuda", False) else {}
        if written:
            result = args[0] if kernel._schema.returns and written[0] == 0 else kwargs.get("out")
        else:
            result = self._results(key, kernel, args, kwargs, name, is_view, uses)
        if not is_view and name not in _FREE:
            self.kernels[name] += 1
            self.ms += _LAUNCH_MS + sum(block.size for block in uses) / _BYTES_A_MS
            self.launch(name, uses)
        if (
            name in ("_to_copy", "clone") and not is_view and result.dtype == args[0].dtype
        ):  # so that weights come back as they went
            source = args[0].detach().clone() if on_host else self.block_of(args[0]).host
            self.block_of(result).host = source if source is not None and source.shape == result.shape else None
        if on_host and not (kwargs.get("non_blocking") and hasattr(on_host[0], "was_pinned")):
            self.wait()
        return result

    def _upload(self, name, on_host, args, kwargs):
        is_index = name.startswith(("index", "_index_put")) and name != "index_select" and args[0].is_cuda
        if not (
            "copy" in name or (is_index and not any(each.is_floating_point() for each in on_host)) or "device" in kwargs
        ):
            self.fail(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu")
        if hasattr(on_host[0], "was_pinned"):
            own = self.stream.cuda_stream
            self._pinned = [each for each in self._pinned if each[1] > self._done.get(each[0], 0)]
            self._pinned.append((own, self.stream.clock[own] + 1))
            self.most_pinned = max(self.most_pinned, len(self._pinned))

    def _download(self, tensor, dtype):
        host = self.block_of(tensor).host
        if host is None or host.shape != tensor.shape:
            host = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0)) / 100
        return host.to(dtype or tensor.dtype, copy=True)

    def _results(self, key, kernel, args, kwargs, name, is_view, uses):
        """Their shapes come from PyTorch's meta kernels, which are slow, so they are remembered."""
        if (found := _RESULTS.get(key)) is None:
            kernel = torch.clone if name == "_sample_dirichlet" else kernel  # it has no meta kernel
            found = _RESULTS[key] = kernel(*_as_meta(args), **{k: _as_meta(value) for k, value in kwargs.items()})

        def make(like):
            if not isinstance(like, torch.Tensor):
                return like
            made = OnCard(like.shape, like.stride(), like.storage_offset(), like.dtype)
            if is_view:
                torch._functionalize_unsafe_set(made, args[0])
            else:
                uses[self.block_of(made, name)] = True
            return made

        return type(found)(map(make, found)) if isinstance(found, list | tuple) else make(found)


def _merge(clock, other):
    clock.update({stream: tick for stream, tick in other.items() if tick > clock.get(stream, 0)})


class Pool:
    """A graph's own memory. It is given back when the graph and every tensor from its capture are gone."""

    def __init__(self, card):
        self.card, self.used, self.size = card, 0, 0

    def reserve(self, size):
        self.card.reserve(more := max(0, self.used + size - self.size))
        self.used, self.size = self.used + size, self.size + more

    def __del__(self):
        self.card.used -= self.size


def _stand_ins(card):
    """For the names of torch.cuda."""
    card._streams += [card.new_stream(number) for number in range(1, 33)]
    pooled = itertools.cycle(card._streams[1:])

    class Event:
        def __init__(self, enable_timing=False):
            self.queries = 0

        def record(self, stream=None):
            self.ms, self.clock = card.ms, dict((stream or card.stream).clock)

        def synchronize(self):
            card.wait(self.clock)

        def query(self):
            self.queries += 1  # as on a card, it has not passed at once
            _merge(card._done, self.clock if self.queries > 1 else {})
            return self.queries > 1

        def elapsed_time(self, later):
            return later.ms - self.ms

    class CUDAGraph:
        def capture_begin(self):
            if not card.stream.cuda_stream:
                card.fail("CUDA graphs must be captured on a non-default stream")
            self.pool, self.uses, self.before = Pool(card), {}, (card.ms, card.kernels)
            card.capturing, card.kernels = self, Counter()

        def record(self, uses):
            for block, writes in uses.items():
                self.uses[block] = writes or self.uses.get(block, False)

        def capture_end(self):
            self.ms, self.kernels = card.ms - self.before[0], card.kernels
            card.capturing, (card.ms, card.kernels) = None, self.before
            self.uses = {block: writes for block, writes in self.uses.items() if block.is_alive}
            self.outside = [block for block in self.uses if block.graph is not self.pool]
            if any(block.graph is self.pool and block.maker in _FILLS for block in self.uses):
                card.fail("state was allocated during a capture, so every replay would reset it", raises=False)

        def replay(self):
            if not all(block.is_alive for block in self.outside):
                card.fail("a graph uses memory that has been freed")
            card.launch("a graph", self.uses)
            card.ms, card.replays = card.ms + self.ms, card.replays + 1
            card.kernels.update(self.kernels)

    @contextmanager
    def use(stream):
        before, card.stream = card.stream, stream
        try:
            yield
        finally:
            card.stream = before

    def nothing(*_, **__):
        return None

    properties = SimpleNamespace(name="Simulated", total_memory=card.size, uuid="simulated", major=8, minor=6)
    generator = SimpleNamespace(graphsafe_get_state=nothing, graphsafe_set_state=nothing)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "get_device_capability": (8, 6),
        "get_arch_list": ["sm_86"],
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "get_rng_state": None,
    }
    return {
        **{name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()},
        **dict.fromkeys(
            ("_lazy_init", "set_device", "empty_cache", "_sleep", "set_rng_state", "manual_seed_all"), nothing
        ),
        "Stream": lambda: next(pooled),
        "Event": Event,
        "CUDAGraph": CUDAGraph,
        "stream": use,
        "current_stream": lambda *_: card.stream,
        "synchronize": card.synchronize,
        "is_current_stream_capturing": lambda: bool(card.capturing),
        "default_generators": [generator],
        "get_sync_debug_mode": lambda: card.sync_mode,
        "set_sync_debug_mode": lambda mode: setattr(card, "sync_mode", mode),
        "mem_get_info": lambda *_: (card.size - _CONTEXT_BYTES - card.used, card.size),
        "memory_allocated": lambda *_: card.used,
        "memory_reserved": lambda *_: card.used,
        "max_memory_allocated": lambda *_: card.peak,
        "reset_peak_memory_stats": lambda *_: setattr(card, "peak", card.used),
    }


def _with_autocast(function):
    """Autocast goes by the device that C++ sees."""

    def call(x, weight, bias=None, *others, **options):
        if torch.is_autocast_enabled("cuda") and _is_on_card(x):
            x, weight, bias = (
                each if each is None else each.to(torch.get_autocast_dtype("cuda")) for each in (x, weight, bias)
            )
        return function(x, weight, bias, *others, **options)

    return call


@contextmanager
def simulated_card(gib):
    """The real card must not be there, since this takes its place."""
    card, real_generator = Card(gib), torch.Generator

    class Generator(real_generator):
        def __new__(cls, _device="cpu"):
            return real_generator()

    torch._C._ensureCUDADeviceGuardSet()
    with ExitStack() as stack:
        for remembered in (streams._clock_origin, randaugment._constants):
            remembered.cache_clear()
            stack.callback(remembered.cache_clear)
        stack.enter_context(patch.multiple(torch.cuda, **_stand_ins(card)))
        stack.enter_context(patch.object(torch, "Generator", Generator))
        seen_by_python = {
            "device": property(lambda tensor: CUDA if _is_on_card(tensor) else _device_of(tensor)),
            "is_cuda": property(_is_on_card),
            "is_meta": property(lambda tensor: _device_of(tensor) == META),
            "pin_memory": lambda tensor: card.pin(tensor),
        }
        stack.enter_context(patch.multiple(torch.Tensor, **seen_by_python))
        stack.enter_context(patch.multiple(F, conv2d=_with_autocast(F.conv2d), linear=_with_autocast(F.linear)))
        stack.enter_context(patch.dict("os.environ", STEPNAS_DEPTHWISE="cudnn"))  # its trial compares values
        stack.enter_context(patch("nas.device.runtime.precision_problem", return_value=None))  # and so does this
        stack.enter_context(patch("nas.search.launch._in_process_devices", lambda _: ["cuda"]))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        torch._C._set_only_lift_cpu_tensors(True)  # or torch.tensor() would go to the card behind the mode's back
        stack.callback(torch._C._set_only_lift_cpu_tensors, False)
        yield stack.enter_context(card)
