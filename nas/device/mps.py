"""Whether an Apple GPU should stand in for the CPU, by trying both."""

import platform

import torch

from nas.common.progress import log
from nas.device.cpu import cpu_kernels, cpu_name
from nas.device.depthwise import KERNELS
from nas.device.trial_network import FP32_TOLERANCE, MOBILE_LAYERS, TrialNetwork
from nas.device.trials import check_against_cpu, in_brief, remembered

MPS = torch.device("mps")
# A small fine-tune's batch. On a much smaller one the GPU's time would be all launches, and it would always lose.
_BATCH_SIZE, _SIDE = 32, 96


def mps_beats_cpu() -> bool:
    """Whether it gives the CPU's results in less time."""
    setup = (cpu_name(), torch.get_num_threads(), platform.mac_ver()[0])  # MPS's kernels come with macOS
    return remembered("device", setup, _better_device, lambda name: name in ("mps", "cpu")) == "mps"


def _better_device() -> str:
    kernels, on_cpu = cpu_kernels(), TrialNetwork.random(MOBILE_LAYERS, _BATCH_SIZE, _SIDE)
    log.info("Comparing this Mac's GPU with its CPU, which takes a few seconds once")
    with torch.backends.nnpack.flags(enabled=kernels.nnpack):
        kernel = KERNELS[kernels.depthwise]
        expected, cpu_seconds = on_cpu.results(kernel), on_cpu.seconds(kernel)
    try:
        on_mps = on_cpu.to(MPS)
        check_against_cpu(on_mps.results(), expected, FP32_TOLERANCE)
        mps_seconds = on_mps.seconds()
    except Exception as error:  # what MPS lacks is raised as a RuntimeError, a TypeError or a NotImplementedError
        log.warning("Apple's MPS is not used: %s", in_brief(error))
        return "cpu"
    return "mps" if mps_seconds < cpu_seconds else "cpu"
