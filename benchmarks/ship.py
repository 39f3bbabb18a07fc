"""`nas fit` with its defaults, against the plain timm script of `timm_script.py`, on the same splits.

Every model is chosen on validation accuracy, and compared on test accuracy.
- After 1 minute, the most accurate model is compared with the script's frozen probe at 128 px.
- After 10 minutes, it is compared with the script's 10-minute fine-tune.
- The front: for each of the script's 15-epoch models, the best searched model that is no slower. The two are timed side
  by side. `ratio` is the mean of our test errors over the script's. `stock_ratio` is the same for MobileNetV3-Small as
  the fit itself trained it, which shows how much is due to the training and not to the search.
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

KEPT = ("name", "kind", "resolution", "accuracy", "test_accuracy", "params", "latency_ms", "seconds")

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--script", type=Path, required=True, help="the JSON that timm_script.py wrote for this data")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--work", type=Path, required=True, help="the fits are kept here")
arguments = parser.parse_args()
script = json.loads(arguments.script.read_text(encoding="utf-8"))


def fit(minutes, seed):
    """As a user's first command on this data would run: in a new process, with nothing decoded yet."""
    folder, started = arguments.work / f"{minutes}m-seed-{seed}", time.monotonic()
    words = ["fit", arguments.data, "--time", f"{minutes}m", "--seed", seed, "--out", folder, "--json"]
    command = [sys.executable, "-m", "nas", *map(str, words), "--cache-dir", f"{folder}-cache"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    run = {"seed": seed, "seconds": time.monotonic() - started, "recommended": found["recommended"]}
    models = [{key: model[key] for key in KEPT} for model in found["models"]]
    files = [Path(model["path"], "model.onnx").read_bytes() for model in found["models"]]
    timings = time_models(
        [*(script_onnx(each["size"]) for each in script["short"]), *files], serving_here(ServingOptions()), 3
    )
    latencies = [timings.absolute(place).value for place in range(len(script["short"]) + len(models))]
    for model, latency in zip(models, latencies[-len(models) :], strict=True):
        model["latency_ms"] = latency
    return run | {"trials": found["trials"], "script_ms": latencies[: -len(models)], "models": models}


def script_onnx(size):
    model, file = timm.create_model(script["model"], pretrained=True, num_classes=script["classes"]), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (torch.zeros(1, 3, size, size),), file, dynamo=False)
    return file.getvalue()


def best(models):
    return max(models, key=lambda model: model["accuracy"], default={})


def front(run):
    points = []
    for theirs, limit in zip(script["short"], run["script_ms"], strict=True):
        ours = best(model for model in run["models"] if model["kind"] == "searched" and model["latency_ms"] <= limit)
        stock = [model for model in run["models"] if model["name"] == f"mobilenetv3_small_100-{theirs['size']}"]
        point = {"size": theirs["size"], "script": theirs["tuned"]["test"], "name": ours.get("name")}
        points.append(point | {"ours": ours.get("test_accuracy"), "stock": best(stock).get("test_accuracy")})
    return points


def error_ratio(points, key):
    """None if any of the script's latencies has no model of ours."""
    is_whole = all(point[key] is not None for point in points)
    return fmean((1 - point[key]) / (1 - point["script"]) for point in points) if is_whole else None


runs = {
    minutes: [
        common.remembered(arguments.work / f"{minutes}m-seed-{seed}.json", partial(fit, minutes, seed))
        for seed in range(arguments.seeds)
    ]
    for minutes in (1, 10)
}
fronts = [front(run) for run in runs[10]]
points = [point for each in fronts for point in each]
result = {"ratio": error_ratio(points, "ours"), "stock_ratio": error_ratio(points, "stock"), "fronts": fronts}
lines = [f"errors over the script's: {result['ratio']} searched, {result['stock_ratio']} stock"]
for minutes, rival in ((1, script["short"][-1]["frozen"]["test"]), (10, script["long"]["tuned"]["test"])):
    ours = common.mean_and_spread([best(run["models"])["test_accuracy"] for run in runs[minutes]])
    result[f"{minutes}m"] = {**ours, "script": rival, "runs": runs[minutes]}
    took = ", ".join(f"{run['seconds']:.0f} s and {run['trials']} trials" for run in runs[minutes])
    lines.append(f"{minutes} min: {ours['accuracy']:.1%} ± {ours['spread']:.1%} against {rival:.1%}, in {took}")
common.finish(arguments, result | {"conditions": common.conditions()}, "\n".join(lines))
