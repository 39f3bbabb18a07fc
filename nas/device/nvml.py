"""Readings from NVIDIA's driver. The only user of NVML. A reading that cannot be had is None, never zero."""

import functools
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
        others = len(_ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle) or ()) - 1
        return found + [f"{others} other {'process is' if others == 1 else 'processes are'} using the GPU"] * (
            others > 0
        )
