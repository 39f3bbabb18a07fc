"""Whether the times that a fit and a search record can be trusted on a busy machine. It needs Linux.

Ten networks are timed as a fit and as a search time them: on a quiet core, and then beside two busy processes on that
core. Each figure is compared with a careful one, for which all ten take turns for longer. That is done before and
after the quiet timings, and the lower counts. `ratio` is the largest relative error. With --fit, `timing_share` is
how much of that fit went on timing.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import common
import torch

from nas.device.runtime import choose_runtime
from nas.runs.conditions import Workload
from nas.runs.fits.record import FitRecord
from nas.space.derived import space_from
from nas.timing.latency.timer import LatencyTimer, model_for_timing, serving_here, time_models
from nas.timing.network_timer import NetworkTimer
from nas.timing.serving import ServingOptions
from nas.timing.steps.benchmark_step import BenchmarkStep
from nas.timing.steps.step_time import StepTimer
from nas.timing.timer import Sampling, time_interleaved
from nas.transfer.donor import load_donor

CLASSES, BUSY_PROCESSES = 10, 2

parser = common.parser(__doc__)
parser.add_argument("--donor", default="timm:mobilenetv3_small_100.lamb_in1k", help="the networks are cuts of this")
parser.add_argument("--networks", type=int, default=10)
parser.add_argument("--fit", type=Path, action="append", default=[], help="a finished fit; may be repeated")
arguments = parser.parse_args()

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # which the busy processes inherit
torch.set_num_threads(1)
runtime, serving = choose_runtime("cpu"), serving_here(ServingOptions())
space = space_from(load_donor(arguments.donor).architecture, [96, 64, 128])
baseline, networks = space.architecture(space.baseline_picks), space.sample(arguments.networks)
workload = Workload(resolution=baseline.resolution, batch_size=32, classes=CLASSES)


def careful():
    steps = [BenchmarkStep(each, replace(workload, resolution=each.resolution), runtime) for each in networks]
    timings = {
        "step_ms": time_interleaved(steps, runtime, Sampling(tolerance=0.015, seconds=10, min_rounds=12)),
        "latency_ms": time_models([model_for_timing(each, CLASSES, serving.provider) for each in networks], serving, 3),
    }
    return {
        name: [found.relative(n).value * found.quiet_ms() for n in range(len(networks))]
        for name, found in timings.items()
    }


def as_a_fit():
    timer = NetworkTimer(runtime, workload, serving)
    times = {"step_ms": [], "latency_ms": []}
    for network in networks:
        times["step_ms"].append(timer.step_ms(network))
        times["latency_ms"].append(timer.latency_ms(network))
        for name, factor in timer.correct_times().items():
            times[name] = [factor * ms for ms in times[name]]
    return times


def as_a_search():
    steps, latency = StepTimer(runtime, baseline, workload), LatencyTimer(serving, baseline)
    return {
        "step_ms": [steps.step_ms(each, workload) for each in networks],
        "latency_ms": [latency(each, workload) for each in networks],
    }


@contextmanager
def busy_core():
    others = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(BUSY_PROCESSES)]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


before = careful()
found = {"fit, quiet": as_a_fit(), "search, quiet": as_a_search()}
after = careful()
with busy_core():
    found |= {"fit, busy": as_a_fit(), "search, busy": as_a_search()}

truth = {name: list(map(min, before[name], after[name])) for name in before}
errors = {
    f"{way}, {name}": [round(ms / true - 1, 4) for ms, true in zip(times[name], truth[name], strict=True)]
    for way, times in found.items()
    for name in truth
}
worst = {way: max(map(abs, each)) for way, each in errors.items()}
records = [FitRecord.load(folder) for folder in arguments.fit]
shares = {f"{record.budget_seconds:.0f} s": record.timing_seconds / record.seconds for record in records}
result = {"ratio": max(worst.values()), "worst": worst, "timing_share": shares, "errors": errors, "careful": truth}
lines = [f"{way}: at most {error:.1%} off" for way, error in worst.items()]
lines += [f"timing took {share:.1%} of a fit of {budget}" for budget, share in shares.items()]
common.finish(arguments, result | {"conditions": common.conditions("cpu")}, "\n".join(lines))
