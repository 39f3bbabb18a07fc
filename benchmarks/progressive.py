"""Fixed size, progressive size alone, and progressive size with adaptive regularisation.

`ratio` is the fixed run's time over the adaptive run's. All three end at the same strengths. The variants take turns
within each seed, so that drift in the machine's speed falls on all of them. The same command resumes.
"""

import statistics
from pathlib import Path

import common

from nas import api, load_space

VARIANTS = {
    "fixed size": {"resizing": "fixed"},
    "progressive size": {"resizing": "progressive", "adaptive": False},
    "progressive, adaptive": {"resizing": "progressive", "adaptive": True},
}
STRENGTHS = {"randaugment": 7, "mixup": 0.1, "dropout": 0.2, "min_area": 0.6}

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--arch", help="default: the baseline of the `small` space")
parser.add_argument("--resolution", type=int, default=96)
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--work", type=Path, default=Path("results/models/progressive"))
arguments = parser.parse_args()
common.quiet()

space = load_space("small")
arch = arguments.arch or space.architecture(space.baseline_picks)
runs = {name: [] for name in VARIANTS}
for seed in range(arguments.seeds):
    for name, variant in VARIANTS.items():
        settings = {
            "resolution": arguments.resolution,
            "epochs": arguments.epochs,
            "seed": seed,
            **STRENGTHS,
            **variant,
        }
        record = api.train(
            arch, arguments.data, out=arguments.work / f"{name} {seed}", optimizer="adamw", **settings
        ).record
        runs[name].append({"test_accuracy": record.test_accuracy, "seconds": record.seconds})
        common.note(name, runs[name][-1])

rows = {
    name: {
        **common.mean_and_spread([run["test_accuracy"] for run in done]),
        "seconds": statistics.fmean(run["seconds"] for run in done),
    }
    for name, done in runs.items()
}
fixed, _, adaptive = rows.values()
result = {
    "ratio": fixed["seconds"] / adaptive["seconds"],
    "accuracy_change": adaptive["accuracy"] - fixed["accuracy"],
    "variants": rows,
    "settings": {"resolution": arguments.resolution, "epochs": arguments.epochs, "params": record.params, **STRENGTHS},
    "runs": runs,
    "conditions": common.conditions(),
}
lines = [f"{name:22} {row['accuracy']:.1%} ± {row['spread']:.1%}  {row['seconds']:.0f} s" for name, row in rows.items()]
common.finish(arguments, result, "\n".join([*lines, f"ratio {result['ratio']:.2f}"]))
