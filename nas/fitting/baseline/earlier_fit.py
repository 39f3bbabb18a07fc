"""The fit that --init names. What an update needs of it is copied, so it may be moved or deleted afterwards."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas.common.errors import require
from nas.common.files import replacing
from nas.data.seen import load_seen, united
from nas.runs.fits.baseline import EARLIER, Baseline, Predecessor
from nas.runs.fits.record import FEATURES, LITERT_FILE, TARGETS, TESTED, FitRecord, FittedModel, folder_name
from nas.runs.fits.result import FitResult
from nas.runs.model_record import NOVELTY, SEEN, TRAINED, WEIGHTS, ModelRecord
from nas.training.trained import ModelFolder

_COPIED = ("model.json", WEIGHTS, NOVELTY, LITERT_FILE)
_TEACHER = "teacher"


def describe_update(earlier: FitResult) -> dict[str, Any]:
    """The fields of the new fit's record: the models to make again, and the one to compare them with."""
    kept, chosen = _worth_keeping(earlier), _opened(earlier, earlier.recommended)
    baseline = Baseline(
        source=str(earlier.folder),
        name=earlier.recommended.name,
        network=chosen.record.spec,
        classes=chosen.record.classes,
        pixels=chosen.record.data.pixels,
        framing=chosen.shape.framing,
    )
    predecessors = [
        Predecessor(
            name=model.name,
            kind="finetuned" if model.kind == "baseline" else model.kind,
            network=_opened(earlier, model).record.spec,
            accuracy=model.accuracy,
            is_main=model is kept[0] or model.kind == "searched",
        )
        for model in kept
    ]
    donors = {"donor": earlier.record.donor, "donors": earlier.record.donors}
    return {"baseline": baseline, "predecessors": predecessors, **donors}


def copy_for_update(earlier: FitResult, record: FitRecord, folder: Path) -> None:
    shutil.rmtree(folder / EARLIER, ignore_errors=True)
    keep_marks([_opened(earlier, model) for model in earlier.models], folder / EARLIER)
    _copy(earlier.folder, folder / EARLIER, [TESTED])
    needed, teaching = {earlier.recommended.name, *(each.name for each in record.predecessors)}, earlier.record.teaching
    for model in earlier.models:
        if model.name in needed:
            _copy(earlier.folder / model.folder, earlier_folder(folder, model.name), _COPIED)
        if model.is_teacher and teaching and teaching.name == model.name:
            _copy(earlier.folder / model.folder, folder / EARLIER / _TEACHER, ["model.json", TARGETS, FEATURES])


def _opened(earlier: FitResult, model: FittedModel) -> ModelFolder:
    return ModelFolder.open(earlier.folder / model.folder)


def _worth_keeping(earlier: FitResult) -> list[FittedModel]:
    """The recommended model, then the sizes and the searched ones on the front, then the rest of the front."""
    students = [model for model in earlier.eligible if not model.is_teacher]
    require(bool(students), f"{earlier.folder} has no model within its limits but the teacher")
    sizes = {job.name for job in earlier.record.jobs if job.step in ("size", "update")} | {"S", "M", "L"}
    first = max(students, key=lambda model: (model is earlier.recommended, model.accuracy))
    others = [m for m in students if m in earlier.front or (m.kind == "searched" and m.name in sizes)]
    return [first, *sorted((m for m in others if m is not first), key=lambda m: (m.kind != "searched", -m.accuracy))]


def earlier_folder(folder: Path, name: str) -> Path:
    return folder / EARLIER / "models" / folder_name(name)


def earlier_teacher(folder: Path) -> ModelFolder | None:
    """It has no weights, since those are the published ones."""
    return ModelFolder.open(path) if ModelRecord.is_in(path := folder / EARLIER / _TEACHER) else None


def keep_marks(models: Sequence[ModelFolder], folder: Path) -> None:
    """Of the pictures that any of these has seen. A model of release 0.1 may have trained on all that it has seen."""
    folder.mkdir(parents=True, exist_ok=True)
    trained = [load_seen(file) if (file := each.folder / TRAINED).exists() else each.seen() for each in models]
    for name, marks in ((TRAINED, trained), (SEEN, [each.seen() for each in models])):
        with replacing(folder / name) as draft:
            np.save(draft, united(*marks))


def _copy(source: Path, target: Path, names: Sequence[str]) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in (name for name in names if (source / name).exists()):
        shutil.copyfile(source / name, target / name)
