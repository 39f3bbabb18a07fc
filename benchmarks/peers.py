"""Other tools' searchers, with their default settings. Each gives a list of (picks, observed reward).

A table holds no learning curves, so Hyperband and ASHA have nothing to stop early on, and are not in this race.
"""

import random
import warnings

import numpy as np
import optuna

from nas.costs.reward import Cost, Objective


def observed(device, picks):
    network = device.oracle.space.architecture(picks)
    return Objective().reward(device.accuracy(network), device.oracle.truth(network)[1], Cost(1, 1))


def optuna_search(sampler, device, trials):
    """Every choice here is ordered, so it is offered as an integer, which these samplers model best."""
    choices, found = device.oracle.space.choices, []

    def objective(trial):
        picks = {name: values[trial.suggest_int(name, 0, len(values) - 1)] for name, values in choices.items()}
        found.append((picks, observed(device, picks)))
        return found[-1][1]

    with warnings.catch_warnings(action="ignore"):
        optuna.create_study(direction="maximize", sampler=sampler).optimize(objective, trials)
    return found


def optuna_gp(device, seed, trials):
    return optuna_search(optuna.samplers.GPSampler(seed=seed), device, trials)


def optuna_gp_with_costs(device, seed, trials):
    """GPSampler's own model, fitted to accuracy alone. The exact costs are added to its upper confidence bound."""
    import torch
    from optuna._gp import gp, prior

    space, rng, found, accuracies, model = device.oracle.space, random.Random(seed), [], [], None

    def encoded(candidates):
        return np.array(
            [[v.index(picks[name]) / (len(v) - 1) for name, v in space.choices.items()] for picks in candidates]
        )

    def bound(candidates):
        with torch.no_grad():
            mean, variance = (each.numpy() for each in model.posterior(torch.from_numpy(encoded(candidates))))
        costs = [device.oracle.truth(space.architecture(picks))[1] for picks in candidates]
        known = np.array([Objective().log_cost_factor(cost, Cost(1, 1)) for cost in costs])
        return np.std(accuracies) * (mean + 2 * np.sqrt(variance)) + known

    for number in range(trials):
        picks = space.random_picks(rng)
        if number >= 10:  # GPSampler's own number of random trials
            values, is_categorical = (
                (np.array(accuracies) - np.mean(accuracies)) / np.std(accuracies),
                np.zeros(len(space.choices), bool),
            )
            tried = [each for each, _ in found]
            model = gp.fit_kernel_params(
                encoded(tried), values, is_categorical, prior.default_log_prior, 1e-6, False, model
            )
            picks, best = max(found, key=lambda pair: pair[1])[0], -np.inf
            for _ in range(12):
                around = [{**picks, name: value} for name, values in space.choices.items() for value in values]
                scores = bound(around := [each for each in around if each not in tried])
                if scores.max() <= best:
                    break
                picks, best = around[scores.argmax()], scores.max()
        network = space.architecture(picks)
        accuracies.append(np.log(accuracy := device.accuracy(network)))
        found.append((picks, Objective().reward(accuracy, device.oracle.truth(network)[1], Cost(1, 1))))
    return found


def syne_tune_cqr(device, seed, trials):
    """Conformal quantile regression, the searcher that Syne Tune recommends. It needs: pip install syne-tune"""
    from datetime import datetime

    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import randint
    from syne_tune.optimizer.baselines import CQR

    choices, found = device.oracle.space.choices, []
    scheduler = CQR(
        {name: randint(0, len(values) - 1) for name, values in choices.items()},
        "reward",
        do_minimize=False,
        random_seed=seed,
    )
    for number in range(trials):
        trial = Trial(number, scheduler.suggest().config, datetime.now())
        picks = {name: values[trial.config[name]] for name, values in choices.items()}
        found.append((picks, observed(device, picks)))
        scheduler.on_trial_add(trial)
        scheduler.on_trial_complete(trial, {"reward": found[-1][1]})
    return found


PEERS = {
    "Optuna's GPSampler": optuna_gp,
    "its GP, given the costs": optuna_gp_with_costs,
    "Syne Tune's CQR": syne_tune_cqr,
}
