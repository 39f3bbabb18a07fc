"""Timing models side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from nas.api.resolving import Arch, at_resolution, classes_for, has_own_size, resolve, resolve_architecture
from nas.api.settings import serving_in
from nas.architecture.input import InputSpec
from nas.architecture.specs import is_weights_file, with_input
from nas.common import units
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.options import parsed
from nas.common.progress import log
from nas.device.runtime import Runtime, choose_runtime
from nas.inference.predictors import file_predictor, is_exported
from nas.models.build import timm_spec
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Workload
from nas.timing.bench import Bench, Case, measure, predict
from nas.timing.latency.bench import measure_latencies, predict_latency
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.timer import serving_here
from nas.timing.profile import Profile
from nas.timing.serving import ServingOptions
from nas.timing.timer import Sampling
from nas.transfer.weights_file import read_weights_file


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
    serving = serving_in("litert" if is_tflite and runtime == "torch" else runtime, provider, threads)
    for_latency = bool(serving.given()) or LatencyProfile.accepts(profile) or any(map(is_exported, archs))
    seconds = parsed("--max-seconds", units.duration, max_seconds) or (3 if for_latency else 10)
    share = parsed("--tolerance", units.within(units.share, units.ABOVE_ZERO), tolerance)
    cases_of = partial(_cases, beside=archs, resolution=resolution, classes=classes, is_predicted=bool(profile))
    if for_latency:
        require(
            batch_size in (None, 1, "1") and not stages,
            "latency is for one picture. Leave out --batch-size and --stages",
        )
        return _latencies(archs, cases_of, profile, serving, seconds)

    target = Profile.load(profile) if profile else None  # type: ignore[arg-type]
    usual_batch = target.workload.batch_size if target else DEFAULT_BATCH_SIZE
    batch_sizes = [usual_batch] if batch_size is None else units.whole_numbers(batch_size)
    cases = [case for arch in archs for case in cases_of(arch, batch_sizes)]
    if target:
        require(not stages, "--stages needs a real timing; leave out --profile")
        target.refuse_other_settings(precision=precision, mode=mode)
        return Bench(target.conditions, [predict(case, target) for case in cases])
    return _step_times(cases, choose_runtime(device, precision, mode), share, seconds, stages)


def _cases(
    arch: Arch,
    batch_sizes: Sequence[int],
    *,
    beside: Sequence[Arch],
    resolution: int | Sequence[int] | str | None,
    classes: int | None,
    is_predicted: bool,
) -> list[Case]:
    """One for each resolution and batch size. `beside` holds everything that is timed, `arch` included."""
    spec = resolve_architecture(arch, "predicted from a profile") if is_predicted else resolve(arch)
    if resolution is None and not has_own_size(arch) and (shared := _first_input(beside)):
        spec = with_input(spec, shared)
    specs = [spec] if resolution is None else [at_resolution(spec, size) for size in units.listed(resolution)]
    own_classes = classes_for(arch, classes, beside)
    return [
        Case(each, Workload(resolution=each.resolution, batch_size=batch_size, classes=own_classes))
        for each in specs
        for batch_size in batch_sizes
    ]


def _latencies(
    archs: Sequence[Arch],
    cases_of: Callable[[Arch, Sequence[int]], list[Case]],
    profile: Profile | LatencyProfile | PathLike | None,
    options: ServingOptions,
    seconds: float,
) -> Bench:
    subjects: list[Case | Path] = []
    for arch in archs:
        subjects += [Path(str(arch)).expanduser()] if is_exported(arch) else cases_of(arch, [DEFAULT_BATCH_SIZE])
    here = choose_runtime("cpu", "fp32").conditions()
    if profile:
        table = LatencyProfile.load(profile)  # type: ignore[arg-type]
        return Bench(here, [predict_latency(subject, table) for subject in subjects], serving=table.predicts_for)
    serving = serving_here(options)
    return Bench(here, measure_latencies(subjects, serving, seconds), serving=serving)


def _step_times(
    cases: Sequence[Case], runtime: Runtime, tolerance: float | None, seconds: float, stages: bool
) -> Bench:
    usual_tolerance = 0.005 if runtime.on_gpu else 0.015
    sampling = Sampling(tolerance=tolerance or usual_tolerance, seconds=seconds, min_rounds=12)
    result = measure(cases, runtime, sampling, stages)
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
