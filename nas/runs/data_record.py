"""The description of a dataset that `nas data` prints and that runs and models keep."""

from dataclasses import dataclass, field
from typing import Any

from nas.architecture.input import InputSpec, PixelFormat
from nas.common.display import Tabular
from nas.tasks import CLASSIFICATION, TASKS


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


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """Of the training split. Each is empty where it does not apply."""

    mean: tuple[float, ...] = ()  # of each channel of full-depth pictures
    std: tuple[float, ...] = ()
    value_range: tuple[float, float] = (0.0, 1.0)
    output_offset: tuple[float, ...] = ()  # see Task.output_scale()
    output_factor: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class DataSummary(Tabular):
    source: str
    fingerprint: str
    classes: dict[str, int]
    splits: dict[str, int]
    sizes: dict[str, tuple[int, int]]  # width and height of the smallest, median and largest
    picture_size: int  # median short side
    imbalance: float
    majority_accuracy: float  # the score of a model that ignores the picture
    skipped: list[SkippedFile]
    unlabelled: int
    ignored: int
    duplicates: list[Duplicate]
    warnings: list[str]
    flags: list[str] = field(default_factory=list)  # the command-line flags that it was read with
    task: str = CLASSIFICATION  # for the others, `classes` holds the labels or the targets
    pixels: PixelFormat = PixelFormat()
    input: InputSpec | None = None  # what the pictures were brought to
    statistics: Statistics = Statistics()
    missing_values: int = 0  # NaN and no-data values, which were filled in
    leaks: list[str] = field(default_factory=list)  # the warnings that bear on every accuracy
    near_copies: int | None = None  # pictures that are an altered copy of another. Release 0.2 did not look
    # The pictures in each split, counting a group or a set of relatives once.
    independent: dict[str, int] = field(default_factory=dict)

    def independent_in(self, split: str) -> int:
        return self.independent.get(split, self.splits[split])

    @property
    def headline(self) -> str:
        splits = ", ".join(f"{number:,} {split}" for split, number in self.splits.items())
        left_out = f"; {self.unlabelled:,} unlabelled left out" if self.unlabelled else ""
        pixels = "" if self.pixels == PixelFormat() else f", {self.pixels},"
        outputs = f"{'in' if self.task == CLASSIFICATION else 'with'} {len(self.classes):,} {TASKS[self.task].outputs}"
        total = sum(self.splits.values())
        return f"{total:,} pictures of about {self.picture_size} px{pixels} {outputs} ({splits}){left_out}"

    def changes_from(self, before: "DataSummary") -> list[str]:
        if before.fingerprint == self.fingerprint:
            return []
        if before.pixels != self.pixels and self.pixels.contrasting_ground:
            return ["light shapes on transparency now go on a dark ground, which changes its pictures and splits"]
        if before.near_copies != self.near_copies and before.classes == self.classes:
            return ["its pictures or splits differ (near-copies, a clip's frames and groups now stay in one split)"]
        if before.headline != self.headline:
            return [f"the data was {before.headline}, now {self.headline}"]
        return ["the data has other pictures, labels or splits"]

    def _headline(self) -> str:
        return self.headline

    def _rows(self) -> list[dict[str, Any]]:
        return [{"class": name, "pictures": number} for name, number in self.classes.items()]
