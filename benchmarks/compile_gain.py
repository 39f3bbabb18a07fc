"""A step under --mode compile beside the default one, timed in turn. `ratio` is the speed-up."""

import time
from dataclasses import replace

import common

from nas import load_space
from nas.common.files import to_plain
from nas.device.runtime import choose_runtime
from nas.runs.conditions import Workload
from nas.timing.steps.benchmark_step import BenchmarkStep
from nas.timing.steps.step_time import CAREFUL
from nas.timing.timer import time_interleaved

parser = common.parser(__doc__)
parser.add_argument("--space", default="small", help="its baseline is timed")
parser.add_argument("--resolution", type=int, default=128)
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

space = replace(load_space(arguments.space), resolution=arguments.resolution)
network = space.architecture(space.baseline_picks)
workload = Workload(resolution=arguments.resolution, batch_size=arguments.batch_size, classes=10)
default, started = BenchmarkStep(network, workload, choose_runtime(arguments.device)), time.perf_counter()
compiled = BenchmarkStep(network, workload, choose_runtime(arguments.device, mode="compile"))
seconds, runtime = time.perf_counter() - started, compiled.step.runtime
if runtime.mode != "compile" or runtime.cuda_graph != runtime.on_gpu:
    raise SystemExit("the step was not both compiled and captured")
ratio = time_interleaved([compiled, default], runtime, CAREFUL).relative(1).value
result = {"ratio": ratio, "compile_seconds": seconds, "conditions": to_plain(runtime.conditions())}
common.finish(arguments, result, f"{ratio:.2f}x the default's speed, after {seconds:.0f} s of compiling")
