"""How well latency is predicted, whether a search keeps to a latency limit, and whether that beats limiting MACs.

A profile of --space is made, and `ratio` is its mean relative error on networks that it was not fitted to.

With DATA, each seed then runs three searches for the most accurate network:
- limited to half the baseline's latency. Its winner is exported, and timed beside the baseline by a plain loop;
- limited in MACs, to the count at which the space's networks typically have that latency;
- limited to the latency of that MACs winner, as the profile predicts it. The two winners are then timed side by side.
`timing_share` is the share of the first search's time that measuring latency takes. The same command resumes.
"""

import statistics
import time
import timeit
from functools import partial
from pathlib import Path

import common
import numpy as np
import onnxruntime

from nas import api
from nas.costs.counts import count
from nas.search.latency import _BLOCKS, _NETWORKS, _PASSES
from nas.timing.latency.profiling import manifest_for, measure_profile
from nas.timing.latency.timer import LatencyTimer, serving_here
from nas.timing.serving import ServingOptions

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", nargs="?")
parser.add_argument("--space", default="small")
parser.add_argument("--resolution", type=int, default=64)
parser.add_argument("--trials", type=int, default=20)
parser.add_argument("--proxy-steps", type=int)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--work", type=Path, default=Path("results/runs/latency"))
arguments = parser.parse_args()
common.quiet()


def plain_latencies_ms(*paths):
    """The files take turns, so that a slow spell affects them alike."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(path, settings) for path in paths]
    feed = {"images": np.random.default_rng(0).random((1, *sessions[0].get_inputs()[0].shape[1:]), np.float32)}
    rounds = [
        [timeit.repeat(partial(session.run, None, feed), number=1, repeat=100) for session in sessions]
        for _ in range(15)
    ]
    return (1000 * np.median(rounds, axis=(0, 2))).tolist()


def search(name, seed, **limit):
    settings = {"trials": arguments.trials, "proxy_steps": arguments.proxy_steps, "finalist_seeds": 1, "finalists": 2}
    shape = {"space": arguments.space, "resolution": arguments.resolution, "w": 0, "v": 0}
    out = arguments.work / f"{name} {seed}"
    run = (
        api.show(out)
        if (out / "best.json").exists()
        else api.search(arguments.data, out=out, seed=seed, **shape, **settings, **limit)
    )
    classes = run.record.plan.target.classes
    measured, baseline = plain_latencies_ms(
        api.export(run, out=out / "winner.onnx").path,
        api.export(run.record.plan.baseline_architecture, out=out / "baseline.onnx", classes=classes).path,
    )
    found = {
        "test_accuracy": run.finalist_runs[run.best.id][0].test_accuracy,
        "latency_ms": measured,
        "latency_over_baseline": measured / baseline,
        "macs": run.best.macs,
    }
    common.note(name, seed, found)
    return run, found


def seconds_on_latency(run):
    plan, started = run.record.plan, time.perf_counter()
    measure_profile(
        manifest_for(plan.search_space, plan.target.classes, 0, _NETWORKS, _BLOCKS),
        serving_here(ServingOptions()),
        _PASSES,
    )
    timer = LatencyTimer(serving_here(ServingOptions()), plan.baseline_architecture)
    for trial in run.record.trials + run.record.retrainings:
        timer(plan.search_space.architecture(trial.picks), plan.target)
    return time.perf_counter() - started


profile = api.profile(arguments.space, resolution=arguments.resolution, runtime="onnxruntime")
result = {
    "ratio": profile.error,
    "spearman": profile.spearman,
    "held_out": profile.held_out,
    "blocks": len(profile.blocks),
}
lines = [f"mean error {profile.error:.1%} on {profile.held_out} unseen networks, on {profile.serving}"]
if arguments.data:
    macs, ms = [count(network, 10).macs for network in profile.networks], profile.ms[: len(profile.networks)]
    typical_macs = np.polynomial.Polynomial.fit(np.log(ms), np.log(macs), 1)
    limits = {"max_latency_ms": ms[0] / 2, "max_macs": float(np.exp(typical_macs(np.log(ms[0] / 2))))}
    result["limits"] = limits = common.remembered(arguments.work / "limits.json", lambda: limits)
    for name, limit in limits.items():
        runs, found = zip(*(search(name, seed, **{name: limit}) for seed in range(arguments.seeds)), strict=True)
        result[name] = found
        if name == "max_latency_ms":
            result["timing_share"] = seconds_on_latency(runs[0]) / runs[0].record.seconds
        means = {key: statistics.fmean(each[key] for each in found) for key in found[0]}
        lines.append(f"{name} {limit:.3g}: {means['test_accuracy']:.1%} at {means['latency_ms']:.3f} ms")
    result["equal_latency"] = []
    for seed, rival in enumerate(runs):
        run, found = search("equal", seed, profile=profile, max_latency_ms=profile.latency_ms(rival.winner))
        timed = api.bench(rival, run, runtime="onnxruntime").results[1].relative.value
        gain = found["test_accuracy"] - result["max_macs"][seed]["test_accuracy"]
        result["equal_latency"].append({**found, "gain_over_macs": gain, "latency_over_macs": timed})
        lines.append(f"seed {seed}: {gain:+.1%} over the MACs winner, at {timed:.2f} times its latency")
settings = {name: getattr(arguments, name) for name in ("space", "resolution", "trials", "proxy_steps")}
common.finish(arguments, {**result, **settings, "serving": str(profile.serving)}, "\n".join(lines))
