"""Deriving S, M and L."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nas.api.resolving import Arch, classes_for, resolve_architecture, run_behind
from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.blocks import choices
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.display import Tabular
from nas.errors import UserError, require
from nas.files import PathLike
from nas.runs.conditions import Conditions
from nas.runs.result import SearchResult
from nas.scaling.growth import Growth
from nas.scaling.rule import scale_family, scale_to_budgets
from nas.units import numbers, seconds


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
) -> Family:
    """Writes S.json, M.json and L.json to `out`, if given. A run's family stays within the size of its pictures.

    `step_ms` sizes the three to step-time budgets, measured here or predicted from `profile`. With the `data`
    that a run searched on, each step of growth is chosen by training it briefly, for up to `time`.
    """
    base, run = resolve_architecture(arch, "scaled"), run_behind(arch)
    if max_resolution is not None:
        choices.resolution(max_resolution)
    elif run:
        max_resolution = max(base.resolution, run[0].record.plan.data.picture_size)
    require(data is not None or time is None, "--time is for measured scaling, so it needs --data")
    if data is not None:
        if run is None or step_ms is not None or profile is not None:
            raise UserError("--data grows the result of a search. Give a RUN, and leave out --step-ms and --profile")
        settings = (device, precision or run[0].record.plan.trained_on.precision, mode)
        family = _measured(
            run[0],
            base if run[1] else None,
            data,
            reading or DataOptions(),
            settings,
            max_resolution or base.resolution,
            time,
        )
    elif step_ms is None:
        require(profile is None, "--profile is for sizing the family to budgets; add --step-ms, such as 20,40,80")
        family = Family(scale_family(base, max_resolution))
    else:
        from nas.costs.step_cost import step_cost  # needs torch, which plain scaling does not

        batch_size = batch_size or (run[0].record.plan.target.batch_size if run and not profile else None)
        cost, conditions = step_cost(base, classes_for(arch, classes), batch_size, device, precision, mode, profile)
        sizes = scale_to_budgets(base, numbers(step_ms), cost, max_resolution)
        family = Family(sizes, {size: cost(network) for size, network in sizes.items()}, conditions)
    if out is not None:
        for size, architecture in family.sizes.items():
            save_architecture(architecture, Path(out).expanduser() / f"{size}.json")
    return family


def _measured(
    run: SearchResult,
    start: Architecture | None,
    data: DataSource,
    reading: DataOptions,
    device_settings: tuple[str | None, str | None, str | None],
    max_resolution: int,
    time: float | str | None,
) -> Family:
    # These need torch, which the fixed rule does not.
    from nas.device.runtime import choose_runtime
    from nas.models.donor import load_donor
    from nas.search.growth import measure_growth, starting_point

    images, runtime = load(discover(data, reading), reading), choose_runtime(*device_settings)
    start, donor = start or starting_point(run), load_donor(run.record.plan.donor)
    growth = measure_growth(run, start, images, runtime, donor, max_resolution, None if time is None else seconds(time))
    sizes = {size: replace(step.architecture, name=f"{start.name}-{size}") for size, step in growth.sizes.items()}
    return Family(sizes, {size: step.step_ms for size, step in growth.sizes.items()}, runtime.conditions(), growth)
