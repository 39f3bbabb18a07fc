"""The samplers on offer, and asking one for a network."""

import warnings
from collections.abc import Sequence

import optuna
from optuna.samplers import BaseSampler

from nas.runs.search_record import Plan, Trial
from nas.search.costs import CostModel
from nas.search.guided import GuidedSampler
from nas.space.space import Picks
from nas.timing.profile import Profile

SAMPLERS = ("guided", "tpe", "random")
DEFAULT_SAMPLER = "guided"


def make_sampler(plan: Plan, seed: int, trials: Sequence[Trial], profile: Profile | None) -> BaseSampler:
    """A new one for each proposal: Optuna does not store a sampler's random state, so a restart would replay it."""
    if plan.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    if plan.sampler == "tpe":
        return optuna.samplers.TPESampler(seed=seed)
    return GuidedSampler(plan, CostModel(plan, trials, profile), seed, lambda _: trials)


def fixed_sampler(picks: Picks) -> BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return optuna.samplers.PartialFixedSampler(picks, optuna.samplers.RandomSampler())
