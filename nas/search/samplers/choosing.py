"""The samplers on offer, and asking one for a network."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from nas.common.errors import UserError
from nas.runs.search_record import Plan, Trial
from nas.search.samplers.cost_model import CostModel
from nas.search.samplers.guided import propose
from nas.space.space import Picks, SearchSpace
from nas.timing.latency.profile import LatencyProfile
from nas.timing.profile import Profile


@dataclass(frozen=True)
class Strategy:
    """What a worker needs for its decisions, beyond the plan."""

    sampler: BaseSampler | None = None  # the user's own
    pruner: BasePruner | None = None
    profile: Profile | None = None
    latency_table: LatencyProfile | None = None


def make_sampler(plan: Plan, seed: int, trials: Sequence[Trial], strategy: Strategy) -> BaseSampler:
    """A new one for each proposal: Optuna does not store a sampler's random state, so a restart would replay it."""
    if strategy.sampler:
        return strategy.sampler
    if plan.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    if plan.sampler == "tpe":
        return optuna.samplers.TPESampler(seed=seed)
    costs = CostModel(plan, trials, strategy.profile, strategy.latency_table)
    return fixed_sampler(propose(plan, costs, trials, seed))


def fixed_sampler(picks: Picks) -> BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return optuna.samplers.PartialFixedSampler(picks, optuna.samplers.RandomSampler())


def suggest(trial: optuna.Trial, space: SearchSpace) -> Picks:
    """Every choice up front, even those of a dropped stage: joint sampling needs a flat space."""
    try:
        return {
            name: trial.suggest_int(name, values[0], values[-1])
            if name.endswith(".layers") and values[-1] - values[0] == len(values) - 1
            else trial.suggest_categorical(name, values)
            for name, values in space.choices.items()
        }
    except ValueError as error:
        if not isinstance(trial.study.sampler, optuna.samplers.GridSampler):
            raise
        raise UserError(f"the grid does not match the space: {error} Build it from the space's `choices`") from None
