"""The device, precision and execution mode that steps run with."""

import gc
import platform
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch

import nas
from nas.common.errors import UserError, require
from nas.common.options import DeviceOptions
from nas.common.progress import warn_once
from nas.device import allocator, memory, nvml
from nas.device.cpu import CpuKernels, cpu_kernels, cpu_name, has_fast_bf16, has_onednn
from nas.device.kernel_trial import depthwise_kernel_for
from nas.device.precision_check import precision_problem
from nas.device.selection import card_of, choose_device, cudnn_version, may_become_mps, without_mps
from nas.runs.conditions import Conditions

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    mode: str
    cuda_graph: bool = False  # whether steps are captured as CUDA graphs, in graph or compile mode
    depthwise: str | None = None  # a kernel of nas.device.depthwise; None leaves the choice to PyTorch
    autotune: bool = False  # cuDNN's benchmark mode
    nnpack: bool = True  # whether PyTorch may hand a CPU's convolutions to NNPACK

    @classmethod
    def recorded_in(cls, conditions: Conditions) -> "Runtime":
        """The runtime that a run began with, so that its step times stay comparable."""
        if conditions.device == "mps":
            return choose_runtime(conditions.device, conditions.precision, conditions.mode)
        device, tuning = choose_device(conditions.device), conditions.tuning
        _prepare(device, conditions.mode)
        if device.type == "cpu":
            precision = _choose_precision(device, conditions.precision)
            return _on_cpu(precision, conditions.mode, _recorded_cpu_kernels(tuning))
        # Older records lack these keys, and the defaults match how those runs ran.
        graph = tuning.get("cuda_graph", str(conditions.mode == "graph")) == "True"
        kernel = tuning.get("depthwise", "cudnn")
        return cls(device, conditions.arithmetic, conditions.mode, graph, kernel, tuning.get("benchmark") == "True")

    @property
    def on_gpu(self) -> bool:
        """On a CUDA device."""
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[object]:
        mixed = DTYPES[self.precision] != torch.float32
        # A graph would replay the cached casts of stale weights.
        return torch.autocast(self.device.type, DTYPES[self.precision] if mixed else None, mixed, cache_enabled=False)

    @contextmanager
    def cudnn_settings(self) -> Iterator[None]:
        """Apply this runtime's cuDNN and NNPACK flags. They are process-wide, and must cover the backward pass too."""
        cudnn = torch.backends.cudnn
        # Reading allow_tf32 raises once a program has set fp32_precision. Setting it keeps the two in step.
        before = cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision  # type: ignore[attr-defined]
        cudnn.benchmark, cudnn.allow_tf32 = self.autotune, self.precision != "fp32"
        try:
            with nullcontext() if self.nnpack else torch.backends.nnpack.flags(enabled=False):
                yield
        finally:
            cudnn.allow_tf32 = before[1] == "tf32"
            cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before  # type: ignore[attr-defined]

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        elif self.device.type == "mps":
            torch.mps.synchronize()

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch for the block, and give the caller's random state back afterwards."""
        on_cpu = self.device.type == "cpu"
        with torch.random.fork_rng([] if on_cpu else [self.device], device_type="cuda" if on_cpu else self.device.type):
            torch.manual_seed(seed)
            yield

    def release_memory(self, only_if_scarce: bool = False) -> None:
        """On a GPU this waits for every stream, so work that overlaps with training passes `only_if_scarce`."""
        if not self.on_gpu:
            allocator.return_freed_memory()
        elif not only_if_scarce or torch.cuda.mem_get_info(self.device)[0] < torch.cuda.memory_reserved(self.device):
            gc.collect()
            torch.cuda.empty_cache()

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0] if self.on_gpu else memory.available_bytes()

    def card(self) -> nvml.Card | None:
        return card_of(self.device)

    def conditions(self) -> Conditions:
        versions = {"stepnas": nas.__version__, "torch": str(torch.__version__), "python": platform.python_version()}
        if self.on_gpu:
            properties, card = torch.cuda.get_device_properties(self.device), self.card()
            # A MIG slice shares its board's NVML name but not its speed.
            name = properties.name if "MIG" in properties.name else (card and card.name()) or properties.name
            capacity = properties.total_memory
            versions |= {"cuda": str(torch.version.cuda), "cudnn": cudnn_version()}
            tuning = {
                "benchmark": str(self.autotune),
                "depthwise_kernel": str(getattr(torch.backends.cudnn, "depthwise_kernel", None)),
                "depthwise": self.depthwise or "cudnn",
                "cuda_graph": str(self.cuda_graph),
                "tf32": str(self.precision == "tf32"),
            }
        else:
            name, capacity = cpu_name(), memory.total_bytes()
            tuning = {"keep_freed_memory": str(allocator.keep_freed_memory())}
            if self.device.type == "mps":
                name += " GPU"
            else:
                tuning |= {"depthwise": self.depthwise or "default", "nnpack": str(self.nnpack)}
        return Conditions(
            device=str(self.device),
            device_name=name,
            memory_bytes=capacity,
            precision=self.precision,
            layout="channels_last",
            mode=self.mode,
            threads=torch.get_num_threads() if self.device.type == "cpu" else None,
            driver=nvml.driver_version() if self.on_gpu else None,
            versions=versions,
            tuning=tuning,
        )


