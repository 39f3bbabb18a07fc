"""Workers that share a device take turns: while one times a step, the others wait between two of theirs.

Each holds a lock of its own while it works. Whoever wants the device shuts a gate, and waits for those locks. They are
the operating system's, so a dead worker holds none.
"""

import getpass
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nas import pulse

_POLL_SECONDS = 0.02


def folder_of(key: str) -> Path:
    """Local to the machine, as the device is."""
    user = ""
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return Path(tempfile.gettempdir(), f"stepnas-{user}-{key}")


class Turns:
    def __init__(self, folder: Path) -> None:
        self.drain: Callable[[], None] = lambda: None  # waits for work that is queued on the device
        self._folder, self._gate = folder, FileLock(folder / "gate")
        self._is_waiting, self._last_look = False, 0.0
        self._begin_work()

    def give_way(self) -> None:
        if self._is_waiting or self._gate.is_locked or time.monotonic() < self._last_look + _POLL_SECONDS:
            return
        if _try(self._gate):
            self._gate.release()
        else:
            self._end_work()
            self._begin_work()
        self._last_look = time.monotonic()

    @contextmanager
    def alone(self) -> Iterator[None]:
        self._end_work()
        self._wait_for(self._gate)
        try:
            for path in self._folder.glob("*.busy"):
                self._wait_for(other := FileLock(path))
                other.release()
            yield
        finally:
            self._take_own_lock()
            self._gate.release()

    def _begin_work(self) -> None:
        self._wait_for(self._gate)
        self._take_own_lock()
        self._gate.release()

    def _end_work(self) -> None:
        self.drain()
        self._busy.release()

    def _take_own_lock(self) -> None:
        self._busy = next(filter(_try, (FileLock(self._folder / f"{number}.busy") for number in itertools.count())))

    def _wait_for(self, lock: FileLock) -> None:
        self._is_waiting = True
        while not _try(lock):
            pulse.pulse()
            time.sleep(_POLL_SECONDS)
        self._is_waiting = False


def _try(lock: FileLock) -> bool:
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return False
    return True


_joined: list[Turns] = []


def join(key: str) -> None:
    """From now on this process takes turns with the others that gave this key."""
    _joined.append(Turns(folder_of(key)))
    pulse.listeners.append(_joined[0].give_way)


def drain_with(drain: Callable[[], None]) -> None:
    for turns in _joined:
        turns.drain = drain


def alone() -> AbstractContextManager[None]:
    return _joined[0].alone() if _joined else nullcontext()
