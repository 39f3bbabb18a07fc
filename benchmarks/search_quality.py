"""The default search against its peers on real training, at equal wall time, and whether its winner holds up.

Our arm is `nas search --time`, finalists included. Each peer gets the same time, and our training loop, proxy length
and step timer. Its pick is the fully trained network with the best observed reward. Every arm's pick halfway and at the
end, the baseline and the smallest network are then trained for --long-steps on a fresh seed and timed side by side,
which gives their rewards on the test split. Regret is the shortfall from the best of those rewards.

`ratio` is our mean reward over the best peer's. The default exponents are weaker than a search's, under which the
smallest network is hard to beat. Syne Tune takes part if it is installed. The same command resumes.
"""

import statistics
import time
from functools import cache
from pathlib import Path

import common
import peers

from nas import DataOptions, api
from nas.costs.counts import count
from nas.costs.reward import Cost
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.device.runtime import choose_runtime
from nas.fitting.config import DEFAULT_DONORS
from nas.runs.search_record import SearchRecord
from nas.search.limits import least
from nas.search.samplers.cost_model import CostModel
from nas.search.workers.evaluator import step_timer_for
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import Pack
from nas.training.proxies.proxy import ProxyData, ProxyTrainer
from nas.transfer.donor import load_donor

OURS, FRESH_SEED = "stepnas", 1000
PEERS = {
    "TPE with Hyperband": peers.optuna_tpe_with_hyperband,
    "Optuna's GPSampler": peers.optuna_gp,
    "its GP, given the costs": peers.optuna_gp_with_costs,
    **({"Syne Tune's CQR with ASHA": peers.syne_tune_cqr_with_asha} if peers.HAS_SYNE_TUNE else {}),
    "random search": peers.optuna_random,
}
parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--donor", default=DEFAULT_DONORS[0])
parser.add_argument("--proxy-steps", type=int, default=30, help="after the probe; the peers' pruners need some")
parser.add_argument("--resolution", type=int, default=32)
parser.add_argument("--w", type=float, default=-0.02)
parser.add_argument("--v", type=float, default=-0.015)
parser.add_argument("--time", type=float, default=300, help="seconds for each search")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--peer", action="append", choices=PEERS, help="may be repeated (default: all)")
parser.add_argument("--long-steps", type=int, default=500)
parser.add_argument("--work", type=Path, default=Path("results/runs/search-quality"))
parser.add_argument("--plot", type=Path)
arguments = parser.parse_args()
common.quiet()
PEERS = {name: PEERS[name] for name in arguments.peer or PEERS}


@cache
def trainer_for(proxy):
    images = load(discover(arguments.data, DataOptions()), DataOptions())
    donor = load_donor(arguments.donor)
    return ProxyTrainer(ProxyData.of(images, proxy, bool(donor)), proxy, choose_runtime(), donor)


class TrainingProblem(peers.Problem):
    def __init__(self, plan, seed):
        super().__init__(plan.search_space)
        self.plan, self.seed, self.trainer = plan, seed, trainer_for(plan.proxy)
        self.timer, self.costs = step_timer_for(plan, self.trainer.runtime), CostModel(plan, [])
        self.leaders, self.trials, self.started = [], 0, time.monotonic()

    def has_budget(self):
        return time.monotonic() - self.started < arguments.time

    def train(self, picks, should_stop=None):
        plan, network, levels = self.plan, self.space.architecture(picks), (1, 3) if should_stop else ()
        cost = Cost(self.timer.step_ms(network, plan.target), count(network, plan.target.classes).params)

        def reward(curve):
            return plan.objective.reward(curve[-1].accuracy, cost, plan.baseline)

        rungs = [round(plan.proxy.steps * level / peers.LEVELS) for level in levels]
        job = TrainingJob(
            network,
            plan.proxy.steps,
            self.seed,
            rungs,
            lambda curve: should_stop(levels[len(curve) - 1], reward(curve)),
        )
        Pack(self.trainer).train(job)
        self.trials += 1
        if job.was_stopped or job.failure:
            return None
        self.found.append((picks, reward(job.curve)))
        self.leaders.append((time.monotonic() - self.started, max(self.found, key=lambda pair: pair[1])[0]))
        return job.curve[-1].accuracy, reward(job.curve)

    def log_cost_factors(self, candidates):
        return self.plan.objective.log_cost_factor(self.costs(candidates).cost, self.plan.baseline)


