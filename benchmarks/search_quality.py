"""The default search against plain TPE and random search, on real training, under an accuracy bar.

TPE runs twice, without early stopping: for --time, and for the third of it that the default and random search get.
Each winner, the baseline and the smallest network are then retrained on fresh seeds for the same number of steps, and
timed side by side. `ratio` is the default's mean reward over TPE's at equal time, from the test split. Choose a bar
that the smallest network misses. The same command resumes.
"""

import statistics
from pathlib import Path

import common

from nas import DataOptions, api, load_space
from nas.costs.counts import count
from nas.costs.reward import Cost, Objective
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pixels import Shape
from nas.device.runtime import choose_runtime
from nas.search.limits import least
from nas.training.job import TrainingJob
from nas.training.pack import Pack
from nas.training.proxy import ProxyData, ProxyTrainer

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--space", default="tiny")
parser.add_argument("--time", type=float, default=600, help="seconds for each TPE search")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--first-seed", type=int, default=0)
parser.add_argument("--min-accuracy", type=float, required=True)
parser.add_argument("--retrain-steps", type=int, default=880)
parser.add_argument("--retrain-seeds", type=int, default=2)
parser.add_argument("--work", type=Path, default=Path("results/runs/search-quality"))
arguments = parser.parse_args()
common.quiet()

SEARCHES = {
    "default": {"time": arguments.time / 3},
    "tpe": {"time": arguments.time, "sampler": "tpe", "early_stopping": False},
    "tpe at equal time": {"time": arguments.time / 3, "sampler": "tpe", "early_stopping": False},
    "random": {"time": arguments.time / 3, "sampler": "random"},
}
# The bar is for this length of training. One seed is enough for the finals, since all winners are retrained below.
FINALS = {"finalist_steps": arguments.retrain_steps, "finalist_seeds": 1}
space = load_space(arguments.space)
results = {name: [] for name in SEARCHES}
for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
    for name, settings in SEARCHES.items():
        out = arguments.work / f"{name} {seed}"
        results[name].append(
            api.search(
                arguments.data,
                space=space,
                out=out,
                seed=seed,
                min_accuracy=arguments.min_accuracy,
                **settings,
                **FINALS,
            )
        )
        common.note(name, seed, results[name][-1].winner, results[name][-1].counted, "trials")

data = load(discover(arguments.data, DataOptions()), DataOptions(), Shape(space.resolution))
proxy = results["default"][0].record.plan.proxy
trainer = ProxyTrainer(ProxyData.of(data, proxy), proxy, choose_runtime())
classes = len(data.classes)
baseline, smallest = (
    space.architecture(space.baseline_picks),
    least(space, lambda network: count(network, classes).params),
)
networks = {
    network.id: network for network in (baseline, smallest, *(r.winner for runs in results.values() for r in runs))
}
timed = api.bench(*networks.values(), classes=classes, max_seconds=15).results
costs = {id: Cost(measured.step_ms, measured.params) for id, measured in zip(networks, timed, strict=True)}


def retrain(network):
    seeds = range(1000, 1000 + arguments.retrain_seeds)
    Pack(trainer).train(
        *(jobs := [TrainingJob(network, arguments.retrain_steps, seed, is_finalist=True) for seed in seeds])
    )
    return {
        "validation_accuracy": statistics.fmean(job.curve[-1].accuracy for job in jobs),
        "test_accuracy": statistics.fmean(job.test_accuracy for job in jobs),
    }


def row(network):
    found = common.remembered(arguments.work / f"{network.id}.json", lambda: retrain(network))
    reward = Objective().reward(found["test_accuracy"], costs[network.id], costs[baseline.id])
    return {"stages": str(network), **found, **vars(costs[network.id]), "reward": reward}


rows = {
    name: [
        {
            **row(run.winner),
            "trials": run.counted,
            "seconds": run.record.seconds,
            "proxy_steps": run.record.plan.proxy.steps,
        }
        for run in runs
    ]
    for name, runs in results.items()
}
means = {
    name: {key: statistics.fmean(r[key] for r in runs) for key in ("reward", "validation_accuracy", "seconds")}
    for name, runs in rows.items()
}
result = {
    "ratio": means["default"]["reward"] / means["tpe at equal time"]["reward"],
    "means": means,
    "min_accuracy": arguments.min_accuracy,
    "first_seed": arguments.first_seed,
    "smallest": row(smallest),
    "baseline": row(baseline),
    "winners": rows,
    "conditions": common.conditions(),
}
lines = [
    f"{name:18} reward {m['reward']:.4f}, accuracy {m['validation_accuracy']:.1%}, {m['seconds']:.0f} s"
    for name, m in means.items()
]
lines.append(
    f"the smallest network reaches {result['smallest']['validation_accuracy']:.1%}; ratio {result['ratio']:.3f}"
)
common.finish(arguments, result, "\n".join(lines))
