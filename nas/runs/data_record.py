"""The description of a dataset that `nas data` prints and that runs and models keep."""

from dataclasses import dataclass, field
from typing import Any

from nas.display import Tabular


@dataclass(frozen=True)
class SkippedFile:
    path: str
    reason: str


@dataclass(frozen=True)
class Duplicate:
    """Files with identical pixels."""

    paths: list[str]
    classes: list[str]
    splits: list[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class DataSummary(Tabular):
    source: str
    fingerprint: str
    classes: dict[str, int]
    splits: dict[str, int]
    sizes: dict[str, tuple[int, int]]  # width and height of the smallest, median and largest
    picture_size: int  # median short side
    imbalance: float
    majority_accuracy: float
    skipped: list[SkippedFile]
    unlabelled: int
    ignored: int
    duplicates: list[Duplicate]
    warnings: list[str]
    flags: list[str] = field(default_factory=list)  # the command-line flags that it was read with

    @property
    def headline(self) -> str:
        splits = ", ".join(f"{number:,} {split}" for split, number in self.splits.items())
        left_out = f"; {self.unlabelled:,} unlabelled left out" if self.unlabelled else ""
        return (
            f"{sum(self.splits.values()):,} pictures of about {self.picture_size} px in {len(self.classes):,} classes "
            f"({splits}){left_out}"
        )

    def _headline(self) -> str:
        return self.headline

    def _rows(self) -> list[dict[str, Any]]:
        return [{"class": name, "pictures": number} for name, number in self.classes.items()]
