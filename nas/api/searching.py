"""The search, from pictures to a winner and its family."""

import time as clock
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from nas.api import planning
from nas.api.folders import default_folder, hold
from nas.api.planning import SearchOptions
from nas.api.presets import apply_preset
from nas.api.reporting import report
from nas.api.resuming import refuse_changes
from nas.api.scaling import scale
from nas.architecture.file import save_architecture
from nas.data.dataset import ImageData
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.runtime import Runtime, choose_runtime
from nas.errors import UserError, require, require_positive
from nas.files import PathLike, write_csv
from nas.progress import count, duration, log
from nas.runs import search_record
from nas.runs.result import Entry, SearchResult
from nas.runs.search_record import Budget, Plan, SearchRecord, is_run, load_record, save_record
from nas.search.evaluator import DeviceEvaluator
from nas.search.ledger import Ledger
from nas.search.reporter import Reporter
from nas.search.samplers import SAMPLERS
from nas.search.schedule import Schedule
from nas.search.storage import JOURNAL, open_storage
from nas.search.worker import Worker, value_for_optuna
from nas.space.library import is_built_in
from nas.timing.profile import Profile, load_profile


def search(
    data: DataSource,
    *,
    out: PathLike | None = None,
    trials: int | None = None,
    time: float | None = None,
    device: str | None = None,
    profile: Profile | PathLike | None = None,
    preset: str | None = None,
    reading: DataOptions | None = None,
    options: SearchOptions | None = None,
    command: str = "",
    started: float | None = None,
    **overrides: Any,
) -> SearchResult:
    """Search, or resume or extend the run in `out`. Further keywords are the fields of SearchOptions.

    `trials` and `time` (in seconds) are totals over every start of the run. `time` counts from `started`, or from now.
    """
    started = started or clock.time()
    require_positive(trials=trials, time=time)
    options, reading = replace(options or SearchOptions(), **overrides), reading or DataOptions()
    if preset:
        options, reading, trials = apply_preset(preset, options, reading, trials)
    folder = Path(out).expanduser() if out else default_folder("runs", source_name(data))
    profile = load_profile(profile) if profile else None
    budget = Budget(trials=trials, seconds=time) if trials or time else None
    with hold(folder, search_record.FILE_NAME):
        record, images, runtime = _prepare(data, folder, budget, device, profile, reading, options)
        record = replace(record, command=command or record.command)
        _announce(record, folder)
        record = _run(record, folder, images, runtime, profile, options, started)
        result = SearchResult(folder, record, record.plan.objective)
        _write_outputs(result)
    return result


def _prepare(
    data: DataSource,
    folder: Path,
    budget: Budget | None,
    device: str | None,
    profile: Profile | None,
    reading: DataOptions,
    options: SearchOptions,
) -> tuple[SearchRecord, ImageData, Runtime]:
    earlier = load_record(folder) if is_run(folder) else None
    if profile:
        # These flags describe the target. The proxies here train in whatever way is fastest.
        profile.refuse_other_settings(
            **{key: getattr(options, key) for key in ("resolution", "batch_size", "precision", "mode")}
        )
        options = replace(options, precision=None, mode=None)
    runtime = choose_runtime(device, options.precision, options.mode)
    catalog = discover(data, reading)
    picture_size = catalog.typical_size()
    if earlier:
        plan, size = earlier.plan, earlier.plan.proxy.resolution
        if str(runtime.device).split(":")[0] == plan.trained_on.device.split(":")[0]:
            runtime = choose_runtime(
                device, options.precision or plan.trained_on.precision, options.mode or plan.trained_on.mode
            )
        if options.space is None or is_built_in(options.space):
            options = replace(
                options,
                space=options.space or plan.search_space,
                resolution=options.resolution or plan.target.resolution,
            )
        require(
            options.sampler is not None or plan.sampler in SAMPLERS,
            f"this run needs its {plan.sampler} passed as sampler",
        )
    space = planning.settle_space(options, picture_size, runtime, profile)
    if not earlier:
        size = planning.proxy_resolution(options, space, picture_size, runtime)
    images = planning.load_for_proxy(catalog, reading, options, size)
    summary = summarise(images, source_name(data))
    announce(summary)
    if earlier:
        refuse_changes(earlier.plan, options, space, summary, runtime, profile)
        return replace(earlier, budget=budget or earlier.budget), images, runtime
    budget = budget or Budget(trials=100 if runtime.on_gpu else 20)
    record = SearchRecord(
        plan=planning.make_plan(options, space, summary, budget, runtime, profile, size), budget=budget
    )
    save_record(record, folder)
    return record, images, replace(runtime, mode=record.plan.trained_on.mode)


