"""Proposing runs of channel pruning with Optuna's TPE: a parent, a resolution, and the share of its cost to keep."""

from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nas.runs.fits.jobs import Choice

_FEWEST_TO_LEARN_FROM = 3  # the three sizes


def proposals(
    rewards: Sequence[tuple[Choice, float]],
    parents: Sequence[str],
    resolutions: Sequence[int],
    shares: tuple[float, float],
    seed: int,
) -> Iterator[Choice]:
    """Without end. Asking for another says that the last would not do.

    The study is rebuilt from the rewards, so the same runs and seed always give the same proposals.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space: dict[str, BaseDistribution] = {
        "parent": CategoricalDistribution(parents),
        "resolution": IntDistribution(0, len(resolutions) - 1),  # its place, so that neighbours are alike
        "share": FloatDistribution(*shares, log=True),
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=_FEWEST_TO_LEARN_FROM, seed=seed % 2**32)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for choice, reward in rewards:
        if choice.parent in parents and choice.resolution in resolutions:
            share = min(shares[1], max(shares[0], choice.share))
            values = {"parent": choice.parent, "resolution": resolutions.index(choice.resolution), "share": share}
            study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=reward))
    while True:
        trial = study.ask(space)
        yield Choice(trial.params["parent"], resolutions[trial.params["resolution"]], trial.params["share"])
        study.tell(trial, 0.0)
