"""From the user's --device to a device that this build of torch can run on."""

import re

import torch

from nas.common.errors import require
from nas.common.progress import counted, log, warn_once
from nas.device import nvml
from nas.device.mps import MPS, mps_beats_cpu

NO_FLOAT64 = "has no float64, which these targets need"  # a limit for without_mps()


def choose_device(name: str | None) -> torch.device:
    """None, or "auto", is the first usable CUDA device, or an Apple GPU that beats the CPU, or else the CPU."""
    name = _tidied(name)
    require(
        bool(re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name)),
        f"--device {name} is unknown. Allowed: auto, cpu, cuda, cuda:N, mps",
    )
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps" or (may_become_mps(name) and mps_beats_cpu()):
        require(torch.backends.mps.is_available(), "--device mps needs a Mac with Apple silicon. Use --device cpu")
        warn_once("stepnas has never been run on Apple's MPS. If something fails, use --device cpu")
        return MPS
    if torch.cuda.is_available():
        return _choose_gpu(name)
    cause = "check the driver and CUDA_VISIBLE_DEVICES" if torch.version.cuda else "this torch was built without CUDA"
    require(name == "auto", f"--device {name}: torch can use no GPU ({cause}). Use --device cpu to run on the CPU")
    if nvml.gpu_count():
        log.warning("this machine has an NVIDIA GPU that torch cannot use (%s), so the CPU is used", cause)
    return torch.device("cpu")


def may_become_mps(name: str | None) -> bool:
    """Whether this is "auto" on a Mac, where a trial decides between MPS and the CPU."""
    return _tidied(name) == "auto" and torch.backends.mps.is_available()


def without_mps(name: str | None, limit: str) -> str | None:
    """The --device for work that MPS cannot do. `limit` says why not, as in "has no float64"."""
    require(_tidied(name) != "mps", f"--device mps {limit}. Use --device cpu")
    return "cpu" if may_become_mps(name) else name


def _tidied(name: str | None) -> str:
    return str(name or "auto").strip().lower()


def card_of(device: torch.device) -> nvml.Card | None:
    return nvml.Card.with_uuid(str(torch.cuda.get_device_properties(device).uuid)) if device.type == "cuda" else None


def cudnn_version() -> str:
    try:
        return str(torch.backends.cudnn.version())
    except RuntimeError:  # some card of this machine is too old for it, though maybe not the one in use
        return "unknown"


def usable_gpus() -> list[int]:
    return [index for index in range(torch.cuda.device_count()) if has_kernels_for(index)]


def _choose_gpu(name: str) -> torch.device:
    number, present, usable = name.partition(":")[2], torch.cuda.device_count(), usable_gpus()
    index = int(number) if number else next(iter(usable), 0)
    require(index < present, f"--device {name}: torch sees {counted(present, 'GPU')}, numbered from 0")
    if index in usable:
        return torch.device("cuda", index)
    major, minor = torch.cuda.get_device_capability(index)
    build = "CUDA 12.6, the last to support it" if (major, minor) < (7, 5) else "a newer CUDA"
    problem = (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} (compute capability "
        f"{major}.{minor}). Install a torch built for {build}: see https://pytorch.org/get-started/locally"
    )
    require(name == "auto", f"--device {name}: {problem}")
    warn_once(f"{problem}. Until then the CPU is used")
    return torch.device("cpu")


def has_kernels_for(index: int) -> bool:
    """Machine code (sm_80) runs on later cards of its major version, and PTX (compute_80) on every later card."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # ROCm names its targets differently
        return True
    own = torch.cuda.get_device_capability(index)
    return any(
        (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0]) for kind, major, minor in built
    )
