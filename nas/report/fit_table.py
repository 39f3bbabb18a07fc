"""The columns of a fit's table, in its report."""

from typing import NamedTuple

from nas.common.progress import count, duration
from nas.costs.built_in import FLASH, RAM
from nas.runs.fits.record import FittedModel
from nas.runs.fits.result import FitResult


class Cell(NamedTuple):
    value: float | str | None  # that the column is sorted by
    text: str


def fit_cells(result: FitResult, model: FittedModel) -> dict[str, Cell]:
    """By their columns' titles."""
    latency, size = result.latency_text(model), result.file_bytes(model)
    cells = {
        "model": Cell(model.name, model.name.removeprefix("timm:")),
        "kind": Cell(model.kind, model.kind),
        "validation": _number(model.accuracy, ".1%"),
        "test": _number(model.test_accuracy, ".1%"),
        "latency ms": Cell(result.cost(model), latency) if latency else Cell(None, "-"),
        "params": Cell(model.params, count(model.params)),
        "MB": _number(size and size / 1e6, ".2f"),
    }
    if result.record.is_int8:
        cells["RAM kB"] = _number(model.costs.get(RAM), ",.0f")
        cells["flash kB"] = _number(model.costs.get(FLASH), ",.0f")
    cells["px"] = _number(model.resolution, "d")
    cells["step ms"] = Cell(model.step_ms, result.step_text(model, 1) or "-")
    cells["trained"] = Cell(model.seconds, duration(model.seconds))
    return cells


def _number(value: float | None, form: str) -> Cell:
    return Cell(value, "-" if value is None else format(value, form))
