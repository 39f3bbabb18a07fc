"""What this CPU offers, and which kernels to use on it.

Without oneDNN, as on Apple silicon, PyTorch computes a depthwise convolution one channel at a time, and hands
convolutions to NNPACK, which can be several times slower than its own code. A trial then chooses the kernels.
"""

import platform
from dataclasses import dataclass

import torch

from nas.common.progress import log
from nas.device.depthwise import KERNELS
from nas.device.trial_network import FP32_TOLERANCE, MOBILE_LAYERS, TrialNetwork
from nas.device.trials import check_against_cpu, in_brief, remembered

_BATCH_SIZE = 16  # the least for which PyTorch uses NNPACK
_SIDE = 48  # small enough that the slowest candidate takes a fraction of a second


@dataclass(frozen=True)
class CpuKernels:
    depthwise: str  # a kernel of nas.device.depthwise
    nnpack: bool


_PLAINEST = "default"
_CANDIDATES = {
    _PLAINEST: CpuKernels("default", nnpack=False),
    "default with NNPACK": CpuKernels("default", nnpack=True),
    "shifted": CpuKernels("shifted", nnpack=False),
    "shifted with NNPACK": CpuKernels("shifted", nnpack=True),
}


def cpu_name() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def has_fast_bf16() -> bool:
    """Only oneDNN's convolutions use the processor's bf16 instructions."""
    return has_onednn() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def cpu_kernels() -> CpuKernels:
    if has_onednn():
        return CpuKernels("onednn", nnpack=True)  # PyTorch prefers oneDNN to NNPACK, so there is nothing to choose
    setup = (cpu_name(), torch.get_num_threads())
    return _CANDIDATES[remembered("cpu-kernels", setup, _fastest_candidate, lambda name: name in _CANDIDATES)]


def _fastest_candidate() -> str:
    log.info("Choosing kernels for this CPU, which takes a few seconds once")
    network, seconds = TrialNetwork.random(MOBILE_LAYERS, _BATCH_SIZE, _SIDE), {}
    with torch.backends.nnpack.flags(enabled=False):
        expected = network.results()
    for name, candidate in _CANDIDATES.items():
        if candidate.nnpack and not torch.backends.nnpack.is_available():
            continue
        kernel = KERNELS[candidate.depthwise]
        try:
            with torch.backends.nnpack.flags(enabled=candidate.nnpack):
                check_against_cpu(network.results(kernel), expected, FP32_TOLERANCE)
                seconds[name] = network.seconds(kernel)
        except (ArithmeticError, RuntimeError) as error:
            log.warning("the depthwise kernel `%s` is not used: %s", name, in_brief(error))
    return min(seconds, key=lambda name: seconds[name], default=_PLAINEST)
