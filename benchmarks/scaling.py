"""Measured scaling against the fixed rule and uniform scaling, at step times that are equal within 10%.

For each seed, a short search from scratch gives S, which `nas scale --data` grows to at least --factor times its step
time. The two rules grow the same S to the step time of that L, and may enlarge the pictures. Uniform scaling is
EfficientNet's: depth, width and resolution grow as 1.2, 1.1 and 1.15 to one power. All three are then trained from
scratch for the same epochs. `ratio` is our mean test accuracy over the better rule's. The same command resumes.
"""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import common

from nas import api
from nas.scaling.rule import grow

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--factor", type=float, default=2.5)
parser.add_argument("--epochs", type=int, default=11)
parser.add_argument("--work", type=Path, required=True, help="the runs and models are kept here")
arguments = parser.parse_args()
common.quiet()


def uniformly(network, power):
    def widened(part):
        return replace(part, channels=8 * max(1, round(part.channels * 1.1**power / 8)))

    stages = [replace(widened(stage), layers=round(stage.layers * 1.2**power)) for stage in network.stages]
    resolution = 2 * round(network.resolution * 1.15**power / 2)
    return replace(network, name="", stem=widened(network.stem), stages=stages, resolution=resolution)


def matched(network_at, goal):
    """The network on a rule's path whose step time is nearest the goal's, and the ratio of the two."""
    low, high, tried = 0, 8, {}
    for _ in range(7):
        if (network := network_at(middle := (low + high) / 2)) not in tried:
            tried[network] = api.bench(goal, network, max_seconds=1).results[1].relative.value
        low, high = (middle, high) if tried[network] < 1 else (low, middle)
    return min(tried.items(), key=lambda pair: abs(math.log(pair[1])))


def rule_path(small, growth):
    """Past its largest width, it only adds layers."""
    return grow(small, min(5, growth), deeper=max(0, growth - 5) * 4)


def compared(seed):
    run = api.search(arguments.data, time=40, seed=seed, out=arguments.work / f"run-{seed}")
    family = api.scale(run, data=arguments.data, time=120, min_step_ms=arguments.factor * run.best.step_ms)
    small, large = family["S"], family["L"]
    arms = {
        "measured": (large, 1),
        "fixed rule": matched(partial(rule_path, small), large),
        "uniform": matched(partial(uniformly, small), large),
    }
    found = {}
    for name, (network, ratio) in arms.items():
        settings = {"epochs": arguments.epochs, "seed": seed, "resolution": network.resolution}
        record = api.train(network, arguments.data, out=arguments.work / f"{name}-{seed}", **settings).record
        stages = f"{network} at {network.resolution} px, stem stride {network.stem.stride}"
        found[name] = {"test_accuracy": record.test_accuracy, "step_ratio": ratio, "network": stages}
    return found


seeds = [common.remembered(arguments.work / f"{seed}.json", partial(compared, seed)) for seed in arguments.seeds]
arms = {name: common.mean_and_spread([each[name]["test_accuracy"] for each in seeds]) for name in seeds[0]}
ours, *rules = (arm["accuracy"] for arm in arms.values())
text = "\n".join(f"{name}: {arm['accuracy']:.1%} ± {arm['spread']:.1%}" for name, arm in arms.items())
common.finish(arguments, {"ratio": ours / max(rules), **arms, "seeds": seeds, "conditions": common.conditions()}, text)
