"""The search, from pictures to a winner and its family."""

import time as clock
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from nas.api import planning
from nas.api.folders import default_folder, hold
from nas.api.planning import SearchOptions
from nas.api.presets import apply_preset
from nas.api.reporting import report
from nas.api.resuming import admit, refuse_changes
from nas.api.scaling import scale
from nas.api.staffing import HANG_TIMEOUT, Staffing
from nas.architecture.file import save_architecture
from nas.data.dataset import ImageData
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.errors import UserError, require, require_positive
from nas.files import PathLike, write_csv
from nas.hosts.crew import Crew, Seat
from nas.progress import count, log
from nas.runs import search_record
from nas.runs.result import Entry, SearchResult
from nas.runs.search_record import Budget, Plan, SearchRecord
from nas.search.homes import FolderHome, open_home
from nas.search.samplers import SAMPLERS
from nas.search.storage import JOURNAL
from nas.space.library import is_built_in
from nas.timing.profile import Profile, load_profile
from nas.training.proxy import ProxyData


def search(
    data: DataSource,
    *,
    out: PathLike | None = None,
    trials: int | None = None,
    time: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    pack: int | None = None,
    storage: str | None = None,
    study: str | None = None,
    ray: str | None = None,
    hang_timeout: float = HANG_TIMEOUT,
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
    `workers`, a list of GPUs as `device`, `storage` and `ray` spread the trials: see docs/parallel.md.
    """
    started = started or clock.time()
    require_positive(trials=trials, time=time)
    options, reading = replace(options or SearchOptions(), **overrides), reading or DataOptions()
    if preset:
        options, reading, trials = apply_preset(preset, options, reading, trials)
    folder = Path(out).expanduser() if out else default_folder("runs", source_name(data))
    profile = load_profile(profile) if profile else None
    budget = Budget(trials=trials, seconds=time) if trials or time else None
    own_sampler = None if isinstance(options.sampler, str) else options.sampler
    staffing = Staffing(
        device=device, workers=workers, ray=ray, hang_timeout=hang_timeout, sampler=own_sampler, pack=pack
    )
    with (
        hold(folder, search_record.FILE_NAME, also_ours=(JOURNAL,) if storage else (), shared=storage is not None),
        open_home(folder, storage, study, hang_timeout) as home,
        staffing.crew(home) as crew,
    ):
        record, images, seats = _prepare(data, home, crew, budget, profile, reading, options)
        if not record.command.endswith(command):  # one that extends a run may leave out the first one's options
            record = replace(record, command=f"{record.command}\n{command}".lstrip())
        _announce(record, folder, len(seats))
        proxy_data = ProxyData.of(images, record.plan.proxy)
        record = staffing.run(record, home, crew, seats, proxy_data, profile, started)
        result = SearchResult(folder, record, record.plan.objective)
        _write_outputs(result)
    return result


def _prepare(
    data: DataSource,
    home: FolderHome,
    crew: Crew,
    budget: Budget | None,
    profile: Profile | None,
    reading: DataOptions,
    options: SearchOptions,
) -> tuple[SearchRecord, ImageData, dict[int, Seat]]:
    record = home.record()
    seconds_before = record.seconds if record else 0.0  # what other nodes spend from now on, we spend too
    if profile:
        # These flags describe the target. The proxies here train in whatever way is fastest.
        profile.refuse_other_settings(
            **{key: getattr(options, key) for key in ("resolution", "batch_size", "precision", "mode")}
        )
        options = replace(options, precision=None, mode=None)
    catalog = discover(data, reading)
    seats = crew.seats(options.precision, options.mode)
    on_gpu, picture_size = seats[0].unit != "cpu", catalog.typical_size()
    options = _as_begun(options, record.plan) if record else options
    space = planning.settle_space(options, picture_size, on_gpu, profile)
    size = record.plan.proxy.resolution if record else planning.proxy_resolution(options, space, picture_size, on_gpu)
    images = planning.load_for_proxy(catalog, reading, options, size)
    summary = summarise(images, source_name(data))
    announce(summary)
    while record is None:
        with home.founding():
            if home.record() is None:  # another node may have been quicker
                first = budget or Budget(trials=100 if on_gpu else 20)
                settings = (options, space, summary, first, seats[0].conditions, profile, size)
                home.found(SearchRecord(plan=crew.call(partial(planning.make_plan, *settings)), budget=first))
                options = replace(options, precision=None, mode=None)  # a graph may have fallen back to eager
        record = home.record()
    refuse_changes(record.plan, options, space, summary, profile, home.fresh_start)
    admitted = admit(record.plan, seats, options, home.fresh_start)
    if budget and budget != record.budget:
        home.change_budget(budget)
    return replace(record, budget=budget or record.budget, seconds=seconds_before), images, admitted


def _as_begun(options: SearchOptions, plan: Plan) -> SearchOptions:
    require(
        options.sampler is not None or plan.sampler in SAMPLERS, f"this run needs its {plan.sampler} passed as sampler"
    )
    if options.space is not None and not is_built_in(options.space):
        return options
    return replace(
        options, space=options.space or plan.search_space, resolution=options.resolution or plan.target.resolution
    )


def _announce(record: SearchRecord, folder: Path, workers: int) -> None:
    plan, proxy = record.plan, record.plan.proxy
    log.info("Device: %s%s", plan.trained_on, f"; {workers} workers" if workers > 1 else "")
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
    study = f", a copy of the study {record.study}" if record.study else ""
    log.info("%s %s%s", "Resuming" if record.trials else "Writing to", folder, study)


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