def choose_runtime(
    device: str | None = None, precision: str | None = None, mode: str | None = None, *, for_training: bool = True
) -> Runtime:
    """None, or "auto", picks the fastest that is available."""
    given = DeviceOptions(precision=precision, mode=mode)
    if given.mode in ("graph", "compile"):
        device = without_mps(device, "runs only with --mode eager")
    chosen = choose_device(device)
    on_gpu = chosen.type == "cuda"
    fastest_mode = "graph" if on_gpu else "eager"
    mode = given.mode if given.mode and given.mode != "auto" else fastest_mode
    require(on_gpu or mode != "graph", "--mode graph needs a CUDA GPU. On a CPU use eager or compile")
    _prepare(chosen, mode)
    precision = _choose_precision(chosen, given.precision)
    if chosen.type == "cpu":
        return _on_cpu(precision, mode, cpu_kernels())
    depthwise = None
    if on_gpu and for_training and mode != "compile":
        depthwise = depthwise_kernel_for(chosen, DTYPES[precision])
    return Runtime(chosen, precision, mode, on_gpu and mode != "eager", depthwise)


def exact_runtime(device: str | None) -> Runtime:
    """fp32, so that evaluation, prediction and exports agree on every picture."""
    if may_become_mps(device):  # the model's outputs may need float64, which MPS lacks
        device = "cpu"
    return choose_runtime(device, "fp32", "eager", for_training=False)


def _on_cpu(precision: str, mode: str, kernels: CpuKernels) -> Runtime:
    is_left_to_torch = mode == "compile" or kernels.depthwise == "default"
    depthwise = None if is_left_to_torch else kernels.depthwise
    return Runtime(torch.device("cpu"), precision, mode, depthwise=depthwise, nnpack=kernels.nnpack)


def _recorded_cpu_kernels(tuning: Mapping[str, str]) -> CpuKernels:
    # Older records lack these keys, and the defaults match how those runs ran.
    depthwise = tuning.get("depthwise", "onednn" if has_onednn() else "default")
    if depthwise == "onednn" and not has_onednn():
        warn_once("this run began with oneDNN, which is missing now, so its step times will be less comparable")
        return cpu_kernels()
    return CpuKernels(depthwise, nnpack=tuning.get("nnpack") != "False")


def _prepare(device: torch.device, mode: str) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        allocator.keep_freed_memory()
    if mode == "compile":
        allow_recompiling()


def allow_recompiling() -> None:
    """Lift Dynamo's recompile limits. All networks share one forward(), so it would soon fall back to eager."""
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6


def _choose_precision(device: torch.device, precision: str | None) -> str:
    if precision is None or precision == "auto":
        return _fastest_sound_precision(device)
    on_gpu, native_bf16 = device.type == "cuda", _has_native_bf16(device)
    require(on_gpu or precision in ("fp32", "bf16"), f"--precision {precision} needs a CUDA GPU. Use fp32 or bf16")
    # TF32 and bf16 arrived together, with Ampere.
    require(precision != "tf32" or native_bf16, "--precision tf32 needs an Ampere or later GPU. Use fp32 or fp16")
    if problem := _problem_with(device, precision):
        raise UserError(f"--precision {precision} fails a check on this GPU: {problem}. Use --precision fp32")
    if precision == "bf16" and not native_bf16:
        warn_once("this device only emulates bf16, which is slow")
    return precision


def _fastest_sound_precision(device: torch.device) -> str:
    if _has_native_bf16(device):
        fastest = "bf16"
    elif device.type == "cuda":
        fastest = "fp16"
    else:
        return "fp32"
    if problem := _problem_with(device, fastest):
        warn_once(f"{fastest} fails a check on this GPU: {problem}. So fp32 is used")
        return "fp32"
    return fastest


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and has_fast_bf16()


def _problem_with(device: torch.device, precision: str) -> str | None:
    if device.type != "cpu" and precision in ("bf16", "fp16"):
        with unless_out_of_memory():  # a full card says nothing about its arithmetic
            return precision_problem(device, DTYPES[precision])
    return None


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
    """Suppress an out-of-memory error or, given `advice`, raise it as a UserError."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        if advice:
            raise UserError(f"{advice} ({str(error).partition(chr(10))[0][:160]})") from None
