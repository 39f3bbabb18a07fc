"""Deriving S, M and L."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nas.api.resolving import Arch, classes_for, resolve_architecture, run_behind
from nas.api.settings import serving_options
from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.blocks import choices
from nas.common import units
from nas.common.display import Tabular
from nas.common.errors import UserError, require
from nas.common.files import PathLike
from nas.common.options import parsed
from nas.common.overwriting import document_of, refuse_to_destroy
from nas.costs.built_in import LATENCY, SERVING_COSTS
from nas.costs.reward import Objective
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Conditions, Workload
from nas.runs.result import SearchResult
from nas.scaling.growth import Growth
from nas.scaling.rule import GROWTH, scale_to_budgets, scale_within
from nas.timing.custom import cost_functions, measure_costs
from nas.timing.serving import ServingOptions, costs_of_run, rescored


@dataclass(frozen=True, repr=False)
class Family(Tabular):
    """`family["M"]` is an Architecture. The step times are set when it was sized to budgets."""

    sizes: dict[str, Architecture]
    step_ms: dict[str, float] | None = None
    conditions: Conditions | None = None
    growth: Growth | None = None  # from measured scaling

    def __getitem__(self, size: str) -> Architecture:
        return self.sizes[size]

    def _headline(self) -> str:
        return "; ".join(f"{size} {network.id} at {network.resolution} px" for size, network in self.sizes.items())

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                "size": size,
                "id": network.id,
                "resolution": network.resolution,
                "stages": str(network),
                "step_ms": (self.step_ms or {}).get(size),
            }
            for size, network in self.sizes.items()
        ]


def scale(
    arch: Arch,
    *,
    out: PathLike | None = None,
    max_resolution: int | None = None,
    step_ms: Sequence[float] | str | None = None,
    batch_size: int | None = None,
    classes: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    mode: str | None = None,
    profile: PathLike | None = None,
    data: DataSource = None,
    time: float | str | None = None,
    reading: DataOptions | None = None,
    force: bool = False,
    min_step_ms: float | None = None,
    **keywords: Any,
) -> Family:
    """Writes S.json, M.json and L.json to `out`, if given. A run's family stays within the size of its pictures.

    `step_ms` sizes the three to step-time budgets, measured here or predicted from `profile`. With the `data`
    that a run searched on, each step of growth is chosen by training it briefly, for up to `time`, and growth goes
    on at least until a training step takes `min_step_ms`. The keywords are the fields of ServingOptions. They, and a
    run's own limits on serving, hold for all three sizes.
    """
    serving = serving_options(keywords)
    run, trial = _run_within(arch, serving)
    base = run.winner if run and not trial else resolve_architecture(arch, "scaled")
    require(serving.latency_weight is None or bool(run), "--latency-weight chooses among a search's trials. Give a RUN")
    paths = _paths_to_write(out, force)
    classes = classes_for(arch, classes)
    broken_limit = _serving_limits(base, run, serving, classes)
    max_resolution = parsed("--max-resolution", choices.resolution, max_resolution)
    if run and not max_resolution:
        max_resolution = max(base.resolution, run.record.plan.data.picture_size)
    require(
        data is not None or (time is None and min_step_ms is None),
        "--time and --min-step-ms are for measured scaling, so they need --data",
    )

    if data is not None:
        if run is None or step_ms is not None or profile is not None:
            raise UserError("--data grows the result of a search. Give a RUN, and leave out --step-ms and --profile")
        family = _measured(
            run,
            start=base if trial else None,
            data=data,
            reading=reading or DataOptions(),
            device_settings=(device, precision or run.record.plan.trained_on.precision, mode),
            max_resolution=max_resolution or base.resolution,
            seconds=parsed("--time", units.seconds, time),
            min_step_ms=parsed("--min-step-ms", units.within(units.number, 0), min_step_ms or 0),
        )
    elif step_ms is not None:
        from nas.timing.steps.step_cost import step_cost  # needs torch, which plain scaling does not

        batch_size = parsed("--batch-size", units.count, batch_size)
        if run and not batch_size and not profile:
            batch_size = run.record.plan.target.batch_size
        cost, conditions = step_cost(base, classes, batch_size, device, precision, mode, profile)
        sizes = scale_to_budgets(base, parsed("--step-ms", units.numbers, step_ms), cost, max_resolution, broken_limit)
        family = Family(sizes, {size: cost(network) for size, network in sizes.items()}, conditions)
    else:
        require(profile is None, "--profile is for sizing the family to budgets; add --step-ms, such as 20,40,80")
        family = Family(scale_within(base, broken_limit, max_resolution))

    for size, path in paths.items():
        save_architecture(family[size], path)
    return family


def _run_within(arch: Arch, serving: ServingOptions) -> tuple[SearchResult | None, str]:
    """The run that ARCH names, if any, ranked again under these limits, and the trial in it, if one is named."""
    found = run_behind(arch)
    if found is None:
        return None, ""
    run, trial = found
    if serving.given():
        run = rescored(run, serving)
        require(bool(trial or run.best), f"no trial of {run.folder} is within these limits")
    return run, trial


def _paths_to_write(out: PathLike | None, force: bool) -> dict[str, Path]:
    """By size. A file that is in the way is refused now, before any work is done."""
    if out is None:
        return {}
    paths = {size: Path(out).expanduser() / f"{size}.json" for size in GROWTH}
    for path in paths.values():
        refuse_to_destroy(path, document_of("architecture"), force)
    return paths


def _serving_limits(
    base: Architecture, run: SearchResult | None, serving: ServingOptions, classes: int
) -> Callable[[Architecture], str | None]:
    """A function that names the limit on serving that a network breaks, if any."""
    objective = run.objective if run else serving.applied_to(Objective())
    names = [name for name in SERVING_COSTS if name in objective.limits]
    if run:
        costs = costs_of_run(run.record.plan, run.folder, names)
    elif LATENCY in names:
        from nas.timing.latency.timer import LatencyTimer, serving_here  # needs torch, which plain scaling does not

        costs = cost_functions(names, LatencyTimer(serving_here(serving), base))
    else:
        costs = cost_functions(names)
    workload = Workload(resolution=base.resolution, batch_size=DEFAULT_BATCH_SIZE, classes=classes)
    is_accepted = bool(run and run.best and run.best.id == base.id)  # timing it again could put it just over

    def broken_limit(network: Architecture) -> str | None:
        if is_accepted and network.id == base.id:
            return None
        return objective.broken_limit(0, None, measure_costs(costs, network, workload))

    return broken_limit


def _measured(
    run: SearchResult,
    start: Architecture | None,
    data: DataSource,
    reading: DataOptions,
    device_settings: tuple[str | None, str | None, str | None],
    max_resolution: int,
    seconds: float | None,
    min_step_ms: float,
) -> Family:
    # These need torch, which the fixed rule does not.
    from nas.device.runtime import choose_runtime
    from nas.search.growth import measure_growth, starting_point
    from nas.search.resume import as_resumed, pixels_of
    from nas.transfer.donor import load_donor

    reading = as_resumed(reading, run.record)
    runtime = choose_runtime(*device_settings)
    images = load(discover(data, reading), reading, pixels=pixels_of(run.record, reading))
    start = start or starting_point(run)
    donor = load_donor(run.record.plan.donor)
    growth = measure_growth(run, start, images, runtime, donor, max_resolution, seconds, min_step_ms)
    sizes = {size: replace(step.architecture, name=f"{start.name}-{size}") for size, step in growth.sizes.items()}
    return Family(sizes, {size: step.step_ms for size, step in growth.sizes.items()}, runtime.conditions(), growth)
