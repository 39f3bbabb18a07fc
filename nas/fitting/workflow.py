"""Opening or resuming a fit, running it, and judging whether it has made anything of use."""

from dataclasses import replace
from pathlib import Path

from nas.architecture.specs import is_timm, with_input
from nas.architecture.value import Architecture
from nas.common.config import absolute
from nas.common.errors import UserError, require
from nas.common.progress import without_repeated_messages
from nas.common.units import is_none
from nas.costs.built_in import LATENCY
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.runtime import choose_runtime
from nas.device.selection import NO_FLOAT64, without_mps
from nas.executors.pool import local_devices
from nas.fitting.config import (
    DEFAULT_DONORS,
    DEFAULT_SECONDS,
    INT8_DONORS,
    FitOptions,
    resumed_options,
    write_fit_config,
)
from nas.fitting.context import FitContext
from nas.fitting.listing import has_onnx
from nas.fitting.measurements import Measurements
from nas.fitting.plan.pruning import parent_donor
from nas.fitting.progress import FitProgress
from nas.fitting.runner import run_jobs
from nas.fitting.worker import FitWorker
from nas.models.build import timm_spec
from nas.models.hub import require_reachable
from nas.pruning.groups import without_hidden_layer
from nas.pruning.limits import refuse_unreachable
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Serving, Workload
from nas.runs.fit_record import DEFAULT_TEACHER, FitRecord
from nas.runs.folders import changes, refuse_changes
from nas.scaling.lines import LINES, sizes_of
from nas.space.derived import RESOLUTIONS
from nas.timing.latency.profile import FILE_NAME as PROFILE
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.timer import serving_here
from nas.timing.network_timer import NetworkTimer
from nas.timing.serving import ServingOptions
from nas.transfer.donor import load_donor

_FINE_TUNING_BATCH_SIZE = 32  # on a CPU, where more and smaller steps cost no more
_HELD_OUT_A_SECOND, _FEWEST_HELD_OUT = 2, 2000  # the most pictures of a split that every model is scored on


def run_fit(
    data: DataSource, reading: DataOptions, options: FitOptions, folder: Path, command: str, started: float
) -> FitRecord:
    """The caller holds the folder's lock."""
    record = FitRecord.load(folder) if FitRecord.is_in(folder) else None
    if record and _has_something_to_keep(record, folder):
        options, reading = resumed_options(folder, options, reading)
        record = _resumed(record, options, folder)
    else:
        record = None
    given = options.profile or options.latency_profile
    target = LatencyProfile.load(given) if given else None
    progress = FitProgress(folder, record or _new(data, options, target, command), started)
    with without_repeated_messages():
        fit = _open(data, reading, options, progress, target)
        if fit is None:
            return progress.record
        with progress.saving_time():
            done = run_jobs(progress, FitWorker(fit, progress.record))
    if not any(map(progress.record.is_within_limits, progress.record.models)):
        progress.update(round=progress.record.round + 1)
        cause = "no model is within the limits. A larger --time goes on from here."
        raise UserError(
            " ".join([cause if progress.record.models else "no network could be trained.", *progress.record.notes])
        )
    progress.update(finished=True, ending=done.ending)
    return progress.record


def _has_something_to_keep(record: FitRecord, folder: Path) -> bool:
    """One that stopped before that, as at a bad option, begins again."""
    return bool(record.models or record.running) or any(folder.glob("*/run.json"))


def _new(data: DataSource, options: FitOptions, target: LatencyProfile | None, command: str) -> FitRecord:
    notes, references = [], [name for name in dict.fromkeys(options.references or ()) if not is_none(name)]
    donors = _donors(options, target)
    for name in filter(is_timm, [*references, options.teacher]):
        require_reachable(timm_spec(str(name)).timm_name)
    try:
        for name in donors:
            require_reachable(timm_spec(name).timm_name) if is_timm(name) else load_donor(name)
    except UserError as error:
        if options.donor or not (isinstance(data, str) and data == "demo"):
            raise UserError(
                f"{error}. Pass --donor FILE, or train from scratch, which is less accurate, with --donor none"
            ) from None
        donors, notes = [], ["The demo trains from scratch, since pretrained weights cannot be fetched."]
    unlabelled = absolute(options.unlabelled)
    require(not unlabelled or Path(unlabelled).exists(), "--unlabelled: there is no such path")
    teacher = options.teacher or (DEFAULT_TEACHER if donors else "none")
    return FitRecord(
        budget_seconds=(budget := options.time or DEFAULT_SECONDS),
        donor=next(iter(donors), None),
        donors=donors,
        references=references,
        wanted_teacher=None if is_none(teacher) else teacher,
        unlabelled=unlabelled,
        command=command,
        notes=notes,
        objective=options.objective_of_runs(),
        most_held_out=max(_FEWEST_HELD_OUT, round(_HELD_OUT_A_SECOND * budget)),
    )


