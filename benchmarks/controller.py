"""Our sampler against its peers, replayed on an oracle fitted to a table of trained networks.

TABLE has the columns of Accel-NASBench: stageN_expansion, _kernel, _layers and _se for seven MBConv stages on
EfficientNet-B0's widths, top1 in percent, and images_per_s_a100 and _3090, whose inverses stand in for step time.
The task `plain` uses the A100's. The task `shuffled` uses the 3090's, and shuffles the stages anew for each seed.

A sampler's pick after N trials is the one with the best observed reward, and it is scored by its true reward. An arm
"needs" the first N at which its mean shortfall from the best reward reaches TPE's at 100 trials. `ratio` is 100 over
what the guided sampler needs on `plain`, and `ratio_best_peer` is what the best peer needs there over that.
The sampler was tuned on seeds from 100 up. Several processes may share the runs in --work.

Syne Tune takes part if it is installed. A table has no learning curves, so here TPE with Hyperband is plain TPE, and
CQR with ASHA is plain CQR. search_quality.py races them with early stopping, on real training.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import common
import numpy as np
import peers
from filelock import FileLock, Timeout
from oracle import NoisyDevice, Oracle, TableProblem
from replay import plan_for, replay

from nas.costs.counts import count
from nas.search.limits import least

TPE_TRIALS = 100
SPEEDS = {"plain": "images_per_s_a100", "shuffled": "images_per_s_3090"}
PEERS = {"Optuna's GPSampler": peers.optuna_gp, "its GP, given the costs": peers.optuna_gp_with_costs}
PEERS |= {"Syne Tune's CQR": peers.syne_tune_cqr} if peers.HAS_SYNE_TUNE else {}
OURS = [
    "guided",
    "guided, 8 at a time",
    "guided, warm-started",
    "tpe",
    "random",
    "the baseline",
    "the smallest network",
]
parser = common.parser(__doc__)
parser.add_argument("table", metavar="TABLE")
parser.add_argument("--seeds", type=int, default=20)
parser.add_argument("--syne-tune-seeds", type=int, help="fewer for Syne Tune, which takes over a minute a run")
parser.add_argument("--first-seed", type=int, default=0)
parser.add_argument("--noise", type=float, default=0.005, help="of an accuracy, as a share of it")
parser.add_argument("--trials", type=int, default=50, help="for all arms but TPE and random search")
parser.add_argument("--arms", nargs="+", default=[*OURS, *PEERS])
parser.add_argument("--work", type=Path, default=Path("results/runs/controller"))
parser.add_argument("--plot", type=Path)
arguments = parser.parse_args()
fitted = cache(lambda task: Oracle(arguments.table, SPEEDS[task]))


@cache
def oracle_for(task, seed):
    oracle = fitted(task).shuffled(seed) if task == "shuffled" else fitted(task)
    return oracle, best_reward(oracle)


best_reward = cache(Oracle.best_reward)


def search(arm, oracle, seed):
    """Each trial's picks and observed reward."""
    device, space = NoisyDevice(oracle, arguments.noise, seed, 8 if "8 at" in arm else 1), oracle.space
    if arm in PEERS:
        PEERS[arm](problem := TableProblem(device, arguments.trials), seed)
        return problem.found
    if arm == "the baseline":
        return [(space.baseline_picks, 0)]
    if arm == "the smallest network":
        picks = {name: values[0] for name, values in space.choices.items()}
        assert space.architecture(picks) == least(space, lambda network: count(network, 1000).params)
        return [(picks, 0)]
    plan, trials = plan_for(space, device, arm.split(",")[0], seed), arguments.trials if "guided" in arm else TPE_TRIALS
    if "warm" in arm:  # from 50 random trials with three times the noise, as a stand-in for a search on other data
        earlier = replay(
            replace(plan, sampler="random", seed=seed + 1000), NoisyDevice(oracle, 3 * arguments.noise, seed + 1000), 50
        )
        plan, trials = replace(plan, warm_start=[(trial.picks, trial.accuracy) for trial in earlier]), min(trials, 25)
    return [(t.picks, plan.objective.reward(t.accuracy, t.cost, plan.baseline)) for t in replay(plan, device, trials)]


