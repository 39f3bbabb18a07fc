"""A readers-writer lock for workers that share a device. Training holds it shared, and timing a step exclusively.

A worker that wants to time first takes the turn, which makes the others pause at their next heartbeat. A dead worker's
locks are freed by the system.
"""

import getpass
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, ReadWriteLock, Timeout

from nas.common import heartbeat

_POLL_SECONDS = 0.02


def folder_of(key: str) -> Path:
    """The folder of lock files. It is machine-local, since only workers on one machine share a device."""
    user = ""
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return Path(tempfile.gettempdir(), f"stepnas-{user}-{key}")


class DeviceLock:
    def __init__(self, folder: Path) -> None:
        self.synchronize: Callable[[], None] = lambda: None  # waits for work that is queued on the device
        self._turn = FileLock(folder / "turn", poll_interval=_POLL_SECONDS / 4)
        self._device = ReadWriteLock(folder / "device.db")
        self._is_waiting, self._last_poll = False, 0.0
        self._wait_for(self._turn.acquire)
        self._share()

    def pause_if_requested(self) -> None:
        if self._is_waiting or self._turn.is_locked or time.perf_counter() < self._last_poll + _POLL_SECONDS:
            return
        try:
            with self._turn.acquire(timeout=0):
                self._last_poll = time.perf_counter()
        except Timeout:
            self._take_turn()
            self._share()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        self._take_turn()
        try:
            with self._wait_for(self._device.acquire_write):
                yield
        finally:
            self._share()

    def _take_turn(self) -> None:
        self.synchronize()
        self._device.release()
        self._wait_for(self._turn.acquire)

    def _share(self) -> None:
        self._device.acquire_read()
        self._turn.release()

    def _wait_for(self, acquire: Callable[..., Any]) -> Any:
        self._is_waiting = True
        while True:
            with suppress(Timeout):
                held, self._is_waiting = acquire(timeout=10 * _POLL_SECONDS), False
                return held
            heartbeat.heartbeat()


_own: list[DeviceLock] = []


def join(key: str) -> None:
    """From now on this process shares the lock with the others that gave this key."""
    _own.append(DeviceLock(folder_of(key)))
    heartbeat.listeners.append(_own[0].pause_if_requested)


def set_synchronize(synchronize: Callable[[], None]) -> None:
    for lock in _own:
        lock.synchronize = synchronize


def exclusive() -> AbstractContextManager[None]:
    return _own[0].exclusive() if _own else nullcontext()
