"""A fit's record as it grows, and its time budget. Each stage takes a share of what is left, which absorbs overruns."""

import time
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

# The weights of the stages after the search. Each pretrained reference has the last one.
_WEIGHTS = {"growth": 12, "family": 30, "stock": 6, "finetuned": 16}
_SECONDS_TO_FINISH_A_MODEL = 5.0  # scoring, exporting and timing it


class FitProgress:
    def __init__(self, folder: Path, options: FitOptions, command: str, started: float) -> None:
        self.folder, self.search_folder = folder, folder / "search"
        earlier = load_fit_record(folder) if is_fit(folder) else None
        # Without a search, it ended at a refused option, and there is nothing to keep.
        has_begun = is_run(self.search_folder)
        self.record = _resumed(earlier, folder, options) if earlier and has_begun else _new(options, command)
        self._origin = started - self.record.seconds

    def update(self, **changes: Any) -> None:
        if not self.record.finished:
            self.record = replace(self.record, seconds=time.time() - self._origin, **changes)
            save_fit_record(self.record, self.folder)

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
    """The search checks the other options itself."""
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
