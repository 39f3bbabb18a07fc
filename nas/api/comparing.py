"""Comparing runs, models and exported files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nas.api.models import load_model, predictor
from nas.api.resolving import run_behind
from nas.api.settings import data_options
from nas.api.timing import bench
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.progress import log
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.inference.evaluating import HeldOut, held_out, shared_classes
from nas.inference.predictors import Predictor, is_exported
from nas.runs.comparison import Comparison, Row, differences
from nas.runs.conditions import Conditions, Serving
from nas.runs.data_record import DataSummary
from nas.runs.fits.result import model_in
from nas.runs.model_record import ModelRecord
from nas.runs.result import SearchResult

Subject = PathLike | SearchResult


def compare(
    *subjects: Subject,
    data: DataSource = None,
    reading: DataOptions | None = None,
    device: str | None = None,
    max_seconds: float | str = 3,
    **keywords: Any,
) -> Comparison:
    """Each is a run, RUN:TRIAL, a model folder or an exported file. The keywords are the fields of DataOptions.

    Models are scored on the pictures of `data` that none of them has seen, by default from the first model's own data.
    """
    require(len(subjects) > 1, "name at least two runs or models")
    subjects = tuple(map(model_in, subjects))
    rows, fingerprints, hardware = map(list, zip(*map(_describe, subjects), strict=True))
    warnings = differences([row.name for row in rows], fingerprints, hardware)
    _add_scores(rows, subjects, data, data_options(reading, keywords), device, warnings)
    if len({row.measured_on for row in rows}) > 1 or any(row.kind == "run" for row in rows):
        warnings.append("a difference is shown only between trained models that were scored on the same pictures")
    conditions = _add_step_times(rows, subjects, device, max_seconds)
    serving = _add_latencies(rows, subjects, max_seconds)
    for warning in warnings:
        log.warning("%s", warning)
    return Comparison(rows, conditions, serving, warnings)


def _add_step_times(
    rows: list[Row], subjects: Sequence[Subject], device: str | None, max_seconds: float | str
) -> Conditions | None:
    """Gives what they were measured on. An exported file cannot be trained, so it gets none."""
    places = [place for place, row in enumerate(rows) if not is_exported(row.name)]
    if not places:
        return None
    timed = bench(*(subjects[place] for place in places), device=device, max_seconds=max_seconds)
    for place, result in zip(places, timed.results, strict=True):
        rows[place] = replace(rows[place], step_ms=result.step_ms, intervals=result.intervals)
    return timed.conditions


def _add_latencies(rows: list[Row], subjects: Sequence[Subject], max_seconds: float | str) -> Serving | None:
    """Gives what they were measured on. That is ONNX Runtime, so a file that it cannot run gets none."""
    places = [place for place, row in enumerate(rows) if row.kind not in ("tflite", "pte")]
    if not (places and find_spec("onnxruntime")):
        return None
    timed = bench(*(subjects[place] for place in places), runtime="onnxruntime", max_seconds=max_seconds)
    for place, result in zip(places, timed.results, strict=True):
        intervals = rows[place].intervals | result.intervals
        rows[place] = replace(rows[place], latency_ms=result.latency_ms, intervals=intervals)
    return timed.serving


def _describe(subject: Subject) -> tuple[Row, str, Conditions | None]:
    """With the accuracy that it recorded, the fingerprint of its data, and its hardware."""
    name = str(subject.folder) if isinstance(subject, SearchResult) else os.fspath(subject)
    if found := run_behind(subject):
        run, trial = found
        id, plan = (run.architecture(trial) if trial else run.winner).id, run.record.plan
        entry = next(entry for entry in run.finalists + run.trials if entry.id == id)
        pictures = f"its validation split, after {entry.steps} steps"
        row = Row(name=name, kind="run", accuracy=entry.accuracy, measured_on=pictures, params=entry.params)
        return row, plan.data.fingerprint, plan.timed_on
    if is_exported(subject):
        model = predictor(name)
        return Row(name=name, kind=Path(name).suffix[1:].lower(), params=model.params), model.fingerprint, None
    require(ModelRecord.is_in(name), f"{name} is not a run, a model folder or an exported file")
    record = load_model(name).record
    row = Row(
        name=name, kind="model", accuracy=record.test_accuracy, measured_on="its test split", params=record.params
    )
    return row, record.data.fingerprint, record.conditions


def _add_scores(
    rows: list[Row],
    subjects: Sequence[Any],
    data: DataSource,
    options: DataOptions,
    device: str | None,
    warnings: list[str],
) -> None:
    models = {
        n: predictor(subjects[n], None if is_exported(row.name) else device)
        for n, row in enumerate(rows)
        if row.kind != "run"
    }
    if not models:
        return
    shared = shared_classes(list(models.values()))
    require(bool(shared) or data is None, "the models have no class in common, so --data cannot compare them")
    if data is None and (own := _data_of_first_model(rows)):
        data = own.source
        options = DataOptions.merged(DataOptions.from_flags(own.flags), options)
    if data is None or not shared:
        warnings.append("pass --data to score the models" if shared else "the models have no class in common")
        return
    if others := sorted({name for model in models.values() for name in model.classes} - set(shared)):
        warnings.append(
            f"only the classes that all the models know are scored, which leaves out {', '.join(others[:5])}"
        )
    _score_on(held_out(list(models.values()), data, options), rows, models)


def _data_of_first_model(rows: list[Row]) -> DataSummary | None:
    """What the first model folder was trained on, if that is still there."""
    folder = next((row.name for row in rows if row.kind == "model"), None)
    if folder is None:
        return None
    data = load_model(folder).record.data
    return data if data.source == "demo" or Path(data.source).expanduser().exists() else None


def _score_on(pictures: HeldOut, rows: list[Row], models: Mapping[int, Predictor]) -> None:
    """`models` are keyed by their place in `rows`. Each after the first also gets its difference from that one."""
    scores = {place: pictures.scores(model) for place, model in models.items()}
    balanced = any(model.balanced for model in models.values())
    samples = {place: each.resampled(balanced) for place, each in scores.items()}
    label = f"{len(pictures.indices):,} {pictures.split} pictures"
    if balanced:
        label += ", balanced"
    first = min(models)
    for place in models:
        rows[place] = replace(rows[place], accuracy=scores[place].accuracy(balanced), measured_on=label)
        if place != first:
            rows[place] = rows[place].against(rows[first], samples[place], samples[first])
