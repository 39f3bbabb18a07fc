"""One change at a time to the recipes, on short trainings from scratch.

Each arm trains on the first 2,560 training pictures of each dataset, for the same epochs, and is scored on the
validation split. `gain` is the mean difference from the first arm over the same datasets and seeds, with its standard
error. `ratio` is the best arm's accuracy over the first's. Several processes may share the runs in --work.
"""

import statistics
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import common
import torch
from filelock import FileLock, Timeout
from torch.nn import functional as F

from nas import DataOptions, load_space
from nas.data.batches import Batches
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.device.runtime import choose_runtime
from nas.models.build import build_model
from nas.training.loop import Trainer
from nas.training.recipe_files import read_recipe, resolve_recipe
from nas.transfer.donor import Donor
from nas.transfer.inheritance import inherit

PICTURES, TINY = 2560, load_space("tiny")
PLAIN = {"optimizer": "adamw", "batch_size": 64, "randaugment": 0, "dropout": 0}
SCRATCH = {**PLAIN, "recipe": "default", "epochs": 4, "learning_rate": 0.02}
LONGER = {"recipe": "default", "epochs": 15, "randaugment": 0.88, "shift": 0.044}
ARMS = {
    "scratch": {
        "AdamW": SCRATCH,
        "AdamW, twice the rate": SCRATCH | {"learning_rate": 0.04},
        "Muon": SCRATCH | {"optimizer": "muon"},
        "Muon, twice the rate": SCRATCH | {"optimizer": "muon", "learning_rate": 0.04},
        "AdamW, four times the rate": SCRATCH | {"learning_rate": 0.08},
        "Muon, four times the rate": SCRATCH | {"optimizer": "muon", "learning_rate": 0.08},
        "weight averaging": SCRATCH | {"ema": 0.99},
        "airbench's whitening stem": SCRATCH | {"whiten": True},
        "grown from a smaller one": SCRATCH | {"grown": True},
    },
    "scratch, 15 epochs": {
        "weak RandAugment": LONGER,
        "no RandAugment": LONGER | {"randaugment": 0},
        "no RandAugment, full shifts": LONGER | {"randaugment": 0, "shift": 0.125},
    },
    "scratch, 40 epochs": {
        "RandAugment": {"recipe": "default", "epochs": 40, "randaugment": 3},
        "no RandAugment": {"recipe": "default", "epochs": 40, "randaugment": 0},
    },
}


@cache
def batches(data, size):
    images, shape = load(discover(data, DataOptions()), DataOptions()), Shape(size)
    splits = (images.examples("train", shape).part(slice(PICTURES)), images.examples("validation", shape))
    return len(images.classes), *(Batches(examples, choose_runtime().device) for examples in splits)


@torch.no_grad()
def whiten(model, train):
    """The stem starts as the leading principal components of 3 × 3 patches, and their negatives."""
    images = (next(train.in_order(512))[0].cpu() / 255 - model.mean) / model.std
    values, vectors = torch.linalg.eigh(F.unfold(images, 3).transpose(0, 1).flatten(1).cov())
    weight = model.network.stem.conv.weight
    filters = (vectors / (values + 5e-4).sqrt()).T.flip(0)[: len(weight) // 2].reshape(-1, 3, 3, 3)
    weight.copy_(torch.cat([filters, -filters]))


def train_model(keys, data, seed, network):
    keys, runtime = dict(keys), choose_runtime()
    classes, train, validation = batches(data, network.resolution)
    with runtime.seeded(seed):
        model = build_model(network, classes)
    if keys.pop("grown", False):  # the smaller one's training is not counted, since `fit` trains S anyway
        smaller = replace(network, stages=[replace(stage, layers=1) for stage in network.stages[:-1]])
        model = inherit(model, network, Donor("S", None, smaller, train_model(keys, data, seed, smaller)[0]))[0]
    if keys.pop("whiten", False):
        whiten(model, train)
    recipe = resolve_recipe(read_recipe(keys.pop("recipe"), keys), network, len(train), runtime.on_gpu)
    started = time.process_time()
    trainer = Trainer(model, recipe, train, validation, runtime, seed)
    *_, last = trainer.epochs()
    return trainer.result, {"accuracy": last.validation_accuracy, "cpu_seconds": time.process_time() - started}


def summary(runs, first):
    gains = [own["accuracy"] - other["accuracy"] for own, other in zip(runs, first, strict=True)]
    return {
        "accuracy": statistics.fmean(run["accuracy"] for run in runs),
        "gain": statistics.fmean(gains),
        "standard_error": statistics.stdev(gains) / len(gains) ** 0.5,
        "time": sum(run["cpu_seconds"] for run in runs) / sum(run["cpu_seconds"] for run in first),
        "runs": [round(run["accuracy"], 4) for run in runs],
    }


def main():
    parser = common.parser(__doc__)
    parser.add_argument("data", metavar="DATA", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", choices=ARMS, help="one group of arms")
    arguments = parser.parse_args()
    groups = {start: arms for start, arms in ARMS.items() if arguments.only in (None, start)}
    common.quiet()
    cases = [(data, seed) for seed in range(arguments.seeds) for data in arguments.data]

    def run(start, arm, data, seed, wait=-1):
        path = arguments.work / f"{start} {arm} {Path(data).name} {seed}.json"
        with FileLock(path.with_suffix(".lock"), timeout=wait):
            return common.remembered(
                path, lambda: train_model(ARMS[start][arm], data, seed, TINY.architecture(TINY.baseline_picks))[1]
            )

    for job in [(start, arm, *case) for case in cases for start, arms in groups.items() for arm in arms]:
        try:
            common.note(*job, run(*job, wait=0))
        except Timeout:
            continue
    results = {}
    for start, arms in groups.items():
        runs = {arm: [run(start, arm, *case) for case in cases] for arm in arms}
        results[start] = {arm: summary(own, next(iter(runs.values()))) for arm, own in runs.items()}
    lines = [
        f"{start:22}{arm:32}{r['accuracy']:.1%}  {r['gain']:+.1%} ± {r['standard_error']:.1%}  {r['time']:.2f}x"
        for start, arms in results.items()
        for arm, r in arms.items()
    ]
    group = results[arguments.only or "scratch"]
    ratio = max(arm["accuracy"] for arm in group.values()) / next(iter(group.values()))["accuracy"]
    names = [Path(data).name for data in arguments.data]
    result = {"ratio": ratio, "data": names, "seeds": arguments.seeds, **results, "conditions": common.conditions()}
    common.finish(arguments, result, "\n".join(lines))


if __name__ == "__main__":
    main()
