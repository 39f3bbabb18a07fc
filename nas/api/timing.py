"""Timing models on this device, and profiling it for use elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from nas.api.resolving import Arch, at_resolution, classes_for, resolve, resolve_architecture
from nas.architecture.value import Architecture
from nas.device.runtime import choose_runtime, unless_out_of_memory
from nas.errors import require, require_positive
from nas.files import PathLike
from nas.progress import log
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Conditions, Workload
from nas.space.library import load_space
from nas.space.space import SearchSpace
from nas.timing.bench import Bench, Case, Measurement, measure
from nas.timing.meter import CAREFUL, Meter
from nas.timing.profile import Profile, load_profile, save_profile
from nas.timing.profiling import HELD_OUT_NETWORKS, make_profile
from nas.timing.timer import Effort, Estimate


def bench(
    *archs: Arch,
    batch_size: int | Sequence[int] | None = None,
    resolution: int | Sequence[int] | None = None,
    classes: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    mode: str | None = None,
    profile: Profile | PathLike | None = None,
    stages: bool = False,
    tolerance: float | None = None,
    max_seconds: float = 10,
) -> Bench:
    """Time training steps side by side, or predict them from a profile. Several sizes make a sweep."""
    require(bool(archs), "name at least one architecture")
    require_positive(tolerance=tolerance, max_seconds=max_seconds)
    target = load_profile(profile) if profile else None
    usual_batch = target.workload.batch_size if target else DEFAULT_BATCH_SIZE
    cases = []
    for arch in archs:
        spec = resolve_architecture(arch, "predicted from a profile") if target else resolve(arch)
        for size in _listed(resolution, spec.resolution):
            for batch in _listed(batch_size, usual_batch):
                workload = Workload(resolution=size, batch_size=batch, classes=classes_for(arch, classes, archs))
                cases.append(Case(at_resolution(spec, size), workload))
    if target:
        require(not stages, "--stages needs a real timing; leave out --profile")
        target.refuse_other_settings(precision=precision, mode=mode)
        return Bench(target.conditions, [_predict(case, target) for case in cases])
    runtime = choose_runtime(device, precision, mode)
    result = measure(cases, runtime, Effort(tolerance or (0.005 if runtime.on_gpu else 0.015), max_seconds, 12), stages)
    for warning in result.warnings:
        log.warning("%s", warning)
    return result


def _listed(given: int | Sequence[int] | None, default: int) -> Sequence[int]:
    return [default] if given is None else [given] if isinstance(given, int) else given


def _predict(case: Case, target: Profile) -> Measurement:
    assert isinstance(case.spec, Architecture)
    target.refuse_other_settings(batch_size=case.workload.batch_size)
    step_ms = target.step_ms(case.spec)
    try:
        target.refuse_if_too_large(case.spec)
    except MemoryError:
        return Measurement.of(case, status="out of memory")
    interval = Estimate(1, 1 / (1 + target.error_p95), 1 + target.error_p95).times(step_ms)
    return Measurement.of(case, interval, status="predicted", mode=target.conditions.mode)


def profile(
    space: SearchSpace | PathLike = "tiny",
    *,
    out: PathLike | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    resolution: int | None = None,
    classes: int = 10,
    device: str | None = None,
    precision: str | None = None,
    mode: str | None = None,
    family: bool = False,
    max_resolution: int | None = None,
    held_out: int = HELD_OUT_NETWORKS,
) -> Profile:
    """Profile this device for a space. `family` also covers what `scale` derives from its networks."""
    require(held_out >= 3, "--held-out must be at least 3")
    space = load_space(space)
    space = space if resolution is None else replace(space, resolution=resolution)
    workload = Workload(resolution=space.resolution, batch_size=batch_size, classes=classes)
    made = make_profile(space, workload, choose_runtime(device, precision, mode), family, max_resolution, held_out)
    if out is not None:
        save_profile(made, out)
    return made


def step_cost(
    base: Architecture,
    classes: int,
    batch_size: int | None,
    device: str | None,
    precision: str | None,
    mode: str | None,
    profile: Profile | PathLike | None,
) -> tuple[Callable[[Architecture], float], Conditions]:
    """The step time of networks scaled from `base`: infinite for one that does not fit in memory."""
    if profile:
        target = load_profile(profile)
        target.refuse_other_settings(batch_size=batch_size, precision=precision, mode=mode)
        conditions = target.conditions

        def step_ms(network: Architecture) -> float:
            target.refuse_if_too_large(network)
            return target.step_ms(network)
    else:
        runtime = choose_runtime(device, precision, mode)
        conditions = runtime.conditions()
        workload = Workload(resolution=base.resolution, batch_size=batch_size or DEFAULT_BATCH_SIZE, classes=classes)
        meter = cache(lambda: Meter(runtime, base, workload))

        def step_ms(network: Architecture) -> float:
            runtime.release_memory()
            return meter().step_ms(network, workload, CAREFUL)

    known: dict[str, float] = {}

    def cost(network: Architecture) -> float:
        if network.id not in known:
            known[network.id] = float("inf")
            with unless_out_of_memory():
                known[network.id] = step_ms(network)
        return known[network.id]

    return cost, conditions
