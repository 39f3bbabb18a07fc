"""The default search and training on made-up pictures whose class is easy to lose in decoding.

It shows only in the fifth of six bands, only in the low bits of 16, or only at the far ends of a 32 × 256 strip.
`ratio` is the lowest test accuracy of the exported ONNX files. With --tasks, `nas fit` is also run on a multi-label
and a regression dataset, and the exported file's metric is set beside scikit-learn's.
"""

import csv
import tempfile
from pathlib import Path

import common
import numpy as np
import tifffile
from PIL import Image
from sklearn import metrics

from nas import api

rng = np.random.default_rng(0)


def fifth_band(label):
    values = rng.integers(500, 3000, (32, 32, 6), dtype=np.uint16)
    values[:: 2 + 2 * label, :, 4] += np.uint16(1500)
    return values


def low_bits(label):
    stripes = np.tile(np.arange(32) // 2 % 2, (32, 1))
    return (rng.integers(30_000, 30_100) + 8 * (stripes.T if label else stripes) + rng.integers(0, 8, (32, 32))).astype(
        np.uint16
    )


def far_ends(label):
    values = rng.integers(0, 120, (32, 256, 3), dtype=np.uint8)
    for end in (slice(16), slice(-16, None)):
        values[:, end, label] += np.uint8(100)
    return values


def search_and_train(make, folder):
    for number in range(arguments.pictures):
        (folder / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        layout = {"photometric": "minisblack", "planarconfig": "contig"} if make is fifth_band else {}
        tifffile.imwrite(folder / "data" / "ab"[number % 2] / f"{number}.tif", make(number % 2), **layout)
    run = api.search(folder / "data", time=arguments.time, out=folder / "run")
    model = api.train(run, folder / "data", epochs=arguments.epochs, out=folder / "model")
    exported = api.evaluate(api.export(model, out=folder / "model.onnx").path, folder / "data")
    return {
        "input": model.input.shape,
        "search": run.best.accuracy,
        "train": model.record.test_accuracy,
        "onnx": exported.accuracy,
    }


def fit(task, folder):
    levels = (
        rng.integers(0, 2, (arguments.pictures, 3)) if task == "multilabel" else rng.random((arguments.pictures, 3))
    )
    names = [f"{'test' if number % 5 == 0 else 'train'}/{number:04}.png" for number in range(len(levels))]
    for name, own in zip(names, levels, strict=True):
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((rng.integers(0, 150, (32, 32, 3)) + 100 * own).astype(np.uint8)).save(folder / "data" / name)
    columns, targets = (
        (["blue", "green", "red"], levels[:, ::-1]) if task == "multilabel" else (["mass"], 900 * levels[:, :1])
    )
    with (folder / "data/labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["file", *columns], *([name, *row] for name, row in zip(names, targets.tolist(), strict=True))]
        )
    result = api.fit(
        folder / "data", time=arguments.time, references=["timm:mobilenetv3_small_100.lamb_in1k"], out=folder / "fit"
    )
    path = api.export(result.folder, out=folder / "model.onnx").path
    outputs = [list(each.values.values()) for each in api.predict(path, folder / "data/test").predictions]
    name, reference = (
        ("mean_average_precision", metrics.average_precision_score)
        if task == "multilabel"
        else ("r2", metrics.r2_score)
    )
    return {
        "task": result.record.task,
        name: api.evaluate(path, folder / "data").metrics[name],
        "scikit-learn": reference(targets[::5], outputs),
    }


parser = common.parser(__doc__)
parser.add_argument("--pictures", type=int, default=400)
parser.add_argument("--time", help="for each search or fit (default: their own)")
parser.add_argument("--epochs", type=int, help="default: the recipe's")
parser.add_argument("--tasks", action="store_true")
arguments = parser.parse_args()
common.quiet()
with tempfile.TemporaryDirectory() as scratch:
    found = {
        make.__name__: search_and_train(make, Path(scratch, make.__name__)) for make in (fifth_band, low_bits, far_ends)
    }
    tasks = {task: fit(task, Path(scratch, task)) for task in ("multilabel", "regression") * arguments.tasks}
settings = {name: getattr(arguments, name) for name in ("pictures", "time", "epochs")}
result = {"ratio": min(each["onnx"] for each in found.values()), **found, **tasks, **settings}
common.finish(arguments, result, "\n".join(f"{name}: {each}" for name, each in (found | tasks).items()))
