"""A CPU training step without oneDNN, as on Apple silicon, beside the same step with it. `ratio` is how many times as
long it takes, with each side at the precision and kernels that the defaults choose.

`fp32_ratio` has both sides in fp32, and `untuned_ratio` is `ratio` with PyTorch's own choice of kernels. The steps take
turns on one thread and are timed by that thread's clock, so that other programs disturb them little.
"""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace

import common
import torch

from nas.api.resolving import resolve
from nas.common.files import to_plain
from nas.device.runtime import choose_runtime
from nas.runs.conditions import Workload
from nas.timing.steps.benchmark_step import BenchmarkStep


@contextmanager
def onednn(enabled):
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, enabled
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


def thread_ms(action):
    started = time.thread_time()
    action()
    return 1000 * (time.thread_time() - started)


def time_in_turn(sides, network, workload, rounds):
    """For each side, its step's milliseconds in each round."""
    steps, times = {}, {name: [] for name in sides}
    for name, (has_onednn, runtime) in sides.items():
        with onednn(has_onednn):
            steps[name] = BenchmarkStep(network, workload, runtime)
    for _ in range(rounds):
        for name, (has_onednn, _) in sides.items():
            with onednn(has_onednn):
                times[name].append(thread_ms(steps[name]))
    return times


def ratios(slower, faster):
    return [one / other for one, other in zip(slower, faster, strict=True)]


parser = common.parser(__doc__)
parser.add_argument("--network", default="timm:mobilenetv3_small_100")
parser.add_argument("--resolution", type=int, default=128)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--rounds", type=int, default=9)
arguments = parser.parse_args()
if not torch.backends.mkldnn.is_available():
    raise SystemExit("this build of torch has no oneDNN to compare with")

torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as cache, onednn(False):
    os.environ["STEPNAS_CACHE"] = cache  # an empty one, so that the trial runs
    trial_ms = thread_ms(lambda: choose_runtime("cpu"))
    chosen = choose_runtime("cpu")
del os.environ["STEPNAS_CACHE"]
sides = {
    "with": (True, choose_runtime("cpu")),
    "with_fp32": (True, choose_runtime("cpu", "fp32")),
    "without": (False, chosen),
    "without_untuned": (False, replace(chosen, depthwise=None, nnpack=True)),
}
workload = Workload(resolution=arguments.resolution, batch_size=arguments.batch_size, classes=10)
times = time_in_turn(sides, resolve(arguments.network), workload, arguments.rounds)

by_round = ratios(times["without"], times["with"])
result = {
    "ratio": statistics.median(by_round),
    "ratio_range": [min(by_round), max(by_round)],
    "fp32_ratio": statistics.median(ratios(times["without"], times["with_fp32"])),
    "untuned_ratio": statistics.median(ratios(times["without_untuned"], times["with"])),
    "step_ms": {name: statistics.median(own) for name, own in times.items()},
    "trial_seconds": trial_ms / 1000,
    "settings": {name: getattr(arguments, name) for name in ("network", "resolution", "batch_size", "rounds")},
    "conditions": {name: to_plain(runtime.conditions()) for name, (_, runtime) in sides.items()},
}
lines = [f"{name}: {ms:.0f} ms" for name, ms in result["step_ms"].items()]
lines.append(f"ratio {result['ratio']:.2f}; {result['fp32_ratio']:.2f} in fp32; {result['untuned_ratio']:.2f} untuned")
common.finish(arguments, result, "\n".join(lines))