def _donors(options: FitOptions, target: LatencyProfile | None) -> list[str]:
    usual = INT8_DONORS if options.is_int8 else DEFAULT_DONORS
    donors = [name for name in ([options.donor] if options.donor else usual) if not is_none(name)]
    if not (target and donors) or options.space:
        return donors
    covered = target.donor or ("timm:efficientnet_b0.ra_in1k" if target.space == "donor" else None)  # version 1's
    advice = f"Make it with --donor {parent_donor(donors)}, or pass its --space"
    require(options.donor in (None, covered) and bool(covered), f"the profile does not cover this donor. {advice}")
    return [str(covered)]


def _resumed(record: FitRecord, options: FitOptions, folder: Path) -> FitRecord:
    """A finished fit that is given more time begins another round."""
    if options.donor:
        refuse_changes(folder, changes({"--donor": " and ".join(record.donors) or "none"}, {"--donor": options.donor}))
    if not record.finished and record.donor and is_timm(record.donor):  # before any picture is read
        require_reachable(timm_spec(record.donor).timm_name)
    if options.teacher:
        record = replace(record, wanted_teacher=None if is_none(options.teacher) else options.teacher)
    budget = options.time or record.budget_seconds
    if not record.finished:
        return replace(record, budget_seconds=budget)
    if budget <= max(record.budget_seconds, record.seconds):
        return record
    return replace(record, budget_seconds=budget, finished=False, round=record.round + 1, ending=None)


def _open(
    data: DataSource, reading: DataOptions, options: FitOptions, progress: FitProgress, target: LatencyProfile | None
) -> FitContext | None:
    """None if the fit has finished, once its data is known to be the same."""
    record, folder, catalog = progress.record, progress.folder, discover(data, reading)
    device = local_devices(options.device, options.workers)[0]
    runtime = choose_runtime(device, options.precision, options.mode)
    shape = catalog.survey.shape(options.resolution, RESOLUTIONS[-1], options.fit)
    pixels = record.data.pixels if record.data else None
    images = load(catalog, reading, None if record.finished else shape, pixels=pixels)
    announce(summary := summarise(images, shape))
    if record.data:
        before, now = record.serving and record.serving.profile_id, target and target.id
        refuse_changes(
            folder, summary.changes_from(record.data) + changes({"the profile": before}, {"the profile": now})
        )
    if record.finished:
        return None
    require(not (options.is_int8 and images.needs_float64), "its targets need float64, which an int8 file cannot give")
    if images.needs_float64 and runtime.device.type == "mps":
        runtime = choose_runtime(without_mps(options.device, NO_FLOAT64), options.precision, options.mode)
    usual = _FINE_TUNING_BATCH_SIZE if record.donors and not runtime.on_gpu else DEFAULT_BATCH_SIZE
    batch_size = min(options.batch_size or usual, max(2, summary.splits["train"]))
    workload = Workload(resolution=shape.size, batch_size=batch_size, classes=len(images.classes))
    serving = _serving(options, record, target)
    if record.data is None:
        progress.update(balanced=images.is_imbalanced if options.balanced is None else options.balanced)
    progress.update(
        data=summary,
        task=summary.task,
        serving=target.predicts_for if target else serving,
        input=images.input(shape),
        warnings=summary.leaks,
        validation_pictures=min(record.most_held_out, summary.splits["validation"]),
    )
    if target:
        target.save(folder / PROFILE)
    write_fit_config(folder, catalog.source, options, reading, record.budget_seconds)
    timer = NetworkTimer(runtime, workload, serving, record.reference_ms, record.reference_step_ms)
    measurements = Measurements(timer, workload, record.objective, target, images.classes)
    fit = FitContext(folder, options, images, shape, runtime, measurements, target)
    if record.objective.limits and not options.space and not record.models:
        parent, limits = _smallest_parent(fit, record), measurements.limits(record.objective.limits)
        refuse_unreachable(parent, workload.classes, record.objective, limits)
    return fit


def _serving(options: FitOptions, record: FitRecord, target: LatencyProfile | None) -> Serving | None:
    """How latency is timed on this machine, if it can be."""
    if options.is_int8:
        return replace(serving_here(ServingOptions(runtime="litert", threads=options.threads)), int8=True)
    is_asked_for = options.runtime or options.provider or options.threads
    is_needed = LATENCY in record.objective.custom_names and not target
    if not (is_asked_for or is_needed or has_onnx()):
        return None
    return serving_here(ServingOptions(runtime=options.runtime) if target else options)


def _smallest_parent(fit: FitContext, record: FitRecord) -> Architecture:
    resolution = fit.resolutions()[0]
    if not record.donors:
        return with_input(sizes_of(LINES[0], resolution)[0], fit.input_at(resolution))
    donor = fit.donor(name := parent_donor(record.donors))
    assert donor is not None
    return with_input(replace(without_hidden_layer(donor.architecture), name=name), fit.input_at(resolution))
