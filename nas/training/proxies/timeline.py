"""Where a worker's time went. On a GPU, activities overlap, and each moment is counted only once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# Overlapping time goes to the activity listed first, so proposing while the GPU trains counts as training.
ACTIVITIES = ("training", "scoring", "timing", "proposing")


class Timeline:
    def __init__(self) -> None:
        self._merged = {activity: np.empty((0, 2)) for activity in ACTIVITIES}
        self._recent: dict[str, list[tuple[float, float]]] = {activity: [] for activity in ACTIVITIES}

    def add(self, activity: str, start: float, end: float) -> None:
        """The times are on time.perf_counter()'s clock."""
        self._recent[activity].append((start, end))

    @contextmanager
    def during(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(activity, start, time.perf_counter())

    def totals(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        covered = np.empty((0, 2))
        for activity, recent in self._recent.items():
            self._merged[activity] = _union(self._merged[activity], np.reshape(recent, (-1, 2)))
            recent.clear()
            covered = _union(covered, self._merged[activity])
            totals[activity] = max(0.0, float(np.diff(covered).sum()) - sum(totals.values()))
        return totals


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Merge two arrays of (start, end) intervals into non-overlapping ones."""
    starts, ends = np.sort(np.vstack([first, second]), axis=0).T
    gaps = np.flatnonzero(starts[1:] > ends[:-1])
    return np.column_stack([np.r_[starts[:1], starts[gaps + 1]], np.r_[ends[gaps], ends[-1:]]])
