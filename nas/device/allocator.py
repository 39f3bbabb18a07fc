"""Keeping freed memory in the process. glibc otherwise returns each large tensor and faults it in again next step."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> bool:
    """Process-wide. Does nothing off glibc, or with STEPNAS_TUNE_MALLOC=0."""
    if not _IS_GLIBC or os.environ.get("STEPNAS_TUNE_MALLOC") == "0":
        return False
    libc = ctypes.CDLL(None)
    return bool(libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1) and libc.mallopt(_M_MMAP_THRESHOLD, 2**30))


def return_freed_memory() -> None:
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
