"""A fit's record as it grows, and its time budget. Each stage takes a share of what is left, which absorbs overruns."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas.config import absolute
from nas.errors import UserError, require
from nas.fitting.config import DEFAULT_DONOR, DEFAULT_REFERENCES, DEFAULT_SECONDS, FitOptions
from nas.models.build import build_model, timm_spec
from nas.progress import log
from nas.runs.fit_record import FitRecord, is_fit, load_fit_record, save_fit_record
from nas.runs.search_record import is_run

# Relative shares of the time that is left after the search. "finetuned" counts once for each pretrained reference.
_WEIGHTS = {"growth": 12, "family": 30, "stock": 6, "finetuned": 16}
_SAVE_EVERY_SECONDS = 15.0
_SECONDS_TO_FINISH_A_MODEL = 5.0  # scoring, exporting and timing it


class FitProgress:
    def __init__(self, folder: Path, options: FitOptions, command: str, started: float) -> None:
        self.folder, self.search_folder = folder, folder / "search"
        earlier = load_fit_record(folder) if is_fit(folder) else None
        # An earlier fit that has no search stopped before it began, as at a bad option, so its record is not kept.
        has_begun = is_run(self.search_folder)
        self.record = _resumed(earlier, folder, options) if earlier and has_begun else _new(options, command)
        self._origin, self._lock = started - self.record.seconds, threading.Lock()

    def update(self, **changes: Any) -> None:
        with self._lock:
            if not self.record.finished:
                self.record = replace(self.record, seconds=time.time() - self._origin, **changes)
                save_fit_record(self.record, self.folder)

    @contextmanager
    def saving_time(self) -> Iterator[None]:
        """Save the time spent every few seconds, so that a resumed fit still keeps to its budget."""
        ended = threading.Event()

        def save() -> None:
            while not ended.wait(_SAVE_EVERY_SECONDS):
                with suppress(OSError, UserError):  # the next stage's own save reports it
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

    def seconds_for(self, stage: str, later_stages: list[str], models_left: int) -> float:
        left = self.record.budget_seconds - (time.time() - self._origin) - models_left * _SECONDS_TO_FINISH_A_MODEL
        return max(1.0, left * _WEIGHTS[stage] / sum(_WEIGHTS[each] for each in (stage, *later_stages)))


def _new(options: FitOptions, command: str) -> FitRecord:
    notes: list[str] = []

    def available(names: list[str], was_chosen: bool) -> list[str]:
        """A default that cannot be had is left out. One that the user chose is an error."""
        found = []
        for name in (name for name in names if name.lower() != "none"):
            try:
                build_model(timm_spec(name[5:]), 2, pretrained=True)
                found.append(name)
            except UserError as error:
                if was_chosen:
                    raise
                notes.append(f"{name} is left out: {str(error).splitlines()[0][:160]}")
                log.warning("%s", notes[-1])
        return found

    donors = available([options.donor or DEFAULT_DONOR], options.donor is not None)
    references = available(list(dict.fromkeys(options.references or DEFAULT_REFERENCES)), bool(options.references))
    budget, donor = options.time or DEFAULT_SECONDS, next(iter(donors), None)
    require(
        not options.unlabelled or Path(options.unlabelled).expanduser().exists(), "--unlabelled: there is no such path"
    )
    return FitRecord(
        budget_seconds=budget,
        donor=donor,
        references=references,
        unlabelled=absolute(options.unlabelled),
        command=command,
        notes=notes,
    )


def _resumed(record: FitRecord, folder: Path, options: FitOptions) -> FitRecord:
    """Refuse to resume with different fit options. The search checks its own options when it resumes."""
    for flag, given, before in (
        ("--time", options.time, record.budget_seconds),
        ("--unlabelled", absolute(options.unlabelled), record.unlabelled),
        ("--donor", options.donor, record.donor or "none"),
        ("--reference", options.references, record.references or ["none"]),
    ):
        require(
            given in (None, before),
            f"{folder} began with {flag} {before}, not {given}. Undo that, or pass another --out",
        )
    return record
