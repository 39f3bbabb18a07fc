"""A readers-writer lock for workers that share a device. Training holds it shared, and timing a step exclusively.

Each training worker locks a file of its own. A worker that wants to time locks the writer's file, which makes the
others pause at their next heartbeat, and then waits for their files. A dead worker's locks are freed by the system.
"""

import getpass
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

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
        self._folder, self._writer = folder, FileLock(folder / "writer")
        self._is_waiting, self._last_poll = False, 0.0
        self._acquire_shared()

    def pause_if_requested(self) -> None:
        if self._is_waiting or self._writer.is_locked or time.monotonic() < self._last_poll + _POLL_SECONDS:
            return
        if _try_acquire(self._writer):
            self._writer.release()
        else:
            self._release_shared()
            self._acquire_shared()
        self._last_poll = time.monotonic()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        self._release_shared()
        self._wait_for(self._writer)
        try:
            for path in self._folder.glob("*.reader"):
                self._wait_for(other := FileLock(path))
                other.release()
            yield
        finally:
            self._take_reader_file()
            self._writer.release()

    def _acquire_shared(self) -> None:
        self._wait_for(self._writer)
        self._take_reader_file()
        self._writer.release()

    def _release_shared(self) -> None:
        self.synchronize()
        self._reader.release()

    def _take_reader_file(self) -> None:
        self._reader = next(
            filter(_try_acquire, (FileLock(self._folder / f"{number}.reader") for number in itertools.count()))
        )

    def _wait_for(self, lock: FileLock) -> None:
        self._is_waiting = True
        while not _try_acquire(lock):
            heartbeat.heartbeat()
            time.sleep(_POLL_SECONDS)
        self._is_waiting = False


def _try_acquire(lock: FileLock) -> bool:
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return False
    return True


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
