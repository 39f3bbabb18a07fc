"""Networks as rows of choice numbers, and those rows as features."""

from collections.abc import Sequence

import numpy as np

from nas.search.costs import CostFunction, Costs
from nas.space.space import Picks, SearchSpace

_SAMPLE = 100


class Encoding:
    def __init__(self, space: SearchSpace, cost: CostFunction) -> None:
        self._choices, self._cost = space.choices, cost
        self._sizes = np.array([len(values) for values in space.choices.values()])
        stages, kinds = zip(*(name.split(".") for name in space.choices), strict=True)
        self._levels = [_levels(kind, values) for kind, values in zip(kinds, space.choices.values(), strict=True)]
        self._of_kind = np.array([[kind == other for other in dict.fromkeys(kinds)] for kind in kinds], float)
        # A choice tends to act alike in neighbouring stages: a trend and a bend from the first stage to the last.
        depth = np.array([[int(stage.removeprefix("stage"))] for stage in stages]) - (len(space.stages) + 1) / 2
        self._by_depth = np.hstack([self._of_kind * depth, self._of_kind * (depth**2 - np.mean(depth**2))])
        # For each stage that can be dropped: the column of its layers, and its other columns.
        self._droppable = [
            (place, [other for other, stage in enumerate(stages) if stage == stages[place] and other != place])
            for place, (kind, values) in enumerate(zip(kinds, space.choices.values(), strict=True))
            if kind == "layers" and values[0] == 0
        ]
        sample = self.random(np.random.default_rng(0), _SAMPLE)
        self._norms = [
            (view.mean(axis=0), view.std(axis=0) + 1e-6) for view in self._raw_views(sample, self.cost(sample))
        ]

    def rows(self, candidates: Sequence[Picks]) -> np.ndarray:
        return np.array([[values.index(picks[name]) for name, values in self._choices.items()] for picks in candidates])

    def picks(self, rows: np.ndarray) -> list[Picks]:
        choices = self._choices.items()
        return [{name: values[n] for (name, values), n in zip(choices, row, strict=True)} for row in rows.tolist()]

    def cost(self, rows: np.ndarray) -> Costs:
        return self._cost(self.picks(rows))

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self._sizes, size=(count, len(self._sizes)))

    def neighbours(self, row: np.ndarray) -> np.ndarray:
        """One choice changed. In a long list of values, only to those nearby."""
        changes = [
            (place, value)
            for place, size in enumerate(self._sizes)
            for value in range(max(0, row[place] - 2), min(size, row[place] + 3))
            if value != row[place]
        ]
        rows = np.tile(row, (len(changes), 1))
        rows[np.arange(len(changes)), [place for place, _ in changes]] = [value for _, value in changes]
        return rows

    def views(self, rows: np.ndarray, costs: Costs) -> list[np.ndarray]:
        raw = self._raw_views(rows, costs)
        return [
            (view - mean) / spread / np.sqrt(len(mean)) for view, (mean, spread) in zip(raw, self._norms, strict=True)
        ]

    def _raw_views(self, rows: np.ndarray, costs: Costs) -> list[np.ndarray]:
        choices = np.column_stack([levels[column] for levels, column in zip(self._levels, rows.T, strict=True)])
        for layers, others in self._droppable:
            choices[np.ix_(rows[:, layers] == 0, others)] = 0  # a dropped stage's choices mean nothing
        trends = np.hstack([choices @ self._by_depth, choices**2 @ self._of_kind])
        return [np.log(np.column_stack(costs)), choices @ self._of_kind, trends, choices]


def _levels(kind: str, values: Sequence[object]) -> np.ndarray:
    """Sizes on a log scale, since each doubling matters about as much as the last; the rest by their order."""
    numbers = np.arange(len(values), dtype=float)
    if kind in ("kernel", "expansion", "channels", "layers"):
        numbers = np.log(np.array(values, float) + (kind == "layers"))
    return (numbers - numbers.mean()) / numbers.std()
