"""The hosts of one search: one for each GPU, or several on a CPU."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch

from nas.device.runtime import choose_runtime
from nas.device.selection import choose_device, usable_gpus
from nas.errors import UserError, require
from nas.hosts.host import Done, Host, Lost, Refused
from nas.hosts.local import LocalHost
from nas.runs.conditions import Conditions

T = TypeVar("T")
MAX_WORKERS = 1024
_ATTEMPTS = 3


@dataclass(frozen=True)
class Seat:
    """What a host has to work on."""

    conditions: Conditions
    machine: str
    unit: str  # "cpu", or a GPU's UUID


def survey(device: str, precision: str | None, mode: str | None) -> Seat:
    runtime = choose_runtime(device, precision, mode)
    unit = str(torch.cuda.get_device_properties(runtime.device).uuid) if runtime.on_gpu else "cpu"
    return Seat(runtime.conditions(), platform.node(), unit)


def local_devices(device: str | None, workers: int | None) -> list[str]:
    """One for each worker."""
    names = [name.strip().lower() for name in str(device or "auto").split(",")]
    first = choose_device("cuda" if names == ["all"] else names[0])
    if first.type == "cpu" and len(names) == 1:
        return ["cpu"] * (workers or 1)
    if first.type == "mps":
        require(len(names) == 1 and workers in (None, 1), "--device mps has one worker. Drop --workers")
        return ["mps"]
    if names == ["all"] or (workers and names[0] in ("auto", "cuda") and len(names) == 1):
        names = [f"cuda:{index}" for index in usable_gpus()][:workers]
    devices = [str(choose_device(name)) for name in names]
    require(
        all(name.startswith("cuda") for name in devices),
        f"--device {device}: a list names GPUs only. For several CPU workers use --workers",
    )
    require(len(set(devices)) == len(devices), f"--device {device} names a GPU twice, and each has one worker")
    require(
        workers in (None, len(devices)),
        f"--workers {workers} does not fit {len(devices)} GPU(s), which have one each. Drop it, or add --device cpu",
    )
    return devices


class Crew:
    """Without `start_host` there is one worker, which is this process."""

    def __init__(self, devices: Sequence[str], start_host: Callable[[], Host] | None = None) -> None:
        self.devices = list(devices)
        self._start_host = start_host
        self.hosts = [start_host() for _ in devices] if start_host else []

    @classmethod
    def spawned(cls, devices: Sequence[str], hang_timeout: float) -> "Crew":
        return cls(devices, partial(LocalHost, hang_timeout))

    def restart(self, place: int) -> None:
        assert self._start_host is not None
        self.hosts[place].kill()
        self.hosts[place] = self._start_host()

    def seats(self, precision: str | None, mode: str | None) -> list[Seat]:
        return self._call([partial(survey, device, precision, mode) for device in self.devices])

    def call(self, task: Callable[[], T], place: int = 0) -> T:
        """On one worker's device."""
        if not self.hosts:
            return task()
        self.hosts[place].submit(task)
        return self._result(place, task)

    def _call(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        if not self.hosts:
            return [task() for task in tasks]
        for host, task in zip(self.hosts, tasks, strict=False):
            host.submit(task)
        return [self._result(place, task) for place, task in enumerate(tasks)]

    def _result(self, place: int, task: Callable[[], Any]) -> Any:
        deaths = 0
        while True:
            match self.hosts[place].outcome():
                case Done(value):
                    return value
                case Refused(reason):
                    raise UserError(reason)
                case Lost(reason):
                    deaths += 1
                    require(deaths < _ATTEMPTS, f"a worker on {self.devices[place]} cannot start: {reason}")
                    self.restart(place)
                    self.hosts[place].submit(task)
            time.sleep(0.02)

    def dismiss(self) -> None:
        for host in self.hosts:
            host.kill()
