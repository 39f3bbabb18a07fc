"""Getting a search ready: reading its data, and then making its plan or checking the one that is resumed."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nas.architecture.specs import is_pretrained
from nas.blocks import registry
from nas.common import config
from nas.common.progress import count, log
from nas.costs.built_in import LATENCY, SERVING_COSTS
from nas.data.catalog import TRAIN
from nas.data.dataset import Dataset
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.selection import NO_FLOAT64
from nas.executors.pool import WorkerDevice, WorkerPool
from nas.runs.search_record import Budget, SearchRecord
from nas.search.config import SearchOptions
from nas.search.latency import block_table, serving_for, sort_profiles
from nas.search.plan import (
    LARGE_DATA,
    load_for_proxy,
    make_plan,
    proxy_shape,
    resolve_proxy,
    resolve_space,
    with_input_of,
)
from nas.search.resume import as_resumed, check_flags_of_resumed, check_resumed, compatible_devices, pixels_of
from nas.search.samplers.warm_start import earlier_results
from nas.search.storage.folder import FolderStorage
from nas.space.library import is_built_in
from nas.timing.custom import cost_functions
from nas.timing.latency.profile import FILE_NAME as LATENCY_PROFILE
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.timer import LatencyTimer
from nas.timing.profile import Profile
from nas.training.proxies.proxy import ProxyData, shape_of
from nas.transfer.donor import Donor, load_donor


@dataclass(frozen=True)
class PreparedSearch:
    record: SearchRecord
    data: ProxyData
    devices: dict[int, WorkerDevice]  # by index in the pool
    profile: Profile | None
    donor: Donor | None
    latency_table: LatencyProfile | None
    adds_seeds: bool  # to the finalists of a finished run, which its --time does not hold back


def prepare(
    data: DataSource,
    data_options: DataOptions,
    options: SearchOptions,
    storage: FolderStorage,
    pool: WorkerPool,
) -> PreparedSearch:
    options = sort_profiles(options)
    record, profile = storage.record(), Profile.load(options.profile) if options.profile else None
    seconds_before = record.seconds if record else 0.0  # read now, since other nodes go on adding to it
    if profile:
        # These flags describe the target. The proxies here train in whatever way is fastest.
        keys = ("resolution", "batch_size", "precision", "mode")
        profile.refuse_other_settings(**{key: getattr(options, key) for key in keys})
        options = replace(options, precision=None, mode=None)
    names = (record.plan.objective if record else options.objective()).custom_names
    own_costs = cost_functions([name for name in names if name not in SERVING_COSTS])
    serving, target = serving_for(options, record.plan if record else None)
    if record:  # the finalists' seeds may be raised
        check_flags_of_resumed(record.plan, replace(options, finalist_seeds=None), profile, storage.new_run_flags)
    donor = load_donor(_donor_to_use(options, record))
    data_options = as_resumed(data_options, record)
    opened = data if isinstance(data, Dataset) else None
    catalog = opened.catalog if opened else discover(data, data_options)
    devices = pool.describe_devices(options.precision, options.mode)
    on_gpu = devices[0].uuid != "cpu"
    space = resolve_space(options, catalog.survey, on_gpu, profile, donor, record.plan if record else None)
    shape = shape_of(record.plan.proxy) if record else proxy_shape(options, space, catalog.survey, on_gpu, bool(donor))
    images = opened or load_for_proxy(catalog, data_options, options, shape, pixels_of(record, data_options))
    if images.needs_float64 and devices[0].conditions.device == "mps":
        pool.avoid_mps(NO_FLOAT64)
        devices = pool.describe_devices(options.precision, options.mode)
    space = with_input_of(images, space)
    announce(summary := summarise(images, shape._replace(size=space.resolution)))
    while record is None:
        with storage.creation_lock():
            if storage.record() is None:  # another node may have been quicker
                budget = options.budget or Budget(trials=100 if on_gpu else 20)
                sent = replace(options, callbacks=None)  # they stay in this process, and need not be picklable
                latency = target or (
                    LatencyTimer(serving, space.architecture(space.baseline_picks)) if serving else None
                )
                costs = cost_functions(names, latency)
                earlier = earlier_results(options.warm_start, space) if options.warm_start else []
                proxy = resolve_proxy(options, images, shape, on_gpu)
                plan = pool.call(
                    partial(make_plan, sent, space, summary, budget, devices[0].conditions, profile, proxy, costs)
                )
                storage.create(SearchRecord(plan=replace(plan, serving=serving, warm_start=earlier), budget=budget))
                options = replace(options, precision=None, mode=None)  # a graph may have fallen back to eager
        record = storage.record()
    adds_seeds = record.finished and (options.finalist_seeds or 0) > record.plan.finalist_seeds
    if adds_seeds:
        record = replace(record, plan=replace(record.plan, finalist_seeds=options.finalist_seeds or 0))
    check_flags_of_resumed(record.plan, options, profile, storage.new_run_flags)  # another node may have begun it
    check_resumed(record.plan, space, summary, storage.new_run_flags)
    compatible = compatible_devices(record.plan, devices, options, storage.new_run_flags)
    if options.budget and options.budget != record.budget:
        storage.change_budget(options.budget)
    record = replace(record, budget=options.budget or record.budget, seconds=seconds_before)
    own_blocks = any(name not in registry.BUILT_IN for stage in space.stages for name in stage.block)
    settings = _config_file_settings(record, options, data_options)
    if not SearchRecord.is_in(storage.folder):  # it marks the folder as a run's, for other nodes that share it
        record.save(storage.folder)
    config.write_config(storage.folder, "search", settings, plugins=own_blocks or bool(own_costs))
    _announce(record, storage, len(compatible))
    table = block_table(record.plan, storage.folder, target)
    return PreparedSearch(
        record, ProxyData.of(images, record.plan.proxy, bool(donor)), compatible, profile, donor, table, adds_seeds
    )


def _donor_to_use(options: SearchOptions, record: SearchRecord | None) -> Any:
    """A resumed run loads its own again. One that was a module must be passed, which check_resumed() checks."""
    recorded = record.plan.donor if record else None
    return recorded if options.donor is None and is_pretrained(recorded) else options.donor


def _config_file_settings(record: SearchRecord, options: SearchOptions, data_options: DataOptions) -> dict[str, Any]:
    """The settings for config.yaml, with the plan's resolved values so that they do not depend on machine speed."""
    plan, pictures = record.plan, record.plan.data.splits[TRAIN]
    return {
        "data": config.absolute(plan.data.source),
        **data_options.for_config_file(),
        "labels": config.absolute(data_options.labels),
        **{name: value for name, value in options.for_config_file().items() if name != "space"},
        **SearchOptions.recorded_in(plan),
        "subset": plan.proxy.subset or (pictures if pictures > LARGE_DATA else None),
        "resolution": plan.search_space.input.resolution.text,
        "warm_start": config.absolute(options.warm_start),
        "trials": record.budget.trials,
        "time": record.budget.seconds,
        "precision": plan.timed_on.precision,
        "profile": "<Profile>" if isinstance(options.profile, Profile) else config.absolute(options.profile),
        "latency_profile": LATENCY_PROFILE if plan.serving and plan.serving.profile_id else None,
        "space": options.space if is_built_in(options.space) else plan.space,
    }


