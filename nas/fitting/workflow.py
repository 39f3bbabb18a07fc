"""Opening or resuming a fit, and running its steps in order."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nas.architecture.specs import is_timm
from nas.common.config import absolute
from nas.common.errors import UserError, require
from nas.common.progress import without_repeated_messages
from nas.common.units import is_none
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.runtime import choose_runtime
from nas.executors.pool import local_devices
from nas.fitting import cutting, from_scratch, scouting, tuning
from nas.fitting.config import DEFAULT_DONORS, DEFAULT_SECONDS, FitOptions, resumed_options, write_fit_config
from nas.fitting.context import FitContext
from nas.fitting.costs import Costs
from nas.fitting.progress import FitProgress
from nas.models.build import timm_spec
from nas.models.hub import require_reachable
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Workload
from nas.runs.fit_record import FitRecord
from nas.runs.folders import changes, refuse_changes
from nas.runs.search_record import SearchRecord
from nas.search.limits import refuse_impossible_limits
from nas.space.derived import RESOLUTIONS
from nas.timing.latency.profile import FILE_NAME as PROFILE
from nas.timing.latency.profile import LatencyProfile
from nas.transfer.donor import load_donor

Step = Callable[[FitContext], None]
_FINE_TUNING_BATCH_SIZE = 32  # on a CPU, where more and smaller steps cost no more
_HELD_OUT_A_SECOND, _FEWEST_HELD_OUT = 4, 2000  # the most pictures of a split that every model is scored on


def _if_searching(step: Step) -> Step:
    return lambda fit: step(fit) if fit.record.searches else None


_WITH_DONOR: list[Step] = [
    scouting.scout,
    tuning.tune_references,
    cutting.decide_on_search,
    *map(_if_searching, (tuning.tune_parent, cutting.search_cuts, cutting.train_sizes)),
    tuning.tune_best,
]
_FROM_SCRATCH: list[Step] = [
    from_scratch.race_lines,
    from_scratch.train_stock,
    tuning.tune_references,
    from_scratch.train_parent,
    cutting.search_cuts,
    cutting.train_sizes,
]


def run_fit(
    data: DataSource, reading: DataOptions, options: FitOptions, folder: Path, command: str, started: float
) -> FitRecord:
    """The caller holds the folder's lock."""
    record = FitRecord.load(folder) if FitRecord.is_in(folder) else None
    # One that stopped before it had anything to keep, as at a bad option, begins again.
    record = record if record and (record.models or SearchRecord.is_in(folder / record.search)) else None
    if record:
        options, reading = resumed_options(folder, options, reading)
        record = _resumed(record, options, folder)
    given = options.profile or options.latency_profile
    target = LatencyProfile.load(given) if given else None
    with without_repeated_messages():
        fit = _open(
            data, reading, options, FitProgress(folder, record or _new(data, options, target, command), started), target
        )
        if fit is None:
            assert record is not None
            return record
        with fit.progress.saving_time():
            steps = _WITH_DONOR if fit.record.donors else _FROM_SCRATCH
            for number, step in list(enumerate(steps, 1))[fit.record.steps_done :]:
                step(fit)
                fit.progress.update(steps_done=number)
    if not any(map(fit.record.is_within_limits, fit.record.models)):
        fit.progress.update(round=fit.record.round + 1, steps_done=0)
        cause = "no model is within the limits. A larger --time goes on from here."
        raise UserError(" ".join([cause, *fit.record.notes]))
    fit.progress.update(finished=True)
    return fit.record


def _new(data: DataSource, options: FitOptions, target: LatencyProfile | None, command: str) -> FitRecord:
    notes, references = [], [name for name in dict.fromkeys(options.references or ()) if not is_none(name)]
    donors = [name for name in ([options.donor] if options.donor else DEFAULT_DONORS) if not is_none(name)]
    if target and donors and not options.space:
        covered = target.donor or ("timm:efficientnet_b0.ra_in1k" if target.space == "donor" else None)  # version 1's
        advice = f"Make it with --donor {donors[0]}, or pass its --space"
        require(options.donor in (None, covered) and bool(covered), f"the profile does not cover this donor. {advice}")
        donors = [str(covered)]
    for name in references:
        require_reachable(timm_spec(name).timm_name)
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
    return FitRecord(
        budget_seconds=(budget := options.time or DEFAULT_SECONDS),
        donor=next(iter(donors), None),
        donors=donors,
        references=references,
        unlabelled=unlabelled,
        command=command,
        notes=notes,
        objective=options.objective_of_cuts(),
        most_held_out=max(_FEWEST_HELD_OUT, round(_HELD_OUT_A_SECOND * budget)),
    )


def _resumed(record: FitRecord, options: FitOptions, folder: Path) -> FitRecord:
    """A finished fit that is given more time begins another round."""
    if options.donor:
        refuse_changes(folder, changes({"--donor": " and ".join(record.donors) or "none"}, {"--donor": options.donor}))
    budget = options.time or record.budget_seconds
    if not record.finished:
        return replace(record, budget_seconds=budget)
    if budget <= max(record.budget_seconds, record.seconds):
        return record
    return replace(record, budget_seconds=budget, finished=False, round=record.round + 1, steps_done=0)


def _open(
    data: DataSource, reading: DataOptions, options: FitOptions, progress: FitProgress, target: LatencyProfile | None
) -> FitContext | None:
    """None if the fit has finished, once its data is known to be the same."""
    record, folder, catalog = progress.record, progress.folder, discover(data, reading)
    device = local_devices(options.device, options.workers)[0]
    runtime = choose_runtime(device, options.precision, options.mode)
    shape = catalog.survey.shape(options.resolution, RESOLUTIONS[-1], options.fit)
    images = load(
        catalog, reading, None if record.finished else shape, pixels=record.data.pixels if record.data else None
    )
    announce(summary := summarise(images, shape))
    if record.data:
        profiles = (
            {"the profile": each} for each in (record.serving and record.serving.profile_id, target and target.id)
        )
        refuse_changes(folder, summary.changes_from(record.data) + changes(*profiles))
    if record.finished:
        return None
    usual = _FINE_TUNING_BATCH_SIZE if record.donors and not runtime.on_gpu else DEFAULT_BATCH_SIZE
    batch_size = min(options.batch_size or usual, max(2, summary.splits["train"]))
    workload = Workload(resolution=shape.size, batch_size=batch_size, classes=len(images.classes))
    progress.update(
        data=summary,
        task=summary.task,
        balanced=record.balanced
        if record.data
        else images.is_imbalanced
        if options.balanced is None
        else options.balanced,
        input=images.input(shape),
        warnings=summary.leaks,
        validation_pictures=min(record.most_held_out, summary.splits["validation"]),
    )
    if target:
        target.save(folder / PROFILE)
    write_fit_config(folder, catalog.source, options, reading, record.budget_seconds)
    fit = FitContext(progress, options, images, shape, runtime, Costs(progress, options, workload, runtime, target))
    if record.donors and record.objective.limits and not options.space:
        smallest = fit.at(fit.donor(record.donors[0]).architecture, scouting.resolutions(fit)[0])  # type: ignore[union-attr]
        space = cutting.space_of(fit, smallest)
        refuse_impossible_limits(record.objective, space, workload, fit.costs.step_ms, fit.costs.functions)
    return fit
