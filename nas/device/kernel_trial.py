"""Choosing the depthwise kernel for a GPU, by trying each on it.

cuDNN 9.10 and later can take most of a second to compile a kernel for each new shape, and a search meets new shapes in
every trial. The choice is cached, so that `search`, `bench` and `train` all run the same kernel.
"""

import os
import random
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from nas.common.heartbeat import heartbeat
from nas.common.options import parsed
from nas.common.progress import log
from nas.common.units import one_of
from nas.device import depthwise
from nas.device.depthwise import GPU_KERNELS, Kernel
from nas.device.selection import card_of, cudnn_version
from nas.device.trials import check_against_cpu, in_brief, remembered

STALL_SECONDS = 0.05
_CASES = ((3, 1), (5, 2), (5, 1))  # kernel size and stride
_TOLERANCE = 0.03  # of the largest value; bf16 has 8 bits
_TIMED_SHAPE = (128, 96, 48)  # large enough that the GPU's time counts, and not the launch


@dataclass(frozen=True)
class KernelTimes:
    first_call_seconds: float  # on a shape that it has not seen
    steady_seconds: float


def depthwise_kernel_for(device: torch.device, dtype: torch.dtype) -> str:
    if forced := os.environ.get("STEPNAS_DEPTHWISE"):
        return parsed("STEPNAS_DEPTHWISE:", one_of(GPU_KERNELS), forced)

    def trial() -> str:
        log.info("Choosing a depthwise kernel for this GPU, which takes a few seconds once")
        return best_kernel(time_kernels(GPU_KERNELS, device, dtype))

    def still_works(name: str) -> bool:
        """A cached kernel is checked again, since Triton needs a C compiler that this machine may lack."""
        return name in GPU_KERNELS and _works(name, GPU_KERNELS[name], device, dtype)

    def card_was_idle(_name: str) -> bool:
        card = card_of(device)
        return not (card and card.disturbances())

    setup = (torch.cuda.get_device_name(device), dtype, cudnn_version())
    return remembered("depthwise", setup, trial, is_usable=still_works, is_worth_keeping=card_was_idle)


def best_kernel(times: Mapping[str, KernelTimes]) -> str:
    """The fastest kernel among those that do not stall to compile on a new shape."""
    return min(
        times,
        key=lambda name: (max(times[name].first_call_seconds, STALL_SECONDS), times[name].steady_seconds),
        default="cudnn",
    )


def time_kernels(kernels: Mapping[str, Kernel], device: torch.device, dtype: torch.dtype) -> dict[str, KernelTimes]:
    """Kernels that fail, or that disagree with the CPU's result, are left out with a warning."""
    return {name: _time(run, device, dtype) for name, run in kernels.items() if _works(name, run, device, dtype)}


def _works(name: str, kernel: Kernel, device: torch.device, dtype: torch.dtype) -> bool:
    try:
        for size, stride in _CASES:
            heartbeat()
            x, weight = _example(2, 24, 9, size, torch.device("cpu"), dtype)
            expected = _forward_and_backward(depthwise.default, x.float(), weight.float(), stride)
            found = _forward_and_backward(kernel, x.to(device), weight.to(device), stride)
            check_against_cpu(found, expected, _TOLERANCE)
    except Exception as error:  # Triton's compiler and loader raise many unrelated kinds
        log.warning("the %s depthwise kernel is not used: %s", name, in_brief(error))
        return False
    return True


def _time(kernel: Kernel, device: torch.device, dtype: torch.dtype) -> KernelTimes:
    def seconds(inputs: tuple[Tensor, Tensor], stride: int) -> float:
        heartbeat()
        started = time.perf_counter()
        _forward_and_backward(kernel, *inputs, stride)[-1].sum().item()  # reading a value waits for the device
        return time.perf_counter() - started

    first_calls, steady, unseeded = [], 0.0, random.SystemRandom()
    for size, stride in _CASES:
        # A random shape, since the driver may have kept on disk what an earlier trial compiled.
        unseen = _example(unseeded.randrange(16, 48), 8 * unseeded.randrange(4, 32), 16, size, device, dtype)
        first_calls.append(seconds(unseen, stride) - seconds(unseen, stride))
        large = _example(*_TIMED_SHAPE, size, device, dtype)
        steady += min(seconds(large, stride) for _ in range(6))
    return KernelTimes(statistics.fmean(first_calls), steady)


def _example(
    images: int, channels: int, side: int, size: int, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    generator = torch.Generator(device).manual_seed(0)
    x, weight = (
        torch.randn(shape, generator=generator, device=device).to(dtype)
        for shape in ((images, side, side, channels), (channels, 1, size, size))
    )
    return x.permute(0, 3, 1, 2), weight / size


@torch.enable_grad()
def _forward_and_backward(kernel: Kernel, x: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, ...]:
    inputs = (x.detach().requires_grad_(), weight.detach().requires_grad_())
    output = kernel(*inputs, stride)
    return output.detach(), *torch.autograd.grad(output, inputs, output.detach())
