"""The Bag of Tricks, added one at a time. `ratio` is the best row's accuracy over the baseline's.

Rows hold the test accuracy's mean and standard deviation over seeds; the best row is chosen on validation accuracy.
The same command resumes.
"""

import statistics
from pathlib import Path

import common

from nas import api, load_space

BASELINE = {
    "recipe": "bag-of-tricks",
    "batch_size": 128,
    "accumulate": 1,
    "learning_rate": 0.1,
    "linear_scaling": False,
    "warmup_epochs": 0,
    "zero_gamma": False,
    "no_bias_decay": False,
    "mixed_precision": False,
    "schedule": "step",
    "label_smoothing": 0,
    "mixup": 0,
    "min_area": 1,  # 32 px pictures are shifted, not cropped
    "shift": 0.0625,
    "jitter": 0,
}

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--arch", help="default: the baseline of the `tiny` space")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--work", type=Path, default=Path("results/models/tricks"))
arguments = parser.parse_args()
common.quiet()

space = load_space("tiny")
arch = arguments.arch or space.architecture(space.baseline_picks)
teacher = api.train(
    arch, arguments.data, out=arguments.work / "teacher", epochs=3 * arguments.epochs, seed=99, optimizer="adamw"
)
tricks = {
    "baseline": {},
    "+ linear scaling": {"linear_scaling": True},
    "+ warm-up": {"warmup_epochs": arguments.epochs / 10},
    "+ zero gamma": {"zero_gamma": True},
    "+ no bias decay": {"no_bias_decay": True},
    "+ mixed precision": {"mixed_precision": True},
    "+ cosine decay": {"schedule": "cosine"},
    "+ label smoothing": {"label_smoothing": 0.1},
    "+ distillation": {"teacher": teacher},
    "+ mixup": {"mixup": 0.2},
}
settings, rows = {}, {}
stacked = {name: (settings := BASELINE | settings | trick) for name, trick in tricks.items()}
for name, settings in {**stacked, "the default recipe": {}}.items():
    records = [
        api.train(
            arch, arguments.data, out=arguments.work / f"{name} {seed}", epochs=arguments.epochs, seed=seed, **settings
        ).record
        for seed in range(arguments.seeds)
    ]
    rows[name] = common.mean_and_spread([record.test_accuracy for record in records])
    rows[name]["validation_accuracy"] = statistics.fmean(record.history[-1].validation_accuracy for record in records)
    common.note(name, rows[name])

best = max(stacked, key=lambda name: rows[name]["validation_accuracy"])
result = {
    "ratio": rows[best]["accuracy"] / rows["baseline"]["accuracy"],
    "rows": rows,
    "teacher_accuracy": teacher.record.test_accuracy,
    "settings": {"epochs": arguments.epochs, "seeds": arguments.seeds, "params": teacher.record.params},
    "conditions": common.conditions(),
}
text = "\n".join(f"{name:20} {row['accuracy']:.1%} ± {row['spread']:.1%}" for name, row in rows.items())
common.finish(arguments, result, text)
