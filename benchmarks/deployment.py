"""A finished fit's exports, probabilities and list of wrong labels, and the time to predict from memory.

Each dataset gets a default fit of --time. The first is also exported, and is fitted again for each seed with 5% of its
training labels changed at random. `ratio` is the time to predict one PIL picture over that of the bare module.
The same command resumes.
"""

import csv
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import common
import numpy as np
import torch
from PIL import Image

from nas import DataOptions, api
from nas.data.dataset import load
from nas.data.discovery import discover

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", nargs="+", help="folders with a folder for each class")
parser.add_argument("--time", default="1m")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--work", type=Path, required=True, help="the fits are kept here")
arguments = parser.parse_args()
common.quiet()
first = arguments.data[0]
images = load(discover(first, DataOptions()), DataOptions())
files = [str(Path(first, images.catalog.pictures.name(index)).resolve()) for index in range(len(images.labels))]


def fitted(data):
    return api.load_model(api.fit(data, time=arguments.time, out=arguments.work / Path(data).name))


def calibration(data):
    model = fitted(data)
    before = api.evaluate(replace(model, record=replace(model.record, temperature=1)), data).metrics
    return {
        "model": model.folder.name,
        "temperature": model.record.temperature,
        "before": before,
        "after": model.record.test.metrics,
    }


def exports():
    model, tests = fitted(first), [files[index] for index in images.splits["test"]]
    expected, found = [each.label for each in model.predict(tests).predictions], {"model": model.folder.name}
    for suffix in ("onnx", "tflite", "pte"):
        path = api.export(model, out=arguments.work / f"model.{suffix}").path
        found[suffix] = float(
            np.mean(np.equal([each.label for each in api.predict(path, tests).predictions], expected))
        )
    return found


def wrong_labels(seed):
    """The share of the changed pictures that are among the first 8% of the list."""
    rng, labels, training = np.random.default_rng(seed), images.labels.copy(), images.splits["train"]
    changed = rng.choice(training, round(0.05 * len(training)), replace=False)
    labels[changed] = (labels[changed] + rng.integers(1, len(images.classes), len(changed))) % len(images.classes)
    rows = [(files[n], images.classes[labels[n]], split) for split, indices in images.splits.items() for n in indices]
    with (table := arguments.work / f"changed-{seed}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label", "split"), *rows])
    fit = api.fit(first, labels=table, time=arguments.time, out=table.with_suffix(""))
    listed = [
        Path(row["path"]).name for row in csv.DictReader((fit.folder / "suspect-labels.csv").read_text().splitlines())
    ]
    return len({Path(files[n]).name for n in changed} & set(listed[: round(0.08 * len(listed))])) / len(changed)


def prediction_ms():
    model, picture = fitted(first), Image.open(files[0]).convert("RGB")
    calls = [
        partial(model.predict, picture),
        partial(torch.no_grad()(model.module()), torch.rand(1, *model.input.shape)),
    ]

    def ms(call):
        started = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - started)

    return [statistics.median(each) for each in zip(*([ms(call) for call in calls] for _ in range(300)), strict=True)]


def kept(name, compute, *values):
    return common.remembered(arguments.work / f"{name}.json", partial(compute, *values))


ours, bare = prediction_ms()
result = {
    "ratio": ours / bare,
    "predict_ms": ours,
    "module_ms": bare,
    "exports": kept("exports", exports),
    "calibration": {(name := Path(data).name): kept(name, calibration, data) for data in arguments.data},
    "wrong_labels_found": [kept(f"wrong-{seed}", wrong_labels, seed) for seed in range(arguments.seeds)],
}
text = "\n".join(f"{key}: {value}" for key, value in result.items())
common.finish(arguments, result | {"conditions": common.conditions()}, text)