def _announce(record: SearchRecord, storage: FolderStorage, workers: int) -> None:
    plan, proxy = record.plan, record.plan.proxy
    log.info("Device: %s%s", plan.trained_on, f"; {workers} workers" if workers > 1 else "")
    log.info(
        "Searching the %s networks of the space '%s', at %s px and batch %d. Its baseline, the network to beat, has "
        "%s parameters and takes %.1f ms a training step%s",
        f"{plan.search_space.size:,}",
        plan.search_space.name,
        plan.search_space.input.resolution.text,
        plan.target.batch_size,
        count(plan.baseline.params),
        plan.baseline.step_ms,
        f" (predicted for {plan.timed_on.device_name})" if plan.profile_id else "",
    )
    if plan.serving:
        source = "predicted for" if plan.serving.profile_id else "measured on"
        log.info("Latency: the baseline takes %.3g ms, %s %s", plan.baseline.custom[LATENCY], source, plan.serving)
    subset = f", on a stratified subset of {proxy.subset:,} pictures (--subset)" if proxy.subset else ""
    training = f"trains for {proxy.steps} steps of {proxy.batch_size} pictures at {proxy.resolution} px"
    work = ["cuts the donor and fits a linear probe"] * bool(plan.donor) + [training] * bool(proxy.steps)
    log.info("Each trial %s%s", ", and then ".join(work), subset)
    study = f", a copy of the study {record.study}" if record.study else ""
    log.info("%s %s%s", "Resuming" if record.trials else "Writing to", storage.folder, study)
