"""Deriving S, M and L."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas.api.resolving import Arch, classes_for, resolve_architecture, run_behind
from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.blocks import choices
from nas.display import Tabular
from nas.errors import require
from nas.files import PathLike
from nas.runs.conditions import Conditions
from nas.scaling.rule import scale_family, scale_to_budgets
from nas.units import numbers


@dataclass(frozen=True, repr=False)
class Family(Tabular):
    """`family["M"]` is an Architecture. The step times are set when it was sized to budgets."""

    sizes: dict[str, Architecture]
    step_ms: dict[str, float] | None = None
    conditions: Conditions | None = None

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
) -> Family:
    """Writes S.json, M.json and L.json to `out`, if given. A run's family stays within the size of its pictures.

    `step_ms` sizes the three to step-time budgets, measured here or predicted from `profile`.
    """
    base, run = resolve_architecture(arch, "scaled"), run_behind(arch)
    if max_resolution is not None:
        choices.resolution(max_resolution)
    elif run:
        max_resolution = max(base.resolution, run[0].record.plan.data.picture_size)
    if step_ms is None:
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
