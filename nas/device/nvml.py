"""Readings from NVIDIA's driver. The only user of NVML. A reading that cannot be had is None, never zero."""

import functools
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

_SLOWDOWNS = {
    0x08: "hardware slowdown",
    0x20: "software thermal limit",
    0x40: "hardware thermal limit",
    0x80: "power brake",
}
_POWER_CAP = 0x04


@functools.cache
def _started() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments) if _started() else None
    except pynvml.NVMLError:
        return None


def gpu_count() -> int:
    return _ask(pynvml.nvmlDeviceGetCount) or 0


def driver_version() -> str | None:
    return _ask(pynvml.nvmlSystemGetDriverVersion)


@dataclass(frozen=True)
class Card:
    handle: Any

    @classmethod
    def with_uuid(cls, uuid: str) -> "Card | None":
        """By UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES. A MIG slice gives its whole board."""
        handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, f"GPU-{uuid}")
        if handle is None and (part := _ask(pynvml.nvmlDeviceGetHandleByUUID, f"MIG-{uuid}")) is not None:
            handle = _ask(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, part)
        return None if handle is None else cls(handle)

    def name(self) -> str | None:
        return _ask(pynvml.nvmlDeviceGetName, self.handle)

    def joules(self) -> float | None:
        """Since the driver loaded. Refreshed about every 100 ms."""
        millijoules = _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self.handle)
        return None if millijoules is None else millijoules / 1000

    def _clock_events(self) -> int | None:
        events = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self.handle)
        return _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self.handle) if events is None else events

    def power_capped(self) -> bool | None:
        events = self._clock_events()
        return None if events is None else bool(events & _POWER_CAP)

    def disturbances(self) -> list[str]:
        """Reasons to doubt a timing taken now."""
        events = self._clock_events() or 0
        found = [f"the GPU is throttled: {reason}" for bit, reason in _SLOWDOWNS.items() if events & bit]
        # Counted, not matched with our PID, which a container may hide.
        others = len(self._compute_processes()) - 1
        if others == 1:
            found.append("1 other process is using the GPU")
        elif others > 1:
            found.append(f"{others} other processes are using the GPU")
        return found

    def _compute_processes(self) -> list[Any]:
        """Under Windows' WDDM every desktop program is listed as one. Those are also listed as graphics processes."""
        computing = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle) or []
        if not self._is_under_wddm():
            return computing
        drawing = _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, self.handle)
        if drawing is None:  # the two kinds cannot be told apart
            return []
        desktop = {process.pid for process in drawing}
        return [process for process in computing if process.pid not in desktop]

    def _is_under_wddm(self) -> bool:
        model = _ask(pynvml.nvmlDeviceGetCurrentDriverModel, self.handle)
        if model is None:  # Linux has no driver models, and an older Windows driver lacks the call
            return platform.system() == "Windows"
        return model == pynvml.NVML_DRIVER_WDDM
