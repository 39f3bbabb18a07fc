"""The executors of one search: one for each GPU, or several on a CPU."""

import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch

from nas.blocks import registry
from nas.blocks.kind import BlockKind
from nas.common.errors import UserError, require
from nas.common.progress import counted
from nas.device.runtime import choose_runtime
from nas.device.selection import choose_device, may_become_mps, usable_gpus, without_mps
from nas.executors import ray
from nas.executors.base import Done, Executor, Lost, Task, TaskError
from nas.executors.process import ProcessExecutor
from nas.runs.conditions import Conditions

T = TypeVar("T")
_ATTEMPTS = 3


@dataclass(frozen=True)
class WorkerDevice:
    conditions: Conditions
    machine: str
    uuid: str  # of a GPU, or "cpu"


def describe_device(device: str, precision: str | None, mode: str | None) -> WorkerDevice:
    runtime = choose_runtime(device, precision, mode)
    uuid = str(torch.cuda.get_device_properties(runtime.device).uuid) if runtime.on_gpu else "cpu"
    return WorkerDevice(runtime.conditions(), platform.node(), uuid)


def local_devices(device: str | None, workers: int | None) -> list[str]:
    """The name of a device for each worker on this machine."""
    names = [name.strip().lower() for name in str(device or "auto").split(",")]
    is_list = len(names) > 1
    if not is_list:
        if workers and workers > 1:
            names = [str(without_mps(names[0], "has one worker"))]
        if may_become_mps(names[0]):
            return ["auto"]  # left open, since the mode or the data may yet rule MPS out
    first = choose_device("cuda" if names == ["all"] else names[0])
    if first.type == "cpu" and not is_list:
        return ["cpu"] * (workers or 1)
    if first.type == "mps":
        require(not is_list, f"--device {device}: a list names CUDA GPUs only")
        return ["mps"]
    return _gpus_named(names, device, workers)


def _gpus_named(names: list[str], device: str | None, workers: int | None) -> list[str]:
    """`names` are the parts of `device`, which the messages quote."""
    is_any_gpu = names in (["auto"], ["cuda"])
    if names == ["all"] or (workers and is_any_gpu):
        names = [f"cuda:{index}" for index in usable_gpus()][:workers]
    devices = [str(choose_device(name)) for name in names]
    require(
        all(name.startswith("cuda") for name in devices),
        f"--device {device}: a list names GPUs only. For several CPU workers use --workers",
    )
    require(len(set(devices)) == len(devices), f"--device {device} names a GPU twice, and each has one worker")
    require(
        workers in (None, len(devices)),
        f"--workers {workers} does not fit {counted(len(devices), 'GPU')}, with one each. Drop it, or add --device cpu",
    )
    return devices


class WorkerPool:
    """Without `start_executor` there is one worker, which is this process."""

    def __init__(self, devices: Sequence[str], start_executor: Callable[[], Executor] | None = None) -> None:
        self.devices = list(devices)
        self._start_executor = start_executor
        self.executors = [start_executor() for _ in devices] if start_executor else []

    @classmethod
    def spawned(cls, devices: Sequence[str], hang_timeout: float) -> "WorkerPool":
        return cls(devices, partial(ProcessExecutor, hang_timeout))

    def submit(self, index: int, task: Task) -> None:
        """Send the user's block kinds with every task, since a restarted executor has not registered them."""
        self.executors[index].submit(partial(_run_with_blocks, registry.user_kinds(), task))

    def restart(self, index: int) -> None:
        assert self._start_executor is not None
        self.executors[index].kill()
        self.executors[index] = self._start_executor()

    def avoid_mps(self, limit: str) -> None:
        """Workers that might have taken MPS take the CPU. Their devices must be described again."""
        self.devices = [str(without_mps(name, limit)) for name in self.devices]

    def describe_devices(self, precision: str | None, mode: str | None) -> list[WorkerDevice]:
        tasks = {index: partial(describe_device, name, precision, mode) for index, name in enumerate(self.devices)}
        return self.call_each(tasks)

    def call(self, task: Callable[[], T], index: int = 0) -> T:
        return self.call_each({index: task})[0]

    def call_each(self, tasks: Mapping[int, Callable[[], T]]) -> list[T]:
        """Run each task on the worker with its index, all at once, and wait for the results."""
        if not self.executors:
            return [task() for task in tasks.values()]
        for index, task in tasks.items():
            self.submit(index, task)
        return [self._result(index, task) for index, task in tasks.items()]

    def _result(self, index: int, task: Task) -> Any:
        losses = 0
        while True:
            match self.executors[index].poll():
                case Done(value):
                    return value
                case TaskError(reason):
                    raise UserError(reason)
                case Lost(reason):
                    losses += 1
                    require(losses < _ATTEMPTS, f"a worker on {self.devices[index]} cannot start: {reason}")
                    self.restart(index)
                    self.submit(index, task)
            time.sleep(0.02)

    def shutdown(self) -> None:
        for executor in self.executors:
            executor.kill()


def _run_with_blocks(kinds: list[BlockKind], task: Callable[[], T]) -> T:
    for kind in kinds:
        registry.register(kind)
    return task()


def _kind_of(device: str) -> str:
    return "mps" if may_become_mps(device) else device.partition(":")[0]


@contextmanager
def open_pool(
    device: str | None, workers: int | None, ray_address: str | None, hang_timeout: float, in_process: Sequence[str]
) -> Iterator[WorkerPool]:
    """`in_process` names the kinds of device on which a single worker may run in this process."""
    with ExitStack() as stack:
        if ray_address is not None:
            stack.enter_context(ray.connected(ray_address))
            devices, resources = ray.placement(device, workers)
            pool = WorkerPool(devices, partial(ray.RayExecutor, hang_timeout, resources))
        elif len(devices := local_devices(device, workers)) == 1 and _kind_of(devices[0]) in in_process:
            pool = WorkerPool(devices)
        else:
            pool = WorkerPool.spawned(devices, hang_timeout)
        stack.callback(pool.shutdown)
        yield pool
