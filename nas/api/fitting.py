"""From pictures to a recommended model: search, scale, train, compare with stock networks, and export."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas.api.exporting import export
from nas.api.reporting import report
from nas.api.scaling import scale
from nas.api.searching import search
from nas.api.settings import gather
from nas.api.training import train
from nas.costs.latency import serving_here
from nas.data.catalog import Catalog
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.device.runtime import Runtime
from nas.errors import UserError, require
from nas.files import PathLike
from nas.fitting.config import FitOptions, write_fit_config
from nas.fitting.planner import Planner, search_settings
from nas.fitting.progress import FitProgress
from nas.fitting.timing import ONNX_FILE, with_latencies, with_step_times
from nas.progress import log, without_repeated_warnings
from nas.runs import fit_record
from nas.runs.fit_record import FitResult
from nas.runs.folders import default_folder, lock_folder
from nas.runs.result import SearchResult
from nas.runs.search_record import is_run, load_record
from nas.runs.verdict import proxy_warnings
from nas.search.config import SearchOptions
from nas.search.resume import as_resumed
from nas.training.proxy import shape_of
from nas.training.trained import TrainedModel


def fit(
    data: DataSource = None,
    *,
    config: PathLike | None = None,
    reading: DataOptions | None = None,
    command: str = "",
    started: float | None = None,
    **keywords: Any,
) -> FitResult:
    """Fit, or resume the fit in `out`. The keywords are the fields of FitOptions and DataOptions."""
    started, settings = started or time.time(), gather(FitOptions, config, [reading], keywords, {"data": data})
    options, reading, data = FitOptions.merged(settings), DataOptions.merged(settings), settings["data"]
    folder = Path(options.out).expanduser() if options.out else default_folder("fits", source_name(data))
    if options.provider or options.threads:
        serving_here(options.provider, options.threads)  # a mistake in them should show now, and not at the end
    with lock_folder(folder, fit_record.FILE_NAME):
        earlier = load_record(folder / "search") if is_run(folder / "search") else None
        reading = as_resumed(reading, earlier)
        catalog = discover(data, reading)
        progress = FitProgress(folder, options, command, started)
        progress.update()
        if earlier is None:
            write_fit_config(folder, source_name(data), options, reading, progress.record)
        with progress.saving_time(), without_repeated_warnings():
            run = _search(data, reading, catalog, options, progress)
            if not progress.record.finished:
                plan = run.record.plan
                images = load(catalog, reading, shape_of(plan.proxy), pixels=plan.data.pixels)
                runtime = Runtime.recorded_in(plan.trained_on)
                _grow_and_train(data, reading, Planner(progress, images, plan, runtime))
                progress.update(models=with_step_times(progress, plan.target.batch_size, runtime))
                progress.update(models=with_latencies(progress, options), finished=True)
        report(folder)
    return FitResult(folder, progress.record)


def _search(
    data: DataSource, reading: DataOptions, catalog: Catalog, options: FitOptions, progress: FitProgress
) -> SearchResult:
    record = progress.record
    own = replace(
        SearchOptions.merged(options.given()), donor=record.donor or "none", out=progress.search_folder, time=None
    )
    if record.validation_pictures:  # it has finished, and only checks that the data and the options are the same
        return search(data, options=replace(own, trials=None), reading=reading)
    run = search(data, options=own, reading=reading, **search_settings(options, catalog.survey, record.budget_seconds))
    plan = run.record.plan
    for warning in proxy_warnings(run):
        progress.note(f"About the search: {warning}.")
    progress.update(
        objective=plan.objective,
        serving=plan.serving,
        task=plan.data.task,
        input=plan.search_space.input,
        warnings=plan.data.leaks,
        validation_pictures=plan.data.splits["validation"],
    )
    return run


def _grow_and_train(data: DataSource, reading: DataOptions, planner: Planner) -> None:
    progress = planner.progress
    if progress.record.growth is None:
        settings = {"data": data, "reading": reading, "device": planner.plan.trained_on.device}
        family = scale(progress.search_folder, out=progress.folder / "family", **planner.growth_settings(), **settings)
        progress.update(growth=family.growth)
    failure = "no size fits in memory"
    for planned in planner.models_to_train():
        log.info("\nModel %s", planned.name)
        try:
            trained = train(planned.tuner.spec, data, reading=reading, **planned.settings)
        except UserError as error:  # the other models are still worth having
            failure = str(error).split(". ")[0]  # the advice after it names flags that only `train` takes
            progress.note(f"{planned.name} is left out: {failure}.")
            continue
        _export(trained, progress)
        planner.add_result(planned, trained)
    require(
        any(model.kind == "searched" for model in progress.record.models),
        f"no searched network could be trained: {failure}. Try a lower --batch-size, with another --out",
    )


def _export(trained: TrainedModel, progress: FitProgress) -> None:
    try:
        export(trained, out=trained.folder / ONNX_FILE)
    except UserError as error:
        progress.note(f"An ONNX file and its latency are left out: {error}")
