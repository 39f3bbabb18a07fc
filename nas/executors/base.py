"""An executor is a long-lived process that runs tasks one after another. These are its interface and its messages."""

import logging
import queue
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nas.common import heartbeat
from nas.common.errors import UserError
from nas.common.progress import duration, log

Task = Callable[[], Any]

_HEARTBEAT_SECONDS = 0.5
_START_SECONDS = 120  # there is no heartbeat while torch is imported, which is slow from a network disk
_LONGEST_GAP_SECONDS = 2.0


@dataclass(frozen=True)
class LogLine:
    text: str
    level: int


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(frozen=True)
class TaskError:
    """The task raised a UserError or OSError, such as a full disk. Restarting the process would not help."""

    reason: str


@dataclass(frozen=True)
class Lost:
    """The process crashed, hung or was killed, and must be replaced."""

    reason: str
    interrupted: bool = False  # by a signal or pre-emption, so that the trial was not at fault


Outcome = Done | TaskError | Lost
Message = LogLine | Outcome | None  # None is a heartbeat


class Executor(ABC):
    """The parent's handle on the process."""

    def __init__(self, hang_timeout: float) -> None:
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._hang_timeout = hang_timeout
        self._has_heartbeat = False
        self._silent_seconds, self._last_poll = 0.0, time.perf_counter()

    @abstractmethod
    def _send(self, task: Task) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    def submit(self, task: Task) -> None:
        self._has_heartbeat, self._silent_seconds = False, 0.0
        self._send(task)

    def poll(self) -> Outcome | None:
        """The current task's outcome, or None while it runs. It never waits."""
        now = time.perf_counter()
        # After a long gap between polls the whole job was probably suspended, which is not a hang.
        self._silent_seconds += min(now - self._last_poll, _LONGEST_GAP_SECONDS)
        self._last_poll = now
        while not self._inbox.empty():
            message, self._silent_seconds = self._inbox.get(), 0.0
            if isinstance(message, LogLine):
                log.log(message.level, "%s", message.text)
            elif message is None:
                self._has_heartbeat = True
            else:
                return message
        if self._silent_seconds > max(self._hang_timeout, 0 if self._has_heartbeat else _START_SECONDS):
            return Lost(f"it sent no heartbeat for {duration(self._silent_seconds)} (--hang-timeout)")
        return None


class TaskRunner(logging.Handler):
    """The child's side. It runs tasks, and sends their log lines, heartbeats and outcomes to the parent."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        super().__init__()
        self._send, self._last_heartbeat = send, 0.0
        log.handlers[:] = [self]
        heartbeat.listeners.append(self._send_heartbeat)

    def emit(self, record: logging.LogRecord) -> None:
        self._send(LogLine(record.getMessage(), record.levelno))

    def _send_heartbeat(self) -> None:
        if time.perf_counter() > self._last_heartbeat + _HEARTBEAT_SECONDS:
            self._last_heartbeat = time.perf_counter()
            self._send(None)

    def run(self, task: Task) -> None:
        self._last_heartbeat = 0.0
        try:
            self._send(Done(task()))
        except (UserError, OSError) as error:
            self._send(TaskError(str(error)))
        except Exception as error:
            self._send(LogLine(traceback.format_exc().rstrip(), logging.WARNING))
            self._send(Lost(describe_error(error)))


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
