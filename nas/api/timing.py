"""Timing models on this device, and profiling it for use elsewhere."""

from collections.abc import Sequence
from dataclasses import replace

from nas import units
from nas.api.resolving import Arch, at_resolution, classes_for, resolve, resolve_architecture
from nas.costs.bench import Bench, Case, measure, predict
from nas.costs.profile import Profile, load_profile, save_profile
from nas.costs.profiling import HELD_OUT_NETWORKS, make_profile
from nas.costs.timer import Sampling
from nas.device.runtime import choose_runtime
from nas.errors import require, require_positive
from nas.files import PathLike
from nas.progress import log
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Workload
from nas.space.library import load_space
from nas.space.space import SearchSpace


def bench(
    *archs: Arch,
    batch_size: int | Sequence[int] | str | None = None,
    resolution: int | Sequence[int] | str | None = None,
    classes: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    mode: str | None = None,
    profile: Profile | PathLike | None = None,
    stages: bool = False,
    tolerance: float | str | None = None,
    max_seconds: float | str = 10,
) -> Bench:
    """Time training steps side by side, or predict them from a profile. Several sizes make a sweep."""
    require(bool(archs), "name at least one architecture")
    tolerance, max_seconds = None if tolerance is None else units.share(tolerance), units.seconds(max_seconds)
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
        return Bench(target.conditions, [predict(case, target) for case in cases])
    runtime = choose_runtime(device, precision, mode)
    result = measure(
        cases, runtime, Sampling(tolerance or (0.005 if runtime.on_gpu else 0.015), max_seconds, 12), stages
    )
    for warning in result.warnings:
        log.warning("%s", warning)
    return result


def _listed(given: int | Sequence[int] | str | None, default: int) -> Sequence[int]:
    return [default] if given is None else units.whole_numbers(given)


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
