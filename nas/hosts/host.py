"""A long-lived process that runs tasks in order, and what it says back."""

import logging
import queue
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nas import pulse
from nas.errors import UserError
from nas.progress import duration, log

Task = Callable[[], Any]

_PULSE_SECONDS = 0.5
_START_SECONDS = 120  # importing torch from a network disk gives no sign of life
_LONGEST_GAP = 2.0


@dataclass(frozen=True)
class Note:
    """A line for the log or, without text, a sign of life."""

    text: str = ""
    level: int = logging.INFO


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(frozen=True)
class Refused:
    """An error that another process would meet too."""

    reason: str


@dataclass(frozen=True)
class Lost:
    reason: str
    interrupted: bool = False


Outcome = Done | Refused | Lost
Message = Note | Outcome


class Host(ABC):
    def __init__(self, hang_timeout: float) -> None:
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._hang_timeout = hang_timeout
        self._has_pulsed = False
        self._silence, self._last_look = 0.0, time.monotonic()

    @abstractmethod
    def _send(self, task: Task) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    def submit(self, task: Task) -> None:
        self._has_pulsed, self._silence = False, 0.0
        self._send(task)

    def outcome(self) -> Outcome | None:
        """Of the task in hand, or None while it runs. It never waits."""
        now = time.monotonic()
        # A long gap means that we were suspended ourselves, and perhaps the host with us.
        self._silence += min(now - self._last_look, _LONGEST_GAP)
        self._last_look = now
        while not self._inbox.empty():
            message, self._silence = self._inbox.get(), 0.0
            if not isinstance(message, Note):
                return message
            if message.text:
                log.log(message.level, "%s", message.text)
            else:
                self._has_pulsed = True
        if self._silence > max(self._hang_timeout, 0 if self._has_pulsed else _START_SECONDS):
            return Lost(f"it gave no sign of life for {duration(self._silence)} (--hang-timeout)")
        return None


class Relay(logging.Handler):
    """The host's own side: its log, its pulse and its outcomes all go through `send`."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        super().__init__()
        self._send, self._last_pulse = send, 0.0
        log.handlers[:] = [self]
        pulse.listeners.append(self._pulse)

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Note(record.getMessage(), record.levelno))

    def _pulse(self) -> None:
        if time.monotonic() > self._last_pulse + _PULSE_SECONDS:
            self._last_pulse = time.monotonic()
            self._send(Note())

    def perform(self, task: Task) -> None:
        self._last_pulse = 0.0
        try:
            self._send(Done(task()))
        except (UserError, OSError) as error:
            self._send(Refused(str(error)))
        except Exception as error:
            self._send(Note(traceback.format_exc().rstrip(), logging.WARNING))
            self._send(Lost(describe_error(error)))


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
