"""What a search maximises: A · S^w · P^v, times any of the user's own cost terms, within the user's limits."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nas.costs.built_in import BUILT_IN_COSTS, FLASH, LATENCY, RAM


@dataclass(frozen=True)
class Cost:
    """The costs of one network or, with an array in each field, of many."""

    step_ms: Any
    params: Any
    custom: dict[str, Any] = field(default_factory=dict, hash=False)  # serving costs, and those from register_cost()

    def by_name(self) -> dict[str, Any]:
        """The known costs by name. The step time is left out until it has been measured."""
        costs = {"params": self.params, "step_ms": self.step_ms, **self.custom}
        return {name: value for name, value in costs.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Objective:
    w: float = -0.07
    v: float = -0.05
    max_params: float | None = None
    max_step_ms: float | None = None
    latency_weight: float | None = None
    max_latency_ms: float | None = None
    max_macs: float | None = None
    max_memory_mb: float | None = None
    max_ram_kb: float | None = None
    max_flash_kb: float | None = None
    min_accuracy: float | None = None  # applies to the finalists, since proxies train for less long
    cost_weights: dict[str, float] = field(default_factory=dict, hash=False)
    cost_limits: dict[str, float] = field(default_factory=dict, hash=False)

    @property
    def exponents(self) -> dict[str, float]:
        latency = {} if self.latency_weight is None else {LATENCY: self.latency_weight}
        return {"step_ms": self.w, "params": self.v, **latency, **self.cost_weights}

    @property
    def limits(self) -> dict[str, float]:
        limits = {name: getattr(self, cost.limit) for name, cost in BUILT_IN_COSTS.items()} | self.cost_limits
        return {name: limit for name, limit in limits.items() if limit is not None}

    @property
    def custom_names(self) -> list[str]:
        footprint = (RAM, FLASH) if self.needs_int8 else ()  # a limit on one shows both
        return sorted({*self.exponents, *self.limits, *footprint} - {"step_ms", "params"})

    @property
    def needs_int8(self) -> bool:
        return bool(self.max_ram_kb or self.max_flash_kb)

    @property
    def weighs_cost(self) -> bool:
        return any(self.exponents.values())

    def log_ratios(self, cost: Cost, baseline: Cost) -> dict[str, Any]:
        own, other = cost.by_name(), baseline.by_name()
        return {name: np.log(own[name] / other[name]) for name in self.exponents}

    def log_cost_factor(self, cost: Cost, baseline: Cost) -> Any:
        """The log of all the reward's terms but accuracy. It is higher for a cheaper network."""
        return sum(self.exponents[name] * ratio for name, ratio in self.log_ratios(cost, baseline).items())

    def reward(self, accuracy: float, cost: Cost, baseline: Cost) -> float:
        """Costs are divided by the baseline's, so the baseline's reward is its accuracy."""
        return accuracy * math.exp(self.log_cost_factor(cost, baseline))

    def merit(self, accuracy: float, cost: Cost, baseline: Cost) -> float:
        """The finalists' ranking score: the reward, unless there is a `min_accuracy`.

        Networks that reach that rank by cost alone, if any is weighted. The rest rank below, by accuracy.
        """
        if not self.min_accuracy:
            return self.reward(accuracy, cost, baseline)
        if accuracy < self.min_accuracy:
            return accuracy - self.min_accuracy
        return self.reward(1 if self.weighs_cost else accuracy, cost, baseline)

    def broken_limit(
        self, params: float, step_ms: float | None = None, custom: dict[str, float] | None = None
    ) -> str | None:
        for name, value in Cost(step_ms, params, custom or {}).by_name().items():
            if value > (limit := self.limits.get(name, math.inf)):
                if name in self.cost_limits:
                    return f"{name} {value:.4g} is over --cost-limit {name}={limit:g}"
                cost = BUILT_IN_COSTS[name]
                return f"{cost.phrase.format(value)} is over --{cost.limit.replace('_', '-')} {limit:,.12g}"
        return None
