"""The samplers, replayed on an oracle fitted to a table of trained networks.

TABLE has the columns of Accel-NASBench: stageN_expansion, _kernel, _layers and _se for seven MBConv stages on
EfficientNet-B0's widths, top1 in percent, and images_per_s_a100, whose inverse stands in for step time.
A sampler's pick after N trials is the one with the best observed reward, and it is scored by its true reward.
`ratio` is 100 over the first N at which the guided sampler's mean shortfall from the best reward reaches TPE's at 100.
"""

import csv
import random
import time
from functools import cache
from pathlib import Path

import common
import numpy as np
from replay import plan_for, replay
from scipy import stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

from nas import SearchSpace, StageSpace
from nas.architecture.published import PUBLISHED
from nas.costs.cost_model import CostModel
from nas.costs.counts import count
from nas.costs.reward import Cost, Objective
from nas.runs.search_record import CurvePoint, Trial
from nas.search.evaluator import SequentialEvaluator
from nas.search.guided import GuidedSampler

KEYS = ("expansion", "kernel", "layers", "se")
TPE_TRIALS = 100


class Oracle:
    """Kernel ridge regression on one-hot choices. It shares no code or features with the sampler."""

    def __init__(self, table):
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
        for name, column, power in (("accuracy", "top1", 1), ("step_ms", "images_per_s_a100", -1)):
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
        self.truth = cache(self._truth)

    def _one_hot(self, values):
        return np.array(
            [value == level for value, levels in zip(values, self.levels, strict=True) for level in levels], float
        )

    def _truth(self, network):
        features = self._one_hot([v for s in network.stages for v in (s.expansion, s.kernel, s.layers, bool(s.se))])
        top1, seconds = (
            np.exp(mean + weights @ np.exp(-2 * gamma * (len(self.columns) - known @ features)))
            for known, weights, gamma, mean in self.models.values()
        )
        return top1 / 100, Cost(64_000 * seconds, count(network, 1000).params)

    def reward(self, picks):
        return Objective().reward(*self.truth(self.space.architecture(picks)), Cost(1, 1))

    def best_reward(self, climbs=12):
        best = 0
        for seed in range(climbs):
            picks, before = self.space.random_picks(random.Random(seed)), None
            while picks != before:
                before = dict(picks)
                for name, values in self.space.choices.items():
                    picks = max(({**picks, name: value} for value in values), key=self.reward)
            best = max(best, self.reward(picks))
        return best


class NoisyDevice(SequentialEvaluator):
    """With a capacity of K, it gives no result until K networks have been proposed, and then all K at once."""

    def __init__(self, oracle, noise, seed, capacity=1):
        self.oracle, self.noise, self.rng, self.capacity = oracle, noise, np.random.default_rng(seed), capacity

    def step_ms(self, architecture):
        return self.oracle.truth(architecture)[1].step_ms

    def accuracy(self, architecture):
        return self.oracle.truth(architecture)[0] * (1 + self.noise * self.rng.normal())

    def train(self, job):
        job.curve = [CurvePoint(job.steps, 0.0, self.accuracy(job.architecture))]


def rewards_of_picks(oracle, sampler, noise, seed, trials, pack=1):
    device = NoisyDevice(oracle, noise, seed, pack)
    plan = plan_for(oracle.space, device, sampler, seed)
    done = replay(plan, device, trials)
    observed = [plan.objective.reward(trial.accuracy, trial.cost, plan.baseline) for trial in done]
    true = [oracle.reward(trial.picks) for trial in done]
    return [true[np.argmax(observed[:number])] for number in range(1, trials + 1)]


def trials_to_reach(shortfalls, rival):
    reached = np.flatnonzero(shortfalls.mean(axis=0) <= rival.mean(axis=0)[-1])
    return int(reached[0]) + 1 if len(reached) else None


