"""Timing models on this device, and profiling it for use elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nas.api.resolving import Arch, at_resolution, classes_for, has_own_size, resolve, resolve_architecture, run_behind
from nas.architecture.input import InputSpec
from nas.architecture.specs import is_weights_file, with_input
from nas.blocks import choices
from nas.common import units
from nas.common.errors import require
from nas.common.files import PathLike, to_plain
from nas.common.options import parsed
from nas.common.overwriting import document_of, refuse_to_destroy
from nas.common.progress import log
from nas.device.runtime import choose_runtime
from nas.inference.predictors import file_predictor, is_exported
from nas.models.build import timm_spec
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Workload
from nas.runs.fits.record import FitRecord
from nas.runs.fits.result import FitResult
from nas.runs.model_record import ModelRecord
from nas.space.derived import space_from
from nas.space.library import load_space
from nas.space.space import SearchSpace
from nas.timing.bench import Bench, Case, measure, predict
from nas.timing.latency.bench import measure_latencies, predict_latency
from nas.timing.latency.kit import FitLatencies, write_kit
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.profiling import manifest_for, measure_profile
from nas.timing.latency.timer import serving_here
from nas.timing.profile import Profile
from nas.timing.serving import ServingOptions
from nas.timing.steps.profiling import HELD_OUT_NETWORKS, make_profile
from nas.timing.timer import Sampling
from nas.transfer.donor import load_donor
from nas.transfer.weights_file import read_weights_file

RUNTIMES = ("torch", "onnxruntime", "litert")


def bench(
    *archs: Arch,
    batch_size: int | Sequence[int] | str | None = None,
    resolution: int | Sequence[int] | str | None = None,
    classes: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    mode: str | None = None,
    profile: Profile | LatencyProfile | PathLike | None = None,
    stages: bool = False,
    tolerance: float | str | None = None,
    max_seconds: float | str | None = None,
    runtime: str = "torch",
    provider: str | None = None,
    threads: int | None = None,
) -> Bench:
    """Time training steps side by side or, with another runtime, the latency of one picture.

    A profile predicts them instead. Several sizes make a sweep.
    """
    require(bool(archs), "name at least one architecture")
    archs, classes = _with_weights_files_read(archs, resolution, classes)
    is_tflite = any(str(arch).lower().endswith(".tflite") for arch in archs)
    serving = _serving("litert" if is_tflite and runtime == "torch" else runtime, provider, threads)
    for_latency = bool(serving.given()) or LatencyProfile.accepts(profile) or any(map(is_exported, archs))
    seconds = parsed("--max-seconds", units.duration, max_seconds) or (3 if for_latency else 10)
    share = parsed("--tolerance", units.within(units.share, units.ABOVE_ZERO), tolerance)

    def cases_of(arch: Arch, batch_sizes: Sequence[int]) -> list[Case]:
        spec = resolve_architecture(arch, "predicted from a profile") if profile else resolve(arch)
        if resolution is None and not has_own_size(arch) and (shared := _first_input(archs)):
            spec = with_input(spec, shared)
        specs = [spec] if resolution is None else [at_resolution(spec, size) for size in units.listed(resolution)]
        own = classes_for(arch, classes, archs)
        return [
            Case(s, Workload(resolution=s.resolution, batch_size=b, classes=own)) for s in specs for b in batch_sizes
        ]

    if for_latency:
        require(
            batch_size in (None, 1, "1") and not stages,
            "latency is for one picture. Leave out --batch-size and --stages",
        )
        subjects: list[Case | Path] = []
        for arch in archs:
            subjects += [Path(str(arch)).expanduser()] if is_exported(arch) else cases_of(arch, [DEFAULT_BATCH_SIZE])
        here = choose_runtime("cpu", "fp32").conditions()
        if profile:
            table = LatencyProfile.load(profile)  # type: ignore[arg-type]
            return Bench(here, [predict_latency(subject, table) for subject in subjects], serving=table.predicts_for)
        return Bench(here, measure_latencies(subjects, timed_in := serving_here(serving), seconds), serving=timed_in)
    target = Profile.load(profile) if profile else None  # type: ignore[arg-type]
    usual_batch = target.workload.batch_size if target else DEFAULT_BATCH_SIZE
    batch_sizes = [usual_batch] if batch_size is None else units.whole_numbers(batch_size)
    cases = [case for arch in archs for case in cases_of(arch, batch_sizes)]
    if target:
        require(not stages, "--stages needs a real timing; leave out --profile")
        target.refuse_other_settings(precision=precision, mode=mode)
        return Bench(target.conditions, [predict(case, target) for case in cases])
    chosen = choose_runtime(device, precision, mode)
    result = measure(cases, chosen, Sampling(share or (0.005 if chosen.on_gpu else 0.015), seconds, 12), stages)
    for warning in result.warnings:
        log.warning("%s", warning)
    return result


def _with_weights_files_read(
    archs: Sequence[Arch], resolution: object, classes: int | None
) -> tuple[tuple[Arch, ...], int | None]:
    """Each stands for its timm model, at its own size. The first also gives the number of classes."""
    found: list[Arch] = []
    for arch in archs:
        if is_weights_file(arch):
            file = read_weights_file(Path(str(arch)).expanduser())
            spec = replace(timm_spec(f"timm:{file.timm_name}"), name=str(arch))
            classes = classes or file.model.num_classes
            found.append(spec if resolution else at_resolution(spec, file.resolution(None)))
        else:
            found.append(arch)
    return tuple(found), classes or None


def _first_input(archs: Sequence[Arch]) -> InputSpec | None:
    """Of the first that has a size of its own. The others are timed at that, so that like is compared with like."""
    arch = next(filter(has_own_size, archs), None)
    if arch is None:
        return None
    if is_exported(arch):
        return file_predictor(Path(str(arch)).expanduser(), must_be_trained=False).shape.input
    return resolve(arch).input


def _serving(runtime: str, provider: str | None, threads: int | None) -> ServingOptions:
    """With nothing given in it if training steps are to be timed."""
    runtime = parsed("--runtime", units.one_of(RUNTIMES), runtime)
    return ServingOptions(runtime=None if runtime == "torch" else runtime, provider=provider, threads=threads)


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
    serving, space = _serving(runtime, provider, threads), _space(space, donor, resolution)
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
    serving, path = _serving(runtime, provider, threads), Path(folder).expanduser()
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
    serving = _serving("litert" if result.record.is_int8 else runtime, provider, threads)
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
