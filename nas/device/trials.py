"""What the short trials of kernels, devices and precisions share: the check against the CPU, and the cached verdict."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from filelock import FileLock
from torch import Tensor

import nas
from nas.common.files import default_cache, write_text


def remembered(
    subject: str,
    setup: Sequence[object],
    trial: Callable[[], str],
    is_usable: Callable[[str], bool],
    is_worth_keeping: Callable[[str], bool] = lambda _: True,
) -> str:
    """The verdict of `trial`, which runs once for each `setup` and each release of torch and stepnas."""
    key = repr((*setup, torch.__version__, nas.__version__))
    path = default_cache() / f"{subject}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.txt"
    try:
        with FileLock(path.with_suffix(".lock")):  # so that only one worker per machine runs the trial
            if path.exists() and is_usable(verdict := path.read_text(errors="replace")):
                return verdict
            verdict = trial()
            if is_worth_keeping(verdict):
                write_text(path, verdict)
            return verdict
    except OSError:  # the cache is read-only
        return trial()


def check_against_cpu(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> None:
    """Raises ArithmeticError unless each tensor is right to within `tolerance` of its largest expected value."""
    for own, right in zip(found, expected, strict=True):
        own = own.cpu().float()
        if not own.isfinite().all():
            raise ArithmeticError("its results are NaN or infinite")
        if (own - right).abs().max() > tolerance * right.abs().max():
            raise ArithmeticError("its results differ from the CPU's")


def in_brief(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]