def seconds_for_a_proposal(oracle, history=1000):
    device, rng = NoisyDevice(oracle, 0.005, 0), random.Random(0)
    plan, trials = plan_for(oracle.space, device, "guided", 0), []
    for number in range(history):
        network = oracle.space.architecture(picks := oracle.space.random_picks(rng))
        results = {"step_ms": device.step_ms(network), "accuracy": device.accuracy(network)}
        trials.append(
            Trial(
                number=number, id=network.id, state="complete", picks=picks, **count(network, 1000)._asdict(), **results
            )
        )
    started = time.perf_counter()
    GuidedSampler(plan, CostModel(plan, trials), 0).propose(trials)
    return time.perf_counter() - started


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (noise, result) in zip(
        figure.subplots(1, len(results), sharey=True, squeeze=False)[0], results.items(), strict=True
    ):
        for sampler, curve in result["shortfall"].items():
            mean, error = 100 * np.array(curve), 100 * np.array(result["standard_error"][sampler])
            axes.plot(range(1, len(mean) + 1), mean, label=sampler)
            axes.fill_between(range(1, len(mean) + 1), mean - 2 * error, mean + 2 * error, alpha=0.2)
        axes.axhline(100 * result["shortfall"]["tpe"][-1], color="grey", linestyle=":")
        axes.set(
            title=f"{float(noise):.1%} accuracy noise",
            xlabel="trials",
            ylabel="shortfall from the best reward, %",
            ylim=(0, None),
        )
        axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--noise", type=float, nargs="+", default=[0.005, 0.015], help="the first gives the headline")
    parser.add_argument("--guided-trials", type=int, default=40)
    parser.add_argument("--pack", type=int, default=8, help="proposals at a time, for the second guided arm")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()

    oracle = Oracle(arguments.table)
    best, seeds = oracle.best_reward(), range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    results, packed = {}, f"guided, {arguments.pack} at a time"
    for noise in arguments.noise:
        arms = {
            "guided": ("guided", arguments.guided_trials, 1),
            packed: ("guided", arguments.guided_trials, arguments.pack),
            "tpe": ("tpe", TPE_TRIALS, 1),
            "random": ("random", TPE_TRIALS, 1),
        }
        shortfalls = {
            name: 1 - np.array([rewards_of_picks(oracle, sampler, noise, seed, *sizes) for seed in seeds]) / best
            for name, (sampler, *sizes) in arms.items()
        }
        needed, needed_packed = (trials_to_reach(shortfalls[name], shortfalls["tpe"]) for name in ("guided", packed))
        results[str(noise)] = {
            "ratio": TPE_TRIALS / needed if needed else 0.0,
            "trials_needed": needed,
            "trials_needed_packed": needed_packed,
            "shortfall": {name: runs.mean(axis=0).round(5).tolist() for name, runs in shortfalls.items()},
            "standard_error": {
                name: (runs.std(axis=0) / len(runs) ** 0.5).round(5).tolist() for name, runs in shortfalls.items()
            },
        }
        common.note(noise, needed, {name: round(runs.mean(axis=0)[-1], 4) for name, runs in shortfalls.items()})
    if arguments.plot:
        plot(results, arguments.plot)
    result = {
        "ratio": results[str(arguments.noise[0])]["ratio"],
        "seeds": arguments.seeds,
        "pack": arguments.pack,
        "oracle_held_out": oracle.held_out,
        "seconds_for_a_proposal_at_1000_trials": seconds_for_a_proposal(oracle),
        "by_noise": results,
    }
    lines = [
        f"{float(noise):.1%} noise: {r['trials_needed']} trials match TPE's 100, ratio {r['ratio']:.1f}; "
        f"{r['trials_needed_packed']} with {arguments.pack} proposals at a time"
        for noise, r in results.items()
    ]
    lines += [
        f"oracle: {oracle.held_out}",
        f"a proposal at 1,000 trials: {result['seconds_for_a_proposal_at_1000_trials']:.2f} s",
    ]
    common.finish(arguments, result, "\n".join(lines))


if __name__ == "__main__":
    main()
