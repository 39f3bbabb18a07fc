"""How far the ratio of two networks' step times moves between separate `nas bench` runs.

`ratio` is its standard deviation over its mean. The networks are the first two sampled from a space, unless named.
"""

import statistics
import tempfile
from pathlib import Path

import common

from nas import load_space, save_architecture

parser = common.parser(__doc__)
parser.add_argument("archs", metavar="ARCH", nargs="*")
parser.add_argument("--space", default="tiny")
parser.add_argument("--runs", type=int, default=10)
parser.add_argument("--device", default="auto")
parser.add_argument("--max-seconds", default="10")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    archs = arguments.archs or [Path(folder, f"{number}.json") for number in range(2)]
    if not arguments.archs:
        for architecture, path in zip(load_space(arguments.space).sample(2), archs, strict=True):
            save_architecture(architecture, path)
    flags = ("--json", "--classes", 10, "--device", arguments.device, "--max-seconds", arguments.max_seconds)
    runs = [common.run_for_json("-m", "nas", "bench", *archs, *flags) for _ in range(arguments.runs)]

times = [[result["step_ms"] for result in run["results"][:2]] for run in runs]


def spread(values):
    return statistics.stdev(values) / statistics.fmean(values)


result = {
    "ratio": spread([second / first for first, second in times]),
    "spread_of_raw_times": spread([first for first, _ in times]),
    "step_ms": times,
    "conditions": runs[0]["conditions"],
}
text = f"The ratio varies by {result['ratio']:.1%} and one network's raw time by {result['spread_of_raw_times']:.1%}"
common.finish(arguments, result, text)
