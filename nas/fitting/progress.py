"""A fit's record and its clock. Every change is saved at once, so a fit can be stopped at any moment."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas.common.errors import UserError
from nas.common.progress import log
from nas.runs.fits.record import FitRecord

_SAVE_EVERY_SECONDS = 15.0
_SECONDS_TO_FINISH = 0.25  # for each model's report


class FitProgress:
    def __init__(self, folder: Path, record: FitRecord, started: float, clock: Callable[[], float] = time.time) -> None:
        self.folder, self.record, self._clock = folder, record, clock
        self._origin, self._lock = started - record.seconds, threading.Lock()

    def update(self, **changes: Any) -> None:
        with self._lock:
            self.record = replace(self.record, seconds=self.seconds_spent, **changes)
            self.record.save(self.folder)

    @contextmanager
    def saving_time(self) -> Iterator[None]:
        """Save the time spent every few seconds, so that a resumed fit still keeps to its budget."""
        ended = threading.Event()

        def save() -> None:
            while not ended.wait(_SAVE_EVERY_SECONDS):
                with suppress(OSError, UserError):  # the next job's own save reports it
                    self.update()

        (thread := threading.Thread(target=save, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def note(self, text: str) -> None:
        log.warning("%s", text)
        self.update(notes=list(dict.fromkeys([*self.record.notes, text])))

    @property
    def seconds_spent(self) -> float:
        return self._clock() - self._origin

    @property
    def seconds_left(self) -> float:
        to_finish = _SECONDS_TO_FINISH * (4 + len(self.record.models))
        return max(0.0, self.record.budget_seconds - self.seconds_spent - to_finish)
