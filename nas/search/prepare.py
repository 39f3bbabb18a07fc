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
from nas.data.pictures.pixels import Shape
from nas.data.summary import announce, summarise
from nas.device.selection import NO_FLOAT64
from nas.executors.pool import WorkerDevice, WorkerPool
from nas.runs.conditions import Serving
from nas.runs.data_record import DataSummary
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
from nas.space.space import SearchSpace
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


@dataclass(frozen=True)
class _Inputs:
    """The pictures and the devices, and the space that is fitted to them."""

    images: Dataset
    summary: DataSummary
    devices: list[WorkerDevice]
    on_gpu: bool
    space: SearchSpace
    proxy_shape: Shape


def prepare(
    data: DataSource,
    data_options: DataOptions,
    options: SearchOptions,
    storage: FolderStorage,
    pool: WorkerPool,
) -> PreparedSearch:
    options = sort_profiles(options)
    record = storage.record()
    resumed = record.plan if record else None
    seconds_before = record.seconds if record else 0.0  # read now, since other nodes go on adding to it

    # Whatever can be refused without the pictures comes first, since they are slow to read.
    profile = Profile.load(options.profile) if options.profile else None
    if profile:
        options = _without_target_flags(options, profile)
    objective = resumed.objective if resumed else options.objective()
    own_costs = cost_functions([name for name in objective.custom_names if name not in SERVING_COSTS])
    serving, latency_profile = serving_for(options, resumed)
    if resumed:  # the finalists' seeds may be raised
        check_flags_of_resumed(resumed, replace(options, finalist_seeds=None), profile, storage.new_run_flags)
    donor = load_donor(_donor_to_use(options, record))

    data_options = as_resumed(data_options, record)
    inputs = _open_inputs(data, data_options, options, pool, profile, donor, record)
    while record is None:
        with storage.creation_lock():
            if storage.record() is None:  # another node may have been quicker
                storage.create(_new_record(options, inputs, pool, profile, serving, latency_profile))
                options = replace(options, precision=None, mode=None)  # a graph may have fallen back to eager
        record = storage.record()

    seeds = options.finalist_seeds or 0
    adds_seeds = record.finished and seeds > record.plan.finalist_seeds
    if adds_seeds:
        record = replace(record, plan=replace(record.plan, finalist_seeds=seeds))
    check_flags_of_resumed(record.plan, options, profile, storage.new_run_flags)  # another node may have begun it
    check_resumed(record.plan, inputs.space, inputs.summary, storage.new_run_flags)
    devices = compatible_devices(record.plan, inputs.devices, options, storage.new_run_flags)

    if options.budget and options.budget != record.budget:
        storage.change_budget(options.budget)
    record = replace(record, budget=options.budget or record.budget, seconds=seconds_before)
    settings = _config_file_settings(record, options, data_options)
    if not SearchRecord.is_in(storage.folder):  # it marks the folder as a run's, for other nodes that share it
        record.save(storage.folder)
    config.write_config(storage.folder, "search", settings, plugins=_has_own_blocks(inputs.space) or bool(own_costs))
    _announce(record, storage, len(devices))

    latency_table = block_table(record.plan, storage.folder, latency_profile)
    proxy_data = ProxyData.of(inputs.images, record.plan.proxy, bool(donor))
    return PreparedSearch(record, proxy_data, devices, profile, donor, latency_table, adds_seeds)


def _without_target_flags(options: SearchOptions, profile: Profile) -> SearchOptions:
    """With a profile, these flags describe its machine. The proxies here train in whatever way is fastest."""
    keys = ("resolution", "batch_size", "precision", "mode")
    profile.refuse_other_settings(**{key: getattr(options, key) for key in keys})
    return replace(options, precision=None, mode=None)


def _open_inputs(
    data: DataSource,
    data_options: DataOptions,
    options: SearchOptions,
    pool: WorkerPool,
    profile: Profile | None,
    donor: Donor | None,
    resumed: SearchRecord | None,
) -> _Inputs:
    catalog = data.catalog if isinstance(data, Dataset) else discover(data, data_options)
    devices = pool.describe_devices(options.precision, options.mode)
    on_gpu = devices[0].uuid != "cpu"
    space = resolve_space(options, catalog.survey, on_gpu, profile, donor, resumed.plan if resumed else None)
    if resumed:
        shape = shape_of(resumed.plan.proxy)
    else:
        shape = proxy_shape(options, space, catalog.survey, on_gpu, bool(donor))
    if isinstance(data, Dataset):
        images = data
    else:
        images = load_for_proxy(catalog, data_options, options, shape, pixels_of(resumed, data_options))
    if images.needs_float64 and devices[0].conditions.device == "mps":
        pool.avoid_mps(NO_FLOAT64)
        devices = pool.describe_devices(options.precision, options.mode)
    space = with_input_of(images, space)
    summary = summarise(images, shape._replace(size=space.resolution))
    announce(summary)
    return _Inputs(images, summary, devices, on_gpu, space, shape)


def _new_record(
    options: SearchOptions,
    inputs: _Inputs,
    pool: WorkerPool,
    profile: Profile | None,
    serving: Serving | None,
    latency_profile: LatencyProfile | None,
) -> SearchRecord:
    """The first worker makes the plan, since that times the baseline on its device."""
    space = inputs.space
    budget = options.budget or Budget(trials=100 if inputs.on_gpu else 20)
    latency: LatencyProfile | LatencyTimer | None = latency_profile
    if serving and not latency_profile:
        latency = LatencyTimer(serving, space.architecture(space.baseline_picks))
    costs = cost_functions(options.objective().custom_names, latency)
    earlier = earlier_results(options.warm_start, space) if options.warm_start else []
    proxy = resolve_proxy(options, inputs.images, inputs.proxy_shape, inputs.on_gpu)
    sent = replace(options, callbacks=None)  # they stay in this process, and need not be picklable
    conditions = inputs.devices[0].conditions
    plan = pool.call(partial(make_plan, sent, space, inputs.summary, budget, conditions, profile, proxy, costs))
    return SearchRecord(plan=replace(plan, serving=serving, warm_start=earlier), budget=budget)


def _has_own_blocks(space: SearchSpace) -> bool:
    return any(name not in registry.BUILT_IN for stage in space.stages for name in stage.block)


def _donor_to_use(options: SearchOptions, record: SearchRecord | None) -> Any:
    """A resumed run loads its own again. One that was a module must be passed, which check_resumed() checks."""
    recorded = record.plan.donor if record else None
    return recorded if options.donor is None and is_pretrained(recorded) else options.donor


def _config_file_settings(record: SearchRecord, options: SearchOptions, data_options: DataOptions) -> dict[str, Any]:
    """The settings for config.yaml, with the plan's resolved values so that they do not depend on machine speed."""
    plan = record.plan
    pictures = plan.data.splits[TRAIN]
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
    work = []
    if plan.donor:
        work.append("cuts the donor and fits a linear probe")
    if proxy.steps:
        work.append(f"trains for {proxy.steps} steps of {proxy.batch_size} pictures at {proxy.resolution} px")
    log.info("Each trial %s%s", ", and then ".join(work), subset)
    study = f", a copy of the study {record.study}" if record.study else ""
    log.info("%s %s%s", "Resuming" if record.trials else "Writing to", storage.folder, study)
