"""Executors as Ray actors. Ray only places them and carries the pictures; trials go through the study."""

import logging
import math
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from unittest.mock import patch

from nas.common.errors import UserError, import_extra, require
from nas.common.progress import counted
from nas.executors.base import Executor, Lost, Message, Task, TaskError, TaskRunner

T = TypeVar("T")
_ON_THIS_MACHINE_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback everywhere
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # at Ray's low priority, any other program would starve the workers and their timings
    # Ray would still ask cloud metadata services where it runs. A proxy with no host stops those requests being sent.
    "http_proxy": "http://",
    "no_proxy": "localhost,127.0.0.1",
}


def _ray() -> Any:
    return import_extra("ray", "ray")


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect to Ray. If the caller is already connected, reuse that connection and leave it open."""
    require(
        not address.startswith("ray://"),
        "--ray takes the head's HOST:PORT, auto or local, not a Ray Client address. Run it on a node of the cluster",
    )
    with patch.dict(os.environ, _ON_THIS_MACHINE_ONLY if address == "local" else {}):
        ray = _ray()
        if must_connect := not ray.is_initialized():
            _connect(ray, address)
    try:
        yield
    finally:
        if must_connect:
            ray.shutdown()


def _connect(ray: Any, address: str) -> None:
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    local = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"--ray {address}: {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's would exit without requeueing running trials


def placement(device: str | None, workers: int | None) -> tuple[list[str], dict[str, float]]:
    """Each worker's device, and the Ray resources per worker. Default: one worker per free GPU, else per machine."""
    name = str(device or "auto").strip().lower()
    require(name in ("auto", "all", "cuda", "cpu"), f"with --ray, --device is auto, cuda or cpu, not {device}")
    machines = [node["Resources"] for node in _ray().nodes() if node["Alive"]]
    if name in ("all", "cuda") or (name == "auto" and any(machine.get("GPU") for machine in machines)):
        gpus = int(_ray().available_resources().get("GPU", 0))
        require(gpus >= (workers or 1), f"the Ray cluster has {counted(gpus, 'free GPU')}, and each worker needs one")
        return ["cuda"] * (workers or gpus), {"num_gpus": 1, "num_cpus": 0}
    cores = [machine["CPU"] for machine in machines if machine.get("CPU")]
    require(bool(cores), "the Ray cluster offers no CPU")
    share = min(cores) / math.ceil((workers or len(cores)) / len(cores))
    return ["cpu"] * (workers or len(cores)), {"num_cpus": math.floor(share) or math.floor(share * 1000) / 1000}


def put_in_object_store(value: T) -> Callable[[], T]:
    """One copy reaches each machine, and its workers share the arrays in it."""
    return partial(_fetch, _ray().put(value))


def _fetch(handle: Any) -> Any:
    return _ray().get(handle)


def actor_on_this_node(kind: type, *arguments: object) -> Any:
    """An actor on this machine, where the run folder is."""
    ray = _ray()
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    options = {"num_cpus": 0, "scheduling_strategy": here, "max_restarts": -1}
    return ray.remote(kind).options(**options).remote(*arguments)


class _Actor:
    def __init__(self, threads: str | None) -> None:
        # Ray limits an actor to its share of the cores, but a step is timed on all of them, as the user will run it.
        os.environ.pop("OMP_NUM_THREADS", None)
        if threads:
            os.environ["OMP_NUM_THREADS"] = threads
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        runner = TaskRunner(self._messages.put)
        while True:
            runner.run(self._tasks.get())

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def next_message(self) -> Message:
        return self._messages.get()


class RayExecutor(Executor):
    def __init__(self, hang_timeout: float, resources: dict[str, float]) -> None:
        super().__init__(hang_timeout)
        kind = _ray().remote(_Actor).options(max_concurrency=2, **resources)
        self._actor = kind.remote(os.environ.get("OMP_NUM_THREADS"))
        self._listener = threading.Thread(target=self._read_messages, daemon=True)
        self._listener.start()

    def _send(self, task: Task) -> None:
        threading.Thread(
            target=self._report_delivery_error, args=(self._actor.submit.remote(task),), daemon=True
        ).start()

    def _report_delivery_error(self, delivery: Any) -> None:
        ray = _ray()
        try:
            ray.get(delivery)
        except ray.exceptions.RayTaskError as error:  # such as a sampler whose module that node lacks
            self._inbox.put(TaskError(f"a Ray worker cannot load its task: {_one_line(error)}"))
        except ray.exceptions.RayError:
            pass  # the listener reports a dead actor

    def _read_messages(self) -> None:
        ray = _ray()
        try:
            while True:
                self._inbox.put(ray.get(self._actor.next_message.remote()))
        except ray.exceptions.RayError as error:
            self._inbox.put(Lost(f"Ray lost it: {_one_line(error)}", interrupted=getattr(error, "preempted", False)))

    def kill(self) -> None:
        with suppress(_ray().exceptions.RayError):
            _ray().kill(self._actor)
        self._listener.join(10)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[-300:]
