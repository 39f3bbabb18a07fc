"""Networks as rows of choice indices, and those rows as the features that the surrogate model sees."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nas.search.samplers.cost_model import Predicted
from nas.search.samplers.surrogate import STEP_TIME_PRIOR, Surrogate
from nas.space.derived import expected_damage
from nas.space.space import OVERALL, Picks, SearchSpace

CostPredictor = Callable[[Sequence[Picks]], Predicted]

_SAMPLE = 100  # random networks, by which the features are standardised


class Encoding:
    def __init__(self, space: SearchSpace, cost: CostPredictor) -> None:
        self._choices, self._cost = space.choices, cost
        self._damage = list(map(np.array, expected_damage(space))) if space.is_cuts else []
        self._step_errors: Surrogate | None = None
        self._sizes = np.array([len(values) for values in space.choices.values()])
        self._is_unordered = [_is_unordered(values) for values in space.choices.values()]
        features = [
            (column, name.split(".")[0], key, levels)
            for column, (name, values) in enumerate(space.choices.items())
            for key, levels in _features(name.split(".")[1], values).items()
        ]
        self._columns, stages, keys, self._levels = zip(*features, strict=True)
        self._by_key = np.array([[key == other for other in dict.fromkeys(keys)] for key in keys], float)
        # A choice tends to act alike in neighbouring stages, so it also gets a linear and a quadratic trend with depth.
        middle = (len(space.stages) + 1) / 2
        depth = np.array([[0 if stage == OVERALL else int(stage.removeprefix("stage")) - middle] for stage in stages])
        self._by_depth = np.hstack([self._by_key * depth, self._by_key * (depth**2 - np.mean(depth**2))])
        # For each stage that can be dropped: the column of its layers, and its other features.
        self._droppable = [
            (column, [index for index, other in enumerate(features) if other[1] == stage and other[0] != column])
            for column, stage, key, _ in features
            if key == "layers" and space.choices[f"{stage}.layers"][0] == 0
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

    def cost(self, rows: np.ndarray) -> Predicted:
        costs = self._cost(self.picks(rows))
        if self._step_errors is None:
            return costs
        factor = np.exp(self._step_errors.predict(self.views(rows, costs))[0])
        return costs._replace(cost=replace(costs.cost, step_ms=costs.cost.step_ms * factor))

    def damage(self, rows: np.ndarray) -> np.ndarray:
        """For cuts of a donor, the expected rise in the log of its error rate."""
        return sum((each[rows[:, column]] for column, each in enumerate(self._damage)), np.zeros(len(rows)))

    def learn_step_times(self, rows: np.ndarray, step_ms: np.ndarray) -> None:
        """Correct the predicted step times by a model of their errors, for when time does not follow the counts."""
        costs = self._cost(self.picks(rows))
        errors = np.log(step_ms / costs.cost.step_ms)
        self._step_errors = Surrogate(self.views(rows, costs), errors, np.zeros(len(rows)), STEP_TIME_PRIOR)

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self._sizes, size=(count, len(self._sizes)))

    def neighbours(self, row: np.ndarray) -> np.ndarray:
        """The rows that differ in one choice. In a long list of values, only nearby ones are tried."""
        changes = [
            (place, value)
            for place, size in enumerate(self._sizes)
            for value in range(size)
            if value != row[place] and (abs(value - row[place]) <= 2 or self._is_unordered[place])
        ]
        rows = np.tile(row, (len(changes), 1))
        rows[np.arange(len(changes)), [place for place, _ in changes]] = [value for _, value in changes]
        return rows

    def views(self, rows: np.ndarray, costs: Predicted) -> list[np.ndarray]:
        """Four standardised feature groups: log costs, each kind of choice summed over stages, trends, raw choices."""
        raw = self._raw_views(rows, costs)
        return [
            (view - mean) / spread / np.sqrt(len(mean)) for view, (mean, spread) in zip(raw, self._norms, strict=True)
        ]

    def _raw_views(self, rows: np.ndarray, costs: Predicted) -> list[np.ndarray]:
        choices = np.column_stack([levels[rows[:, n]] for levels, n in zip(self._levels, self._columns, strict=True)])
        for layers, others in self._droppable:
            choices[np.ix_(rows[:, layers] == 0, others)] = 0  # a dropped stage's choices mean nothing
        trends = np.hstack([choices @ self._by_depth, choices**2 @ self._by_key])
        size = np.log(np.column_stack([costs.cost.step_ms, costs.cost.params, costs.block_macs.clip(1)]))
        size = np.column_stack([size, self.damage(rows)]) if self._damage else size
        return [size, choices @ self._by_key, trends, choices]


def _is_unordered(values: Sequence[object]) -> bool:
    return any(isinstance(value, str) for value in values)


def _features(key: str, values: Sequence[object]) -> dict[str, np.ndarray]:
    """For each feature of a choice, the standardised level of each of its values."""
    if key == "layers":  # there may be none
        features = {key: np.log(np.array(values, float) + 1)}
    elif key in ("kernel", "expansion", "channels", "resolution"):  # each doubling matters about as much as the last
        features = {key: np.log(np.array(values, float))}
    elif len(values) > 2 and _is_unordered(values):
        features = {f"{key}={value}": levels for value, levels in zip(values, np.eye(len(values)), strict=True)}
    else:
        features = {key: np.arange(len(values), dtype=float)}
    return {name: (levels - levels.mean()) / levels.std() for name, levels in features.items()}
