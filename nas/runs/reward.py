"""What a search maximises: A · S^w · P^v, within the user's limits."""

import math
from dataclasses import dataclass

from nas.errors import require, require_positive


@dataclass(frozen=True)
class Cost:
    step_ms: float
    params: int


@dataclass(frozen=True, kw_only=True)
class Objective:
    w: float = -0.07
    v: float = -0.05
    max_params: float | None = None
    max_step_ms: float | None = None
    min_accuracy: float | None = None

    def __post_init__(self) -> None:
        for flag, exponent in (("--w", self.w), ("--v", self.v)):
            require(-10 <= exponent <= 0, f"{flag} must be from -10 to 0, not {exponent}: above 0 it would reward cost")
        require_positive(max_params=self.max_params, max_step_ms=self.max_step_ms)
        require(
            self.min_accuracy is None or 0 < self.min_accuracy <= 1,
            f"--min-accuracy is a share from 0 to 1, such as 0.85, not {self.min_accuracy}",
        )

    def log_cost_factor(self, cost: Cost, baseline: Cost) -> float:
        return self.w * math.log(cost.step_ms / baseline.step_ms) + self.v * math.log(cost.params / baseline.params)

    def reward(self, accuracy: float, cost: Cost, baseline: Cost) -> float:
        """S and P are divided by the baseline's, so the baseline's reward is its accuracy."""
        return accuracy * math.exp(self.log_cost_factor(cost, baseline))

    def merit(self, accuracy: float, cost: Cost, baseline: Cost) -> float:
        """What ranks networks: the reward, or with an accuracy bar, cheapness above it and nearness below it."""
        if self.min_accuracy is None:
            return self.reward(accuracy, cost, baseline)
        if accuracy < self.min_accuracy:
            return accuracy - self.min_accuracy
        return self.reward(1 if self.w or self.v else accuracy, cost, baseline)

    def broken_limit(self, params: float, step_ms: float | None = None) -> str | None:
        if self.max_params is not None and params > self.max_params:
            return f"{params:,.0f} parameters is over --max-params {self.max_params:,.0f}"
        if self.max_step_ms is not None and step_ms is not None and step_ms > self.max_step_ms:
            return f"{step_ms:.3g} ms a step is over --max-step-ms {self.max_step_ms:g}"
        return None
