"""Labelled pictures of one shape, as training and scoring take them. No torch."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from nas.architecture.input import InputSpec
from nas.data.pictures.pixels import Shape
from nas.tasks import CLASSIFICATION, TASKS
from nas.tasks.task import Task


class Store(Protocol):
    """An array of pictures, or anything that gives them as one does."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Examples:
    """Labelled pictures of one shape, read on demand."""

    store: Store
    rows: np.ndarray
    labels: np.ndarray  # class numbers, or a row of targets for each picture
    shape: Shape
    task: Task = TASKS[CLASSIFICATION]
    units: np.ndarray | None = None  # as Dataset.units
    digests: np.ndarray | None = None

    @property
    def input(self) -> InputSpec:
        return self.shape.input

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(self.store[self.rows[positions]])

    def part(self, positions: slice | np.ndarray) -> "Examples":
        units = None if self.units is None else self.units[positions]
        digests = None if self.digests is None else self.digests[positions]
        return replace(self, rows=self.rows[positions], labels=self.labels[positions], units=units, digests=digests)

    def in_memory(self) -> "Examples":
        """For a process that cannot see the cache."""
        rows = np.arange(len(self))
        return replace(self, store=self.read(rows), rows=rows)
