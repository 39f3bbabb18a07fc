"""Beginning or resuming a fit, running it, and judging whether it has made anything of use."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nas.architecture.specs import DONOR_FORMS, is_pretrained, is_timm
from nas.common.config import absolute
from nas.common.errors import UserError, require
from nas.common.progress import without_repeated_messages
from nas.common.units import is_none
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.fitting.baseline.own_model import is_model_folder
from nas.fitting.config import (
    DEFAULT_DONORS,
    DEFAULT_SECONDS,
    INT8_DONORS,
    FitOptions,
    inheriting,
    resumed_options,
)
from nas.fitting.opening import open_fit
from nas.fitting.plan.pruning import parent_donor
from nas.fitting.progress import FitProgress
from nas.fitting.runner import run_jobs
from nas.fitting.worker import FitWorker
from nas.models.build import timm_spec
from nas.models.hub import require_reachable
from nas.runs.fits.record import DEFAULT_TEACHER, FitRecord
from nas.runs.folders import changes, refuse_changes
from nas.timing.latency.profile import LatencyProfile
from nas.transfer.donor import load_donor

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
        if options.init:
            options, reading = inheriting(options, reading)
    given = options.profile or options.latency_profile
    target = LatencyProfile.load(given) if given else None
    progress = FitProgress(folder, record or _new(data, options, target, command), started)
    with without_repeated_messages():
        fit = open_fit(data, reading, options, progress, target)
        if fit is None:
            return progress.record
        with progress.saving_time():
            done = run_jobs(progress, FitWorker(fit, progress.record))
    if not any(map(progress.record.is_within_limits, progress.record.models)):
        progress.update(round=progress.record.round + 1)  # so that more time can go back to the earlier steps
        cause = "no model is within the limits. A larger --time goes on from here."
        raise UserError(
            " ".join([cause if progress.record.models else "no network could be trained.", *progress.record.notes])
        )
    progress.update(finished=True, ending=done.ending)
    return progress.record


def _has_something_to_keep(record: FitRecord, folder: Path) -> bool:
    """A fit that has nothing yet, as after a bad option, begins again. An update has its copy of the earlier fit."""
    is_update_under_way = record.is_update and record.data is not None
    return bool(record.models or record.running or is_update_under_way) or any(folder.glob("*/run.json"))


def _new(data: DataSource, options: FitOptions, target: LatencyProfile | None, command: str) -> FitRecord:
    """Whatever it will need is checked now, before any picture is read."""
    references = [name for name in dict.fromkeys(options.references or ()) if not is_none(name)]
    donors, notes = [] if options.init else _donors(options, target), []
    _require_downloads([*references, None if options.init else options.teacher])
    try:
        _require_downloads(donors)
    except UserError as error:
        if options.donor or not (isinstance(data, str) and data == "demo"):
            advice = "Pass --donor FILE, or train from scratch, which is less accurate, with --donor none"
            raise UserError(f"{error}. {advice}") from None
        donors, notes = [], ["The demo trains from scratch, since pretrained weights cannot be fetched."]
    for name in donors:
        _check_donor_on_disk(name)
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
        speedup=options.speedup,
        command=command,
        notes=notes,
        objective=options.objective_of_runs(),
        most_held_out=max(_FEWEST_HELD_OUT, round(_HELD_OUT_A_SECOND * budget)),
    )


def _require_downloads(names: Sequence[str | None]) -> None:
    for name in filter(is_timm, names):
        require_reachable(timm_spec(str(name)).timm_name)


def _check_donor_on_disk(name: str) -> None:
    if not (is_timm(name) or is_model_folder(name)):
        require(is_pretrained(name), f"--donor {name} is not a model's folder, {DONOR_FORMS}")
        load_donor(name)


def _donors(options: FitOptions, target: LatencyProfile | None) -> list[str]:
    usual = INT8_DONORS if options.is_int8 else DEFAULT_DONORS
    donors = [name for name in ([options.donor] if options.donor else usual) if not is_none(name)]
    if not (target and donors) or options.space or is_model_folder(options.donor):
        return donors
    covered = target.donor or ("timm:efficientnet_b0.ra_in1k" if target.space == "donor" else None)  # version 1's
    advice = f"Make it with --donor {parent_donor(donors)}, or pass its --space"
    require(options.donor in (None, covered) and bool(covered), f"the profile does not cover this donor. {advice}")
    return [str(covered)]


def _refuse_other_start(record: FitRecord, options: FitOptions, folder: Path) -> None:
    baseline = record.baseline
    if baseline and not Path(baseline.source).exists():  # it has moved, and the fit has what it needs of it
        return
    if record.is_update:
        before = {"--init": baseline and baseline.source}
    else:
        before = {"--donor": baseline.source if baseline else " and ".join(record.donors) or "none"}
    given = {"--init": options.init, "--donor": options.donor}
    refuse_changes(folder, changes(before, {flag: value for flag, value in given.items() if value}))


def _resumed(record: FitRecord, options: FitOptions, folder: Path) -> FitRecord:
    """A finished fit that is given more time begins another round."""
    _refuse_other_start(record, options, folder)
    if not (record.finished or record.is_update):
        _require_downloads([record.donor])  # before any picture is read
    if options.teacher:
        record = replace(record, wanted_teacher=None if is_none(options.teacher) else options.teacher)
    budget = options.time or record.budget_seconds
    if not record.finished:
        return replace(record, budget_seconds=budget)
    if budget <= max(record.budget_seconds, record.seconds):
        return record
    return replace(record, budget_seconds=budget, finished=False, round=record.round + 1, ending=None)
