"""Profiling this machine, and writing kits that time networks on another."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nas.api.resolving import run_behind
from nas.api.settings import serving_in
from nas.blocks import choices
from nas.common import units
from nas.common.errors import require
from nas.common.files import PathLike, to_plain
from nas.common.options import parsed
from nas.common.overwriting import document_of, refuse_to_destroy
from nas.device.runtime import choose_runtime
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Workload
from nas.runs.fits.record import FitRecord
from nas.runs.fits.result import FitResult
from nas.runs.model_record import ModelRecord
from nas.space.derived import space_from
from nas.space.library import load_space
from nas.space.space import SearchSpace
from nas.timing.latency.kit import FitLatencies, write_kit
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.profiling import manifest_for, measure_profile
from nas.timing.latency.timer import serving_here
from nas.timing.profile import Profile
from nas.timing.steps.profiling import HELD_OUT_NETWORKS, make_profile
from nas.transfer.donor import load_donor


def profile(
    space: SearchSpace | PathLike = "tiny",
    *,
    out: PathLike | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    resolution: int | str | None = None,
    classes: int = 10,
    device: str | None = None,
    precision: str | None = None,
    mode: str | None = None,
    family: bool = False,
    max_resolution: int | None = None,
    held_out: int = HELD_OUT_NETWORKS,
    runtime: str = "torch",
    provider: str | None = None,
    threads: int | None = None,
    donor: str | None = None,
    force: bool = False,
) -> Profile | LatencyProfile:
    """Profile this machine for a space: its step times or, with another runtime, its latencies.

    `family` also covers what `scale` derives from the space's networks.
    """
    held_out = parsed("--held-out", units.within(units.whole_number, 3), held_out)
    max_resolution = parsed("--max-resolution", choices.resolution, max_resolution)
    serving = serving_in(runtime, provider, threads)
    space = _space(space, donor, resolution)
    path = None if out is None else Path(out).expanduser()
    if path:
        refuse_to_destroy(path, document_of((LatencyProfile if serving.given() else Profile).KIND), force)
    made: Profile | LatencyProfile
    if serving.given():
        made = measure_profile(
            manifest_for(space, parsed("--classes", choices.classes, classes), held_out, donor=donor),
            serving_here(serving),
        )
    else:
        space = replace(space, overall=())  # a profile of step times is for one resolution, stem and head
        workload = Workload(resolution=space.resolution, batch_size=batch_size, classes=classes)
        made = make_profile(space, workload, choose_runtime(device, precision, mode), family, max_resolution, held_out)
    if path:
        made.save(path)
    return made


def profile_kit(
    folder: PathLike,
    space: SearchSpace | PathLike = "tiny",
    *,
    resolution: int | str | None = None,
    classes: int = 10,
    provider: str | None = None,
    threads: int | None = None,
    donor: str | None = None,
    runtime: str = "onnxruntime",
) -> Path:
    """Write a folder whose measure.py makes a latency profile on a machine with only that runtime and numpy."""
    serving = serving_in(runtime, provider, threads)
    path = Path(folder).expanduser()
    manifest = manifest_for(
        _space(space, donor, resolution), parsed("--classes", choices.classes, classes), HELD_OUT_NETWORKS, donor=donor
    )
    write_kit(path, manifest.subjects, serving, LatencyProfile, to_plain(manifest))
    return path


def fit_kit(
    fit: PathLike | FitResult,
    folder: PathLike,
    *,
    runtime: str = "onnxruntime",
    provider: str | None = None,
    threads: int | None = None,
) -> Path:
    """Write a folder whose measure.py times the fit's models on a machine with only that runtime and numpy."""
    require(
        isinstance(fit, FitResult) or FitRecord.is_in(fit), f"{fit} is not a fit. For a search, use `nas profile --kit`"
    )
    result = fit if isinstance(fit, FitResult) else FitResult.open(Path(fit).expanduser())
    require(bool(result.models), f"{result.folder} has no model yet. Resume it")
    serving = serving_in("litert" if result.record.is_int8 else runtime, provider, threads)
    path = Path(folder).expanduser()
    models = [model for model in result.models if not model.is_teacher]  # which would be most of the kit's size
    records = (ModelRecord.load(result.folder / model.folder) for model in models)
    subjects = ((record.spec, len(record.classes)) for record in records)
    write_kit(
        path, subjects, serving, FitLatencies, {"models": [(m.name, m.macs) for m in models]}, result.record.is_int8
    )
    return path


def _space(space: SearchSpace | PathLike, donor: str | None, resolution: int | str | None) -> SearchSpace:
    if found := load_donor(donor):
        space = space_from(found.architecture, [160, 224, 128, 96, 64])
    elif not isinstance(space, SearchSpace | Mapping) and (run := run_behind(space)):
        space = run[0].record.plan.search_space
    space = load_space(space)
    return space if resolution is None else space.at(units.resolution(resolution))
