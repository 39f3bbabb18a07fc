"""Runs and models side by side."""

from dataclasses import dataclass, field, replace
from typing import Any

from nas.common.display import Tabular
from nas.common.files import to_plain
from nas.costs.timed import Intervals
from nas.runs.conditions import Conditions, Serving
from nas.statistics.intervals import paired_difference


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    kind: str  # run, model, or an exported file's suffix
    accuracy: float | None = None
    measured_on: str = ""  # which pictures `accuracy` is for
    difference: float | None = None  # from the first model, on the same pictures, with its 95% interval
    difference_low: float | None = None
    difference_high: float | None = None
    params: int
    step_ms: float | None = None
    latency_ms: float | None = None
    intervals: Intervals = field(default_factory=dict)  # of those two

    def against(self, first: "Row", own_samples: list[float], first_samples: list[float]) -> "Row":
        gap = paired_difference((self.accuracy or 0) - (first.accuracy or 0), own_samples, first_samples)
        return replace(self, difference=gap.value, difference_low=gap.low, difference_high=gap.high)


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    """Step times and latencies are all measured anew, on this machine, so that they can be compared."""

    rows: list[Row]
    conditions: Conditions | None
    serving: Serving | None
    warnings: list[str]

    def _headline(self) -> str:
        return ", ".join(row.name for row in self.rows)

    def _rows(self) -> list[dict[str, Any]]:
        return list(map(to_plain, self.rows))


def differences(names: list[str], fingerprints: list[str], hardware: list[Conditions | None]) -> list[str]:
    """Warnings about what the things compared do not have in common."""
    warnings = []
    if other := [name for name, each in zip(names, fingerprints, strict=True) if each != fingerprints[0]]:
        warnings.append(f"{names[0]} and {', '.join(other)} were trained on different data or splits")
    known = {name: conditions for name, conditions in zip(names, hardware, strict=True) if conditions}
    if len({str(conditions.comparable()) for conditions in known.values()}) > 1:
        places = "; ".join(f"{name} on {conditions}" for name, conditions in known.items())
        warnings.append(f"they were made on different hardware or settings: {places}")
    return warnings
