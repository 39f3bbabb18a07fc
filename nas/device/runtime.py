"""Where and how steps run."""

import gc
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import psutil
import torch

import nas
from nas.device import allocator, nvml
from nas.errors import UserError, allowed, require
from nas.progress import log, warn_once
from nas.runs.conditions import Conditions

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MODES = ("eager", "graph", "compile")


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    mode: str

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.precision != "fp32"
        # A graph would replay the cached casts of stale weights.
        return torch.autocast(self.device.type, DTYPES[self.precision] if mixed else None, mixed, cache_enabled=False)

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch for the block, and give the caller's random state back afterwards."""
        with torch.random.fork_rng([self.device] if self.on_gpu else []):
            torch.manual_seed(seed)
            yield

    def release_memory(self) -> None:
        if self.on_gpu:
            gc.collect()
            torch.cuda.empty_cache()
        else:
            allocator.return_freed_memory()

    def card(self) -> nvml.Card | None:
        return nvml.Card.with_uuid(str(torch.cuda.get_device_properties(self.device).uuid)) if self.on_gpu else None

    def conditions(self) -> Conditions:
        versions = {"stepnas": nas.__version__, "torch": str(torch.__version__), "python": platform.python_version()}
        if self.on_gpu:
            properties, card = torch.cuda.get_device_properties(self.device), self.card()
            # A MIG slice shares its board's NVML name but not its speed.
            name = properties.name if "MIG" in properties.name else (card and card.name()) or properties.name
            memory = properties.total_memory
            versions |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
            tuning = {key: str(getattr(torch.backends.cudnn, key, None)) for key in ("benchmark", "depthwise_kernel")}
        else:
            name, memory = _cpu_name(), psutil.virtual_memory().total
            tuning = {"keep_freed_memory": str(allocator.keep_freed_memory())}
        return Conditions(
            device=str(self.device),
            device_name=name,
            memory_bytes=memory,
            precision=self.precision,
            layout="channels_last",
            mode=self.mode,
            threads=None if self.on_gpu else torch.get_num_threads(),
            driver=nvml.driver_version() if self.on_gpu else None,
            versions=versions,
            tuning=tuning,
        )


def choose_runtime(device: str | None = None, precision: str | None = None, mode: str | None = None) -> Runtime:
    """None, or "auto", picks the fastest that is available."""
    chosen = choose_device(device)
    on_gpu = chosen.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
    else:
        allocator.keep_freed_memory()
    native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False) if on_gpu else _cpu_has_bf16()
    if precision in (None, "auto"):
        precision = "bf16" if native_bf16 else "fp16" if on_gpu else "fp32"
    require(precision in DTYPES, f"--precision {precision} is unknown. {allowed(precision, DTYPES)}")
    require(on_gpu or precision != "fp16", "--precision fp16 needs a GPU. On a CPU use fp32 or bf16")
    if precision == "bf16" and not native_bf16:
        warn_once("this device only emulates bf16, which is slow")
    if mode in (None, "auto"):
        mode = "graph" if on_gpu else "eager"
    require(mode in MODES, f"--mode {mode} is unknown. {allowed(mode, MODES)}")
    require(on_gpu or mode != "graph", "--mode graph needs a GPU. On a CPU use eager or compile")
    if mode == "compile":
        # Every network and size shares one forward method, and past these limits torch would quietly run it eagerly.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
    return Runtime(chosen, str(precision), str(mode))


def choose_device(name: str | None) -> torch.device:
    name = str(name or "auto").strip().lower()
    require(
        bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", name)),
        f"--device {name} is unknown. Allowed: auto, cpu, cuda, cuda:N",
    )
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        index, present = int(name.partition(":")[2] or 0), torch.cuda.device_count()
        require(index < present, f"--device {name}: torch sees {present} GPU(s), numbered from 0")
        return torch.device("cuda", index)
    cause = "check the driver and CUDA_VISIBLE_DEVICES" if torch.version.cuda else "this torch was built without CUDA"
    if name != "auto":
        raise UserError(f"--device {name}: torch can use no GPU ({cause}). Use --device cpu to run on the CPU")
    if nvml.gpu_count():
        log.warning("this machine has an NVIDIA GPU that torch cannot use (%s), so the CPU is used", cause)
    return torch.device("cpu")


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    if threads in (None, before):
        yield
        return
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def unless_out_of_memory(advice: str | None = None) -> Iterator[None]:
    """Running out of memory ends the block quietly or, given `advice`, as a user's error."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        if advice:
            raise UserError(f"{advice} ({str(error).partition(chr(10))[0][:160]})") from None


def _cpu_has_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _cpu_name() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
