"""One change at a time to the recipes, on short trainings with and without a donor.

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
from nas.data.pixels import Shape
from nas.device.runtime import choose_runtime
from nas.fitting.config import DEFAULT_DONOR
from nas.models.build import build_model
from nas.runs.data_record import Statistics
from nas.space.derived import space_from
from nas.training.distillation import Teacher
from nas.training.initialisation import start_from_donor
from nas.training.loop import Trainer
from nas.training.recipe_files import read_recipe, resolve_recipe
from nas.transfer.donor import Donor, load_donor
from nas.transfer.inheritance import inherit

PICTURES = 2560
PLAIN = {"optimizer": "adamw", "batch_size": 64, "randaugment": 0, "dropout": 0}
DONOR = {**PLAIN, "recipe": "finetune", "epochs": 2, "cutout": 0.25, "min_area": 0.5, "learning_rate": 0.012}
DONOR |= {"precise_bn": False}
MILD_CROPS = DONOR | {"cutout": 0, "min_area": 0.8, "refit": True, "epochs": 3}
SHIFTS = MILD_CROPS | {"min_area": 1, "shift": 0.0625}
SCRATCH = {**PLAIN, "recipe": "default", "epochs": 4, "learning_rate": 0.02}
LONGER = {"recipe": "default", "epochs": 15, "randaugment": 0.88, "shift": 0.044}
ARMS = {
    "donor": {
        "AdamW": DONOR,
        "AdamW, twice the rate": DONOR | {"learning_rate": 0.024},
        "Muon": DONOR | {"optimizer": "muon"},
        "Muon, twice the rate": DONOR | {"optimizer": "muon", "learning_rate": 0.024},
        "Muon, four times the rate": DONOR | {"optimizer": "muon", "learning_rate": 0.048},
        "no cutout, mild crops": DONOR | {"cutout": 0, "min_area": 0.8},
        "refitted to the donor's outputs": DONOR | {"refit": True},
        "weight averaging": DONOR | {"ema": 0.99},
        "teacher's logits": DONOR | {"teacher": 0},
        "teacher's logits and features": DONOR | {"teacher": 10},
    },
    "donor, mild crops": {
        "AdamW": MILD_CROPS,
        "precise batch norm": MILD_CROPS | {"precise_bn": True},
        "shifts": SHIFTS,
        "shifts and precise batch norm": SHIFTS | {"precise_bn": True},
    },
    "donor, squeeze-excite": {
        "AdamW": SHIFTS | {"precise_bn": True},
        "none in the early stages": SHIFTS | {"precise_bn": True, "early_se": False},
    },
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
    "donor, 320 pictures": {
        "AdamW": DONOR | {"batch_size": 16, "epochs": 5},
        "at least 300 steps": DONOR | {"batch_size": 16, "epochs": 5, "min_steps": 300},
    },
}
donor = cache(lambda: load_donor(DEFAULT_DONOR))


@cache
def batches(data, size, pictures):
    images, shape = load(discover(data, DataOptions()), DataOptions()), Shape(size)
    splits = (images.examples("train", shape).part(slice(pictures)), images.examples("validation", shape))
    return len(images.classes), *(Batches(examples, choose_runtime().device) for examples in splits)


def with_se(network):
    """Squeeze-excite in every stage, as the donor has."""
    return replace(network, stages=[replace(stage, se=0.25) for stage in network.stages])


def network_for(start, data):
    """The smallest MBConv network of the donor's space with expansion 4, or the baseline of `tiny`."""
    if start.startswith("scratch"):
        space = load_space("tiny")
        return space.architecture(space.baseline_picks)
    space = space_from(donor().architecture, min(64, discover(data, DataOptions()).survey.size))
    network = space.architecture(space.baseline_picks)
    stages = [replace(stage, layers=1, kernel=3, expansion=min(4, stage.expansion)) for stage in network.stages]
    return replace(network, stages=stages)


@torch.no_grad()
def whiten(model, train):
    """The stem starts as the leading principal components of 3 × 3 patches, and their negatives."""
    images = (next(train.in_order(512))[0].cpu() / 255 - model.mean) / model.std
    values, vectors = torch.linalg.eigh(F.unfold(images, 3).transpose(0, 1).flatten(1).cov())
    weight = model.network.stem.conv.weight
    filters = (vectors / (values + 5e-4).sqrt()).T.flip(0)[: len(weight) // 2].reshape(-1, 3, 3, 3)
    weight.copy_(torch.cat([filters, -filters]))


@cache
def teacher_for(data):
    """The donor cut to half its depth, which has three times the student's parameters, trained twice as long."""
    space = space_from(donor().architecture, network_for("donor", data).resolution)
    return train_model("donor", DONOR | {"epochs": 4}, data, 100, space.architecture(space.baseline_picks))[0]


def train_model(start, keys, data, seed, network):
    keys, runtime, teacher = dict(keys), choose_runtime(), None
    classes, train, validation = batches(data, network.resolution, 320 if "320" in start else PICTURES)
    network = with_se(network) if start.startswith("donor") and keys.pop("early_se", True) else network
    with runtime.seeded(seed):
        model = build_model(network, classes)
    if keys.pop("grown", False):  # the smaller one's training is not counted, since `fit` trains S anyway
        smaller = replace(network, stages=[replace(stage, layers=1) for stage in network.stages[:-1]])
        model = inherit(model, network, Donor("S", None, smaller, train_model(start, keys, data, seed, smaller)[0]))[0]
    if keys.pop("refit", False):
        model = start_from_donor(model, network, donor(), train.examples, Statistics())[0]
    elif start.startswith("donor"):
        model = inherit(model, network, donor())[0]
    if keys.pop("whiten", False):
        whiten(model, train)
    if "teacher" in keys:
        teacher = Teacher(teacher_for(data), network.resolution, 2, keys.pop("teacher"))
        teacher._remembered.clear()  # so that its passes count towards the time
    recipe = resolve_recipe(read_recipe(keys.pop("recipe"), keys), network, len(train), runtime.on_gpu)
    started = time.process_time()
    trainer = Trainer(model, recipe, train, validation, runtime, seed, teacher)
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
                path, lambda: train_model(start, ARMS[start][arm], data, seed, network_for(start, data))[1]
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
