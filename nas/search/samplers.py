"""The samplers on offer, and asking one for a network."""

import warnings
from collections.abc import Sequence

import optuna
from optuna.samplers import BaseSampler

from nas.runs.search_record import Plan, Trial
from nas.space.space import Picks, SearchSpace
from nas.timing.profile import Profile

SAMPLERS = ("tpe", "random")
DEFAULT_SAMPLER = "tpe"


def make_sampler(plan: Plan, seed: int, trials: Sequence[Trial], profile: Profile | None) -> BaseSampler:
    """A new one for each proposal: Optuna does not store a sampler's random state, so a restart would replay it."""
    if plan.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    return optuna.samplers.TPESampler(seed=seed)


def fixed_sampler(picks: Picks) -> BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return optuna.samplers.PartialFixedSampler(picks, optuna.samplers.RandomSampler())


def suggest(trial: optuna.Trial, space: SearchSpace) -> Picks:
    """Every choice up front, even those of a dropped stage: joint sampling needs a flat space."""
    return {
        name: trial.suggest_int(name, values[0], values[-1])
        if name.endswith(".layers") and values[-1] - values[0] == len(values) - 1
        else trial.suggest_categorical(name, values)
        for name, values in space.choices.items()
    }
