"""A space's choices in Optuna's terms."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from nas.common.errors import UserError
from nas.space.space import Picks, SearchSpace


def distributions(space: SearchSpace) -> dict[str, BaseDistribution]:
    return {
        name: IntDistribution(values[0], values[-1])
        if name.endswith(".layers") and values[-1] - values[0] == len(values) - 1
        else CategoricalDistribution(values)
        for name, values in space.choices.items()
    }


def suggest(trial: optuna.Trial, space: SearchSpace) -> Picks:
    """Every choice up front, even those of a dropped stage: joint sampling needs a flat space."""
    try:
        return {
            name: trial.suggest_int(name, kind.low, kind.high)
            if isinstance(kind, IntDistribution)
            else trial.suggest_categorical(name, space.choices[name])
            for name, kind in distributions(space).items()
        }
    except ValueError as error:
        if not isinstance(trial.study.sampler, optuna.samplers.GridSampler):
            raise
        raise UserError(f"the grid does not match the space: {error} Build it from the space's `choices`") from None