def our_search(seed):
    started, leaders = time.monotonic(), []

    def keep_leader(result, _=None):
        picks = next(trial.picks for trial in result.record.trials if trial.id == result.best.id)
        leaders.append((time.monotonic() - started, picks))

    settings = {name: getattr(arguments, name) for name in ("donor", "resolution", "w", "v", "time", "proxy_steps")}
    keep_leader(
        run := api.search(
            arguments.data, seed=seed, out=arguments.work / f"run {seed}", callbacks=keep_leader, **settings
        )
    )
    return {"leaders": leaders, "trials": run.counted, "seconds": run.seconds}


def peer_search(arm, seed):
    PEERS[arm](problem := TrainingProblem(SearchRecord.load(arguments.work / f"run {seed}").plan, seed), seed)
    return {"leaders": problem.leaders, "trials": problem.trials}


def plot(arms, fixed, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 4), layout="constrained").subplots()
    for name, arm in arms.items():
        axes.errorbar(
            moments, *([100 * each for each in arm[key]] for key in ("regret", "spread")), capsize=3, label=name
        )
    for name, network in fixed.items():
        axes.plot([0, arguments.time], [100 * network["regret"]] * 2, ":", label=name)
    axes.set(xlabel="wall time, s", ylabel="regret after long training, %", ylim=0)
    axes.figure.legend(loc="outside right center")
    axes.figure.savefig(path, dpi=100)


searches = {arm: [] for arm in (OURS, *PEERS)}
for seed in range(arguments.seeds):
    for arm, own in searches.items():
        search = (lambda s=seed: our_search(s)) if arm == OURS else (lambda a=arm, s=seed: peer_search(a, s))
        own.append(common.remembered(arguments.work / f"{arm} {seed}.json", search))
        common.note(arm, seed, own[-1]["trials"], "trials")

plan = SearchRecord.load(arguments.work / "run 0").plan
space, classes, moments = plan.search_space, plan.target.classes, [arguments.time / 2, arguments.time]


def picked(search):
    """Halfway, and at the end. A trial that is running when the time is up may finish."""
    halfway = [picks for seconds, picks in search["leaders"] if seconds <= moments[0]] or [search["leaders"][0][1]]
    return [space.architecture(picks) for picks in (halfway[-1], search["leaders"][-1][1])]


def train_long(network):
    Pack(trainer_for(plan.proxy)).train(job := TrainingJob(network, arguments.long_steps, FRESH_SEED, is_finalist=True))
    return job.test_accuracy


def measure(network):
    accuracy = common.remembered(arguments.work / f"{network.id}.json", lambda: train_long(network))
    cost = Cost(timer.step_ms(network, plan.target), count(network, classes).params)
    reward = plan.objective.reward(accuracy, cost, plan.baseline)
    return {
        "stages": str(network),
        "test_accuracy": accuracy,
        "step_ms": cost.step_ms,
        "params": cost.params,
        "reward": reward,
    }


timer = step_timer_for(plan, choose_runtime())
unsearched = {
    "the baseline": plan.baseline_architecture,
    "the smallest network": least(space, lambda network: count(network, classes).params),
}
networks = [*unsearched.values(), *(network for own in searches.values() for each in own for network in picked(each))]
measured = {id: measure(network) for id, network in {network.id: network for network in networks}.items()}
best = max(each["reward"] for each in measured.values())
arms = {}
for arm, own in searches.items():
    regrets = list(
        zip(*([1 - measured[network.id]["reward"] / best for network in picked(each)] for each in own), strict=True)
    )
    arms[arm] = {
        "regret": list(map(statistics.fmean, regrets)),
        "spread": [common.mean_and_spread(each)["spread"] for each in regrets],
        "trials": [each["trials"] for each in own],
        "seconds": [each.get("seconds") for each in own],
        "winners": [measured[picked(each)[-1].id] for each in own],
    }
fixed = {
    name: {**measured[each.id], "regret": 1 - measured[each.id]["reward"] / best} for name, each in unsearched.items()
}
if arguments.plot:
    plot(arms, fixed, arguments.plot)
ratio = (1 - arms[OURS]["regret"][-1]) / (1 - min(arms[arm]["regret"][-1] for arm in PEERS))
settings = {name: getattr(arguments, name) for name in ("donor", "resolution", "w", "v", "long_steps")}
result = {
    "ratio": ratio,
    "seconds": moments,
    **settings,
    "proxy_steps": plan.proxy.steps,
    "arms": arms,
    "unsearched": fixed,
    "conditions": common.conditions(),
}
lines = [
    f"{name:28}regret {arm['regret'][-1]:.1%} ± {arm['spread'][-1]:.1%}, after {arm['trials']} trials"
    for name, arm in arms.items()
]
lines += [f"{name:28}regret {network['regret']:.1%}" for name, network in fixed.items()]
common.finish(arguments, result, "\n".join([*lines, f"ratio {ratio:.3f}"]))
