"""Accuracy and step time for any network of Accel-NASBench's space, fitted to its table of trained networks."""

import copy
import csv
import random
from functools import cache

import numpy as np
from peers import Problem
from replay import StandIn
from scipy import stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

from nas import SearchSpace, StageSpace
from nas.architecture.published import PUBLISHED
from nas.costs.counts import count
from nas.costs.reward import Cost, Objective
from nas.runs.search_record import CurvePoint

KEYS = ("expansion", "kernel", "layers", "se")


class Oracle:
    """Kernel ridge regression on one-hot choices. It shares no code or features with the sampler."""

    def __init__(self, table, speed_column):
        with open(table, encoding="utf-8-sig", newline="") as file:
            rows = [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
        b0 = PUBLISHED["efficientnet-b0"]
        self.columns = [f"stage{number}_{key}" for number in range(1, len(b0.stages) + 1) for key in KEYS]
        self.levels = [sorted({row[name] for row in rows}) for name in self.columns]
        choices = iter(self.levels)
        stages = [{key: next(choices) for key in KEYS} for _ in b0.stages]
        self.space = SearchSpace(
            resolution=b0.resolution,
            stem=b0.stem,
            head=b0.head,
            stages=[
                StageSpace(
                    block="mbconv",
                    channels=own.channels,
                    stride=own.stride,
                    **{**keys, "se": [0.25 * on for on in keys["se"]]},
                )
                for own, keys in zip(b0.stages, stages, strict=True)
            ],
        )
        features = np.array([self._one_hot([row[name] for name in self.columns]) for row in rows])
        self.models, self.held_out = {}, {}
        order = np.random.default_rng(0).permutation(len(rows))
        test, fit = order[: len(rows) // 5], order[len(rows) // 5 :]
        for name, column, power in (("accuracy", "top1", 1), ("step_ms", speed_column, -1)):
            values = power * np.log([row[column] for row in rows])
            grid = GridSearchCV(KernelRidge(kernel="rbf"), {"gamma": [0.003, 0.01], "alpha": [0.01, 0.1]}, cv=2)
            grid.fit(features[fit[:1500]], values[fit[:1500]] - values.mean())
            model = grid.best_estimator_.fit(features[fit], values[fit] - values.mean())
            self.models[name] = (model.X_fit_, model.dual_coef_, model.gamma, values.mean())
            predicted = model.predict(features[test]) + values.mean()
            self.held_out[name] = {
                "mean_relative_error": float(np.abs(np.exp(predicted - values[test]) - 1).mean()),
                "kendall_tau": float(stats.kendalltau(predicted, values[test]).statistic),
            }
        self.order, self.truth = range(len(b0.stages)), cache(self._truth)

    def shuffled(self, seed):
        """Each stage's choices act as another stage's do, so that neither accuracy nor time follows the counts."""
        other = copy.copy(self)
        other.order, other.truth = random.Random(seed).sample(self.order, len(self.order)), cache(other._truth)
        return other

    def _one_hot(self, values):
        return np.array(
            [value == level for value, levels in zip(values, self.levels, strict=True) for level in levels], float
        )

    def _truth(self, network):
        stages = [network.stages[place] for place in self.order]
        features = self._one_hot([v for s in stages for v in (s.expansion, s.kernel, s.layers, bool(s.se))])
        top1, seconds = (
            np.exp(mean + weights @ np.exp(-2 * gamma * (len(self.columns) - known @ features)))
            for known, weights, gamma, mean in self.models.values()
        )
        return top1 / 100, Cost(64_000 * seconds, count(network, 1000).params)

    def reward(self, picks):
        return Objective().reward(*self.truth(self.space.architecture(picks)), Cost(1, 1))

    def best_reward(self, climbs=6):
        best = 0
        for seed in range(climbs):
            picks, before = self.space.random_picks(random.Random(seed)), None
            while picks != before:
                before = dict(picks)
                for name, values in self.space.choices.items():
                    picks = max(({**picks, name: value} for value in values), key=self.reward)
            best = max(best, self.reward(picks))
        return best


class NoisyDevice(StandIn):
    """With a capacity of K, it gives no result until K networks have been proposed, and then all K at once."""

    def __init__(self, oracle, noise, seed, capacity=1):
        self.oracle, self.noise, self.rng, self.capacity = oracle, noise, np.random.default_rng(seed), capacity

    def step_ms(self, architecture):
        return self.oracle.truth(architecture)[1].step_ms

    def accuracy(self, architecture):
        return self.oracle.truth(architecture)[0] * (1 + self.noise * self.rng.normal())

    def train(self, job):
        job.curve = [CurvePoint(job.steps, 0.0, self.accuracy(job.architecture))]


class TableProblem(Problem):
    def __init__(self, device, trials):
        super().__init__(device.oracle.space)
        self.device, self.trials = device, trials

    def has_budget(self):
        return len(self.found) < self.trials

    def train(self, picks, should_stop=None):
        accuracy = self.device.accuracy(self.space.architecture(picks))
        self.found.append((picks, reward := Objective().reward(accuracy, self._cost(picks), Cost(1, 1))))
        return accuracy, reward

    def log_cost_factors(self, candidates):
        return np.array([Objective().log_cost_factor(self._cost(picks), Cost(1, 1)) for picks in candidates])

    def _cost(self, picks):
        return self.device.oracle.truth(self.space.architecture(picks))[1]