def _announce(record: SearchRecord, folder: Path) -> None:
    plan, proxy = record.plan, record.plan.proxy
    log.info("Device: %s", plan.trained_on)
    log.info(
        "Target: %s networks of %s at %d px, batch %d. The baseline has %s parameters and takes %.1f ms a step%s",
        f"{plan.search_space.size:,}",
        plan.search_space.name,
        plan.target.resolution,
        plan.target.batch_size,
        count(plan.baseline.params),
        plan.baseline.step_ms,
        f" (predicted for {plan.timed_on.device_name})" if plan.profile_id else "",
    )
    subset = f", on a stratified subset of {proxy.subset:,} pictures (--subset)" if proxy.subset else ""
    log.info("Proxy: %d steps of %d pictures at %d px%s", proxy.steps, proxy.batch_size, proxy.resolution, subset)
    if record.budget.trials and not record.budget.seconds:
        steps = record.budget.trials * proxy.steps + (plan.finalists + 1) * plan.finalist_seeds * plan.finalist_steps
        cost = duration(steps * plan.reference_ms / 1000)
        log.info("Estimated cost: %s of training at the baseline's speed, before early stopping", cost)
    log.info("%s %s", "Resuming" if record.trials else "Writing to", folder)


def _run(
    record: SearchRecord,
    folder: Path,
    images: ImageData,
    runtime: Runtime,
    profile: Profile | None,
    options: SearchOptions,
    started: float,
) -> SearchRecord:
    plan: Plan = record.plan
    require(
        (folder / JOURNAL).exists() or not record.trials,
        f"{folder} has lost its {JOURNAL}, so it can be shown but not resumed. Start another run with --out",
    )
    deadline = started + record.budget.seconds - record.seconds if record.budget.seconds else None
    schedule, storage = Schedule(plan, record.budget, deadline), open_storage(folder)
    trials, finals = Ledger(storage, "search"), Ledger(storage, "finalists")
    for ledger in (trials, finals):  # we hold the folder, so whoever had these is gone
        ledger.abandon(lambda _: True, "died", "the search was killed", lambda trial: value_for_optuna(trial, plan))
    reporter = Reporter(record, folder, schedule, trials, finals, started)
    own_sampler = None if isinstance(options.sampler, str) else options.sampler
    evaluator = DeviceEvaluator(plan, images, runtime, profile)
    try:
        Worker("main", schedule, trials, finals, evaluator, profile, own_sampler, reporter.update).run()
    except BaseException:
        reporter.update()
        raise
    reporter.update(finished=True)
    return reporter.record


def _write_outputs(result: SearchResult) -> None:
    columns = [field.name for field in fields(Entry) if field.name != "seed_accuracies"]
    rows = sorted(result.trials, key=lambda entry: entry.number)
    write_csv(result.folder / "trials.csv", columns, ([getattr(row, name) for name in columns] for row in rows))
    if result.best is None:
        reasons = [entry.reason for entry in result.trials if entry.reason]
        raise UserError(f"no network could be trained within the limits. The last: {reasons[-1]}")
    save_architecture(result.winner, result.folder / "best.json")
    scale(result, out=result.folder / "family")
    report(result.folder)
