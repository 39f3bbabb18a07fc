"""Hosts as Ray actors. Ray places them and carries the data; it never sees a trial."""

import logging
import math
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from unittest.mock import patch

from nas.errors import UserError, import_extra, require
from nas.hosts.host import Host, Lost, Message, Refused, Relay, Task
from nas.passwords import hide_passwords

T = TypeVar("T")
_ON_THIS_MACHINE_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback everywhere
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even then Ray asks cloud metadata services where it is. Under a proxy without a host, that fails unsent.
    "http_proxy": "http://",
    "no_proxy": "localhost,127.0.0.1",
}


def _ray() -> Any:
    return import_extra("ray", "ray")


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the caller made is used, and left open."""
    require(
        not address.startswith("ray://"),
        "--ray takes the head's HOST:PORT, auto or local, not a Ray Client address. Run it on a node of the cluster",
    )
    with patch.dict(os.environ, _ON_THIS_MACHINE_ONLY if address == "local" else {}):
        ray = _ray()
        if is_ours := not ray.is_initialized():
            _connect(ray, address)
    try:
        yield
    finally:
        if is_ours:
            ray.shutdown()


def _connect(ray: Any, address: str) -> None:
    ours = signal.getsignal(signal.SIGTERM)
    local = {"include_dashboard": False} if address == "local" else {}
    # Ray publishes the command line in the cluster's job table, and has no setting for it.
    entrypoint = " ".join(map(hide_passwords, sys.argv))
    try:
        with patch("ray._private.utils.get_entrypoint_name", lambda: entrypoint, create=True):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"--ray {address}: {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, ours)  # Ray's own would exit without handing the trials back


def placement(device: str | None, workers: int | None) -> tuple[list[str], dict[str, float]]:
    """A device for each worker, and what each asks of Ray: every free GPU, or else one worker on each machine."""
    name = str(device or "auto").strip().lower()
    require(name in ("auto", "all", "cuda", "cpu"), f"with --ray, --device is auto, cuda or cpu, not {device}")
    machines = [node["Resources"] for node in _ray().nodes() if node["Alive"]]
    if name in ("all", "cuda") or (name == "auto" and any(machine.get("GPU") for machine in machines)):
        gpus = int(_ray().available_resources().get("GPU", 0))
        require(gpus >= (workers or 1), f"the Ray cluster has {gpus} free GPU(s), and each worker needs one")
        return ["cuda"] * (workers or gpus), {"num_gpus": 1, "num_cpus": 0}
    cores = [machine["CPU"] for machine in machines if machine.get("CPU")]
    require(bool(cores), "the Ray cluster offers no CPU")
    share = min(cores) / math.ceil((workers or len(cores)) / len(cores))
    return ["cpu"] * (workers or len(cores)), {"num_cpus": math.floor(share) or math.floor(share * 1000) / 1000}


def shipped(value: T) -> Callable[[], T]:
    """One copy reaches each machine, and its workers share the arrays in it."""
    return partial(_fetch, _ray().put(value))


def _fetch(reference: Any) -> Any:
    return _ray().get(reference)


def beside_us(kind: type, *arguments: object) -> Any:
    """An actor on this machine, where the run folder is."""
    ray = _ray()
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    options = {"num_cpus": 0, "scheduling_strategy": here, "max_restarts": -1}
    return ray.remote(kind).options(**options).remote(*arguments)


class _Actor:
    def __init__(self, threads: str | None) -> None:
        # Ray limits an actor to its share of the cores, but a step is timed on all of them, as the user will run it.
        os.environ.pop("OMP_NUM_THREADS", None)
        os.environ.update({"OMP_NUM_THREADS": threads} if threads else {})
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        relay = Relay(self._messages.put)
        while True:
            relay.perform(self._tasks.get())

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def next_message(self) -> Message:
        return self._messages.get()


class RayHost(Host):
    def __init__(self, hang_timeout: float, resources: dict[str, float]) -> None:
        super().__init__(hang_timeout)
        kind = _ray().remote(_Actor).options(max_concurrency=2, **resources)
        self._actor = kind.remote(os.environ.get("OMP_NUM_THREADS"))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _send(self, task: Task) -> None:
        threading.Thread(target=self._confirm, args=(self._actor.submit.remote(task),), daemon=True).start()

    def _confirm(self, delivery: Any) -> None:
        ray = _ray()
        try:
            ray.get(delivery)
        except ray.exceptions.RayTaskError as error:  # such as a sampler whose module that node lacks
            self._inbox.put(Refused(f"a Ray worker cannot load its task: {_gist(error)}"))
        except ray.exceptions.RayError:
            pass  # the listener reports a dead actor

    def _listen(self) -> None:
        ray = _ray()
        try:
            while True:
                self._inbox.put(ray.get(self._actor.next_message.remote()))
        except ray.exceptions.RayError as error:
            self._inbox.put(Lost(f"Ray lost it: {_gist(error)}", interrupted=getattr(error, "preempted", False)))

    def kill(self) -> None:
        with suppress(_ray().exceptions.RayError):
            _ray().kill(self._actor)
        self._listener.join(10)


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[-300:]
