"""Other tools' searchers, with their default settings. Each tries networks on a Problem until its budget is spent."""

import importlib.util
import itertools
import random
import warnings
from abc import ABC, abstractmethod
from datetime import datetime

import numpy as np
import optuna

LEVELS = 9  # a whole training, in the units that Hyperband and ASHA count. They may stop it after 1 or 3 of them
HAS_SYNE_TUNE = importlib.util.find_spec("syne_tune") is not None


class Problem(ABC):
    def __init__(self, space):
        self.space, self.found = space, []  # the picks and observed reward of each network that was fully trained

    @abstractmethod
    def has_budget(self): ...

    @abstractmethod
    def train(self, picks, should_stop=None):
        """Its accuracy and reward, or None if it was stopped. `should_stop` takes a level and the reward so far."""

    @abstractmethod
    def log_cost_factors(self, candidates):
        """What each one's costs add to its log reward, as far as that is known without training."""

    def picks_at(self, indices):
        """Every choice is offered as an integer, which these searchers model best."""
        return {name: values[indices[name]] for name, values in self.space.choices.items()}


def optuna_search(problem, sampler, pruner=None):
    def objective(trial):
        def should_stop(level, reward):
            trial.report(reward, level)
            return trial.should_prune()

        indices = {name: trial.suggest_int(name, 0, len(values) - 1) for name, values in problem.space.choices.items()}
        if (result := problem.train(problem.picks_at(indices), pruner and should_stop)) is None:
            raise optuna.TrialPruned
        return result[1]

    # Hyperband's brackets follow the study's name.
    study = optuna.create_study(study_name="peer", direction="maximize", sampler=sampler, pruner=pruner)
    with warnings.catch_warnings(action="ignore"):
        while problem.has_budget():
            study.optimize(objective, 1)


def optuna_random(problem, seed):
    optuna_search(problem, optuna.samplers.RandomSampler(seed))


def optuna_tpe_with_hyperband(problem, seed):
    optuna_search(problem, optuna.samplers.TPESampler(seed=seed), optuna.pruners.HyperbandPruner(max_resource=LEVELS))


def optuna_gp(problem, seed):
    optuna_search(problem, optuna.samplers.GPSampler(seed=seed))


def optuna_gp_with_costs(problem, seed):
    """GPSampler's own model, fitted to accuracy alone. The known costs are added to its upper confidence bound."""
    import torch
    from optuna._gp import gp, prior

    choices, rng, accuracies, model = problem.space.choices, random.Random(seed), [], None

    def encoded(candidates):
        return np.array([[v.index(picks[name]) / (len(v) - 1) for name, v in choices.items()] for picks in candidates])

    def bound(candidates):
        with torch.no_grad():
            mean, variance = (each.numpy() for each in model.posterior(torch.from_numpy(encoded(candidates))))
        return np.std(accuracies) * (mean + 2 * np.sqrt(variance)) + problem.log_cost_factors(candidates)

    while problem.has_budget():
        picks, tried = problem.space.random_picks(rng), [each for each, _ in problem.found]
        if len(tried) >= 10:  # GPSampler's own number of random trials
            values, is_categorical = (
                (np.array(accuracies) - np.mean(accuracies)) / np.std(accuracies),
                np.zeros(len(choices), bool),
            )
            model = gp.fit_kernel_params(
                encoded(tried), values, is_categorical, prior.default_log_prior, 1e-6, False, model
            )
            picks, best = max(problem.found, key=lambda pair: pair[1])[0], -np.inf
            for _ in range(12):
                around = [{**picks, name: value} for name, values in choices.items() for value in values]
                scores = bound(around := [each for each in around if each not in tried])
                if scores.max() <= best:
                    break
                picks, best = around[scores.argmax()], scores.max()
        if result := problem.train(picks):
            accuracies.append(np.log(result[0]))


def syne_tune_cqr(problem, seed, with_asha=False):
    """Conformal quantile regression, the searcher that Syne Tune recommends. It needs: pip install syne-tune"""
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import randint
    from syne_tune.optimizer.baselines import ASHACQR, CQR

    space = {name: randint(0, len(values) - 1) for name, values in problem.space.choices.items()}
    common = {"config_space": space, "metric": "reward", "do_minimize": False, "random_seed": seed}
    scheduler = ASHACQR(**common, time_attr="level", max_t=LEVELS) if with_asha else CQR(**common)
    for number in itertools.takewhile(lambda _: problem.has_budget(), itertools.count()):
        scheduler.on_trial_add(trial := Trial(number, scheduler.suggest().config, datetime.now()))

        def should_stop(level, reward, trial=trial):
            return scheduler.on_trial_result(trial, {"reward": reward, "level": level}) == "STOP"

        if result := problem.train(problem.picks_at(trial.config), should_stop if with_asha else None):
            scheduler.on_trial_complete(trial, {"reward": result[1], "level": LEVELS})


def syne_tune_cqr_with_asha(problem, seed):
    syne_tune_cqr(problem, seed, with_asha=True)
