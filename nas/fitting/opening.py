"""Reading a fit's pictures, and getting ready what all its jobs work with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nas.architecture.specs import is_weights_file, with_input
from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.common.files import replacing
from nas.common.shell import command
from nas.costs.built_in import LATENCY
from nas.data.catalog import TEST, TRAIN, VALIDATION, Catalog
from nas.data.dataset import Dataset, load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.pictures.pixels import Shape
from nas.data.summary import announce, summarise
from nas.device.runtime import Runtime, choose_runtime
from nas.device.selection import NO_FLOAT64, without_mps
from nas.executors.pool import local_devices
from nas.fitting.baseline.earlier_fit import copy_for_update, describe_update
from nas.fitting.baseline.own_model import keep_what_it_has_seen, own_baseline, refuse_other_classes
from nas.fitting.baseline.splits import with_splits_kept, with_users_held_out_only
from nas.fitting.config import FitOptions, write_fit_config
from nas.fitting.context import FitContext
from nas.fitting.listing import has_onnx
from nas.fitting.measurements import Measurements
from nas.fitting.plan.pruning import parent_donor
from nas.fitting.progress import FitProgress
from nas.pruning.groups import without_hidden_layer
from nas.pruning.limits import refuse_unreachable
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Serving, Workload
from nas.runs.data_record import DataSummary
from nas.runs.fits.baseline import EARLIER
from nas.runs.fits.record import TESTED, FitRecord
from nas.runs.fits.result import FitResult
from nas.runs.folders import changes, refuse_changes
from nas.scaling.lines import LINES, sizes_of
from nas.space.derived import RESOLUTIONS
from nas.timing.latency.profile import FILE_NAME as PROFILE
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.timer import serving_here
from nas.timing.network_timer import NetworkTimer
from nas.timing.serving import ServingOptions
from nas.training.initialisation import refuse_dropped_classes
from nas.transfer.weights_file import read_weights_file

_FINE_TUNING_BATCH_SIZE = 32  # on a CPU, where more and smaller steps cost no more


def open_fit(
    data: DataSource, reading: DataOptions, options: FitOptions, progress: FitProgress, target: LatencyProfile | None
) -> FitContext | None:
    """None if the fit has finished, once its data is known to be the same."""
    folder, catalog = progress.folder, discover(data, reading)
    runtime = choose_runtime(local_devices(options.device, options.workers)[0], options.precision, options.mode)
    if progress.record.data is None:
        _take_any_baseline(progress, options, catalog)
    record = progress.record
    shape = _shape(record, options, catalog)
    images = _read_pictures(record, options, catalog, reading, shape, folder)
    announce(summary := summarise(images, shape))
    _refuse_other_data(record, summary, target, folder)
    if record.finished:
        return None

    require(not (options.is_int8 and images.needs_float64), "its targets need float64, which an int8 file cannot give")
    if images.needs_float64 and runtime.device.type == "mps":
        runtime = choose_runtime(without_mps(options.device, NO_FLOAT64), options.precision, options.mode)
    serving = _serving(options, record, target)
    if record.data is None:
        progress.update(balanced=images.is_imbalanced if options.balanced is None else options.balanced)
    progress.update(
        data=summary,
        task=summary.task,
        serving=target.predicts_for if target else serving,
        input=images.input(shape),
        warnings=summary.leaks,
        validation_pictures=min(record.most_held_out, summary.splits[VALIDATION]),
    )
    if target:
        target.save(folder / PROFILE)
    write_fit_config(folder, catalog.source, options, reading, record.budget_seconds)
    with replacing(folder / TESTED) as draft:
        np.save(draft, images.marks(images.splits[TEST]))

    batch_size = _batch_size(options, record, runtime, summary.splits[TRAIN])
    workload = Workload(resolution=shape.size, batch_size=batch_size, classes=len(images.classes))
    timer = NetworkTimer(runtime, workload, serving, record.reference_ms, record.reference_step_ms)
    measurements = Measurements(timer, workload, record.objective, target, images.classes)
    fit = FitContext(folder, options, images, shape, runtime, measurements, target, record.baseline)
    if record.objective.limits and not (options.space or record.models or record.is_update):
        parent, limits = _smallest_parent(fit, record), measurements.limits(record.objective.limits)
        refuse_unreachable(parent, workload.classes, record.objective, limits)
    return fit


def _take_any_baseline(progress: FitProgress, options: FitOptions, catalog: Catalog) -> None:
    """The record is saved before any file is copied, since that marks the folder as ours."""
    if options.init:
        earlier = FitResult.open(Path(options.init))
        task = earlier.record.task
        require(task == catalog.task, f"{options.init} is a fit for {task}, and these labels are for {catalog.task}")
        progress.update(**describe_update(earlier))
        copy_for_update(earlier, progress.record, progress.folder)
        return
    if is_weights_file(options.donor) and not options.all_new and read_weights_file(Path(options.donor)).is_fine_tuned:
        progress.record = replace(progress.record, fine_tuned_file=options.donor)
    baseline = own_baseline(options, catalog)
    if baseline is None:
        require(
            not options.speedup,
            "--speedup needs your own model as --donor: its folder, or a .safetensors file of a timm model that was "
            "fine-tuned on these classes",
        )
        return
    require(options.space is None, "your own model is the network to prune. Leave out --space")
    require(
        not options.is_int8,
        "an int8 fit starts from a donor that suits it. Fit your own model in float, and export that with --quantize",
    )
    progress.update(baseline=baseline, donor=None, donors=[])
    keep_what_it_has_seen(baseline, progress.folder)


def _shape(record: FitRecord, options: FitOptions, catalog: Catalog) -> Shape:
    if (baseline := record.baseline) is None:
        return catalog.survey.shape(options.resolution, RESOLUTIONS[-1], options.fit)
    networks = [each.network for each in record.predecessors] or [baseline.network]
    largest = max(networks, key=lambda network: network.resolution)
    return Shape(largest.resolution, options.fit or baseline.framing or "crop", largest.input.shape[1:])


def _read_pictures(
    record: FitRecord, options: FitOptions, catalog: Catalog, reading: DataOptions, shape: Shape, folder: Path
) -> Dataset:
    earlier = record.data or record.baseline
    images = load(catalog, reading, None if record.finished else shape, pixels=earlier.pixels if earlier else None)
    baseline = record.baseline
    if baseline and not record.is_update:
        refuse_other_classes(baseline, images.classes)
    elif baseline and not options.drop_classes:
        refuse_dropped_classes(baseline.classes, images.classes)
    if record.fine_tuned_file:
        return with_users_held_out_only(images, record.fine_tuned_file)
    if baseline and not baseline.is_file:
        return with_splits_kept(images, folder / EARLIER, baseline.pixels)
    return images


def _refuse_other_data(record: FitRecord, summary: DataSummary, target: LatencyProfile | None, folder: Path) -> None:
    if record.data is None:
        return
    update = command("fit", "DATA", "--init", folder, "--out", "NEW_FOLDER")
    refuse_changes(folder, summary.changes_from(record.data), f"To update it with these pictures, run: {update}")
    before, now = record.serving and record.serving.profile_id, target and target.id
    refuse_changes(folder, changes({"the profile": before}, {"the profile": now}))


def _batch_size(options: FitOptions, record: FitRecord, runtime: Runtime, pictures: int) -> int:
    is_fine_tuning = bool(record.donors or record.baseline)
    usual = _FINE_TUNING_BATCH_SIZE if is_fine_tuning and not runtime.on_gpu else DEFAULT_BATCH_SIZE
    return min(options.batch_size or usual, max(2, pictures))


def _serving(options: FitOptions, record: FitRecord, target: LatencyProfile | None) -> Serving | None:
    """How latency is timed on this machine, if it can be."""
    if options.is_int8:
        return replace(serving_here(ServingOptions(runtime="litert", threads=options.threads)), int8=True)
    is_asked_for = options.runtime or options.provider or options.threads
    is_needed = (record.speedup or LATENCY in record.objective.custom_names) and not target
    if not (is_asked_for or is_needed or has_onnx()):
        return None
    return serving_here(ServingOptions(runtime=options.runtime) if target else options)


def _smallest_parent(fit: FitContext, record: FitRecord) -> Architecture:
    resolution = fit.resolutions()[0]
    if record.baseline:
        network = record.baseline.network
        assert isinstance(network, Architecture)
    elif record.donors:
        donor = fit.donor(name := parent_donor(record.donors))
        assert donor is not None
        network = replace(without_hidden_layer(donor.architecture), name=name)
    else:
        network = sizes_of(LINES[0], resolution)[0]
    return with_input(network, fit.input_at(resolution))
