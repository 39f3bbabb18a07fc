"""`nas fit` with its defaults, against the plain timm script of `timm_script.py`, on the same splits.

Every model is chosen on validation accuracy, and compared on test accuracy. The two sides are timed in turns.
- `1m`: after 1 minute, the most accurate model but the teacher. With --release, the same for that checkout's `fit`.
- `top`: after 10 minutes, the most accurate model's errors over those of the script's 10-minute fine-tune.
- `ratio`: for each of the script's 15-epoch models, the best model that is no slower. It is the mean of our errors over
  the script's.
- `third`: the best model within --third of the latency of the script's 128 px one, and the points that it is behind.
The same command resumes.
"""

import io
import json
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import fmean

import common
import timm
import torch

from nas.timing.latency.timer import serving_here, time_models
from nas.timing.serving import ServingOptions

KEPT = ("name", "kind", "resolution", "accuracy", "test_accuracy", "params", "latency_ms", "seconds", "is_teacher")

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument(
    "--script", type=Path, help="the JSON that timm_script.py wrote. Without it, only the fits are made"
)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--third", type=float, default=0.35)
parser.add_argument("--release", type=Path, help="a checkout of an earlier release")
parser.add_argument("--work", type=Path, required=True, help="the fits are kept here")
arguments = parser.parse_args()


def fit(name, minutes, seed, checkout=None):
    """As a user's first command on this data would run: in a new process, with nothing decoded yet."""
    folder, started = (arguments.work / name).resolve(), time.monotonic()
    words = ["fit", Path(arguments.data).resolve(), "--time", f"{minutes}m", "--seed", seed, "--out", folder, "--json"]
    command = [sys.executable, "-m", "nas", *map(str, words), "--cache-dir", f"{folder}-cache"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=checkout).stdout)
    models = [{key: model.get(key) for key in (*KEPT, "path")} for model in found["models"]]
    run = {"seed": seed, "seconds": time.monotonic() - started, "recommended": found["recommended"]}
    return run | {"trials": found["trials"], "models": models}


def fits(label, minutes, checkout=None):
    names = {seed: f"{label}-seed-{seed}" for seed in range(arguments.seeds)}
    return [
        common.remembered(arguments.work / f"{name}.json", partial(fit, name, minutes, seed, checkout))
        for seed, name in names.items()
    ]


def script_onnx(size):
    model, file = timm.create_model(script["model"], pretrained=True, num_classes=script["classes"]), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (torch.zeros(1, 3, size, size),), file, dynamo=False)
    return file.getvalue()


def time_beside_script(run):
    students, theirs = without_teacher(run["models"]), [script_onnx(each["size"]) for each in script["short"]]
    files = [Path(model["path"], "model.onnx").read_bytes() for model in students]
    timings = time_models([*theirs, *files], serving_here(ServingOptions()), 3)
    latencies = [timings.relative(place).value * timings.quiet_ms() for place in range(len(theirs) + len(files))]
    run["script_ms"] = latencies[: len(theirs)]
    for model, latency in zip(students, latencies[len(theirs) :], strict=True):
        model["latency_ms"] = latency


def without_teacher(models):
    return [model for model in models if not model["is_teacher"]]


def best(models):
    return max(models, key=lambda model: model["accuracy"])


def best_within(run, ms):
    """If none is that fast, the fastest stands in, and `is_within` says so."""
    within = [model for model in run["models"] if model["latency_ms"] <= ms]
    chosen = best(within) if within else min(run["models"], key=lambda model: model["latency_ms"])
    share = chosen["latency_ms"] / run["script_ms"][-1]
    return {"name": chosen["name"], "ours": chosen["test_accuracy"], "share": share, "is_within": bool(within)}


def front(run):
    pairs = zip(script["short"], run["script_ms"], strict=True)
    return [{"size": own["size"], "script": own["tuned"]["test"], **best_within(run, ms)} for own, ms in pairs]


def summary(runs, with_teacher):
    chosen = [best(run["models"] if with_teacher else without_teacher(run["models"])) for run in runs]
    return common.mean_and_spread([model["test_accuracy"] for model in chosen])


runs = {"10m": fits("10m", 10), "1m": fits("1m", 1)}
if arguments.release:
    runs["1m, release"] = fits("release-1m", 1, arguments.release)
if arguments.script:
    script = json.loads(arguments.script.read_text(encoding="utf-8"))
    for run in runs["10m"]:
        time_beside_script(run)
    fronts = [front(run) for run in runs["10m"]]
    thirds = [best_within(run, arguments.third * run["script_ms"][-1]) for run in runs["10m"]]
    top, long = summary(runs["10m"], with_teacher=True), script["long"]["tuned"]["test"]
    result = {
        "ratio": fmean((1 - point["ours"]) / (1 - point["script"]) for each in fronts for point in each),
        "top": {**top, "script": long, "errors": (1 - top["accuracy"]) / (1 - long)},
        "third": {
            "behind": script["short"][-1]["tuned"]["test"] - fmean(each["ours"] for each in thirds),
            "runs": thirds,
        },
        **{name: summary(each, with_teacher=False) for name, each in runs.items()},
        "fronts": fronts,
    }
    text = "\n".join(f"{name}: {value}" for name, value in result.items())
    for model in (model for each in runs.values() for run in each for model in run["models"]):
        del model["path"]
    common.finish(arguments, result | {"runs": runs, "conditions": common.conditions()}, text)