def shortfalls(task, arm, seed, wait=-1):
    def run():
        oracle, best = oracle_for(task, seed)
        picks, observed = zip(*search(arm, oracle, seed), strict=True)
        return [1 - oracle.reward(picks[np.argmax(observed[:number])]) / best for number in range(1, len(picks) + 1)]

    path = arguments.work / f"{task} {arm} {seed}.json"
    with FileLock(f"{path}.lock", timeout=wait):
        return common.remembered(path, run)


def seeds_of(arm):
    number = ("Syne Tune" in arm and arguments.syne_tune_seeds) or arguments.seeds
    return range(arguments.first_seed, arguments.first_seed + number)


def needs_interval(own, tpe):
    """The trials from which the arm may have matched TPE's last result, and surely has, at 95%. None is never."""
    gap = np.array(own["shortfall"]) - tpe["shortfall"][-1]
    margin = 1.96 * np.hypot(own["standard_error"], tpe["standard_error"][-1])
    return [next((n for n, each in enumerate(edge, 1) if each <= 0), None) for edge in (gap - margin, gap + margin)]


def summary(task):
    runs = {arm: np.array([shortfalls(task, arm, seed) for seed in seeds_of(arm)]) for arm in arguments.arms}
    goal = runs["tpe"].mean(axis=0)[-1]
    found = {
        arm: {
            "seeds": len(own),
            "needs": next((number for number, mean in enumerate(own.mean(axis=0), 1) if mean <= goal), None),
            "shortfall": own.mean(axis=0).round(4).tolist(),
            "standard_error": (own.std(axis=0, ddof=1) / len(own) ** 0.5).round(4).tolist(),
        }
        for arm, own in runs.items()
    }
    return {arm: own | {"needs_interval": needs_interval(own, found["tpe"])} for arm, own in found.items()}


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (task, arms) in zip(figure.subplots(1, 2, sharey=True), results.items(), strict=True):
        for arm, found in arms.items():
            mean = 100 * np.array(found["shortfall"])
            axes.plot(
                *((range(1, len(mean) + 1), mean) if len(mean) > 1 else ([1, TPE_TRIALS], [*mean, *mean], ":")),
                label=arm,
            )
        axes.set(title=task, xlabel="trials", ylabel="shortfall from the best reward, %", ylim=(0, 12))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)


for arm in arguments.arms:
    for seed in seeds_of(arm):
        for task in SPEEDS:
            with suppress(Timeout):
                shortfalls(task, arm, seed, wait=0)
results = {task: summary(task) for task in SPEEDS}
if arguments.plot:
    plot(results, arguments.plot)
needs = {arm: found["needs"] for arm, found in results["plain"].items()}
rivals = [needs[arm] for arm in (*PEERS, "tpe") if needs.get(arm)]
result = {
    "ratio": needs["guided"] and TPE_TRIALS / needs["guided"],
    "ratio_best_peer": needs["guided"] and min(rivals) / needs["guided"],
    "noise": arguments.noise,
    "oracle_held_out": fitted("plain").held_out,
    **results,
}
lines = [
    f"{task:9}{arm:26}needs {found['needs'] or '-':>3}; "
    f"{found['shortfall'][-1]:.1%} ± {found['standard_error'][-1]:.1%} short "
    f"after {len(found['shortfall'])} trials, over {found['seeds']} seeds"
    for task, arms in results.items()
    for arm, found in arms.items()
]
common.finish(
    arguments, result, "\n".join([*lines, f"ratio {result['ratio']}, ratio_best_peer {result['ratio_best_peer']}"])
)
