"""`nas fit` with its defaults, against the fine-tuned networks that a user would otherwise ship.

The comparison, on test accuracy averaged over the seeds:
- Ours is chosen in each seed on validation accuracy, among the searched models that have at most a tenth of the
  fine-tuned ResNet-18's latency and a twentieth of its parameters. `ratio` is its accuracy over ResNet-18's.
- Against MobileNetV3-Small, ours is chosen in the same way among those that are no slower than it.
- With --no-pretrained, it is chosen among those no slower or larger than ResNet-18-D from scratch.
Every model of every seed is reported. The references are tuned and trained inside `fit`, on their share of its time.
"""

import json
import statistics
from pathlib import Path

import common

from nas import api
from nas.fitting.config import DEFAULT_REFERENCES, STOCK

RESNET, MOBILENET = DEFAULT_REFERENCES

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--time", default="30m")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--no-pretrained", action="store_true", help="with neither a donor nor fine-tuned references")
parser.add_argument("--work", type=Path, required=True, help="the fits are kept here, so that a second start resumes")
parser.add_argument("--add", action="store_true", help="keep the seeds that --out already has, and run only later ones")
arguments = parser.parse_args()
if arguments.add and not (arguments.out and arguments.out.exists()):
    parser.error("--add needs the --out file of an earlier run")


def contest(models, rival_name, latency_share, params_share):
    rival = next((model for model in models if model["name"] == rival_name), None)
    if rival is None or rival["latency_ms"] is None:
        raise SystemExit(f"{rival_name} or its latency was left out. Install the onnx and timm extras, or raise --time")
    allowed = [
        model
        for model in models
        if model["kind"] == "searched"
        and model["latency_ms"] <= latency_share * rival["latency_ms"]
        and model["params"] <= params_share * rival["params"]
    ]
    ours = max(allowed, key=lambda model: model["accuracy"], default={})
    return {"ours": ours.get("name"), "accuracy": ours.get("test_accuracy"), "rival_accuracy": rival["test_accuracy"]}


runs = json.loads(arguments.out.read_text(encoding="utf-8"))["runs"] if arguments.add else []
settings = {"donor": "none", "references": "none"} if arguments.no_pretrained else {}
for seed in range(len(runs), arguments.seeds):
    found = api.fit(
        arguments.data, time=arguments.time, seed=seed, out=arguments.work / f"seed-{seed}", **settings
    ).as_json()
    models = [{key: value for key, value in model.items() if key != "path"} for model in found["models"]]
    rivals = {"resnet18": (RESNET, 0.1, 0.05), "mobilenetv3_small": (MOBILENET, 1, 1e9)}
    contests = {
        name: contest(models, *terms) for name, terms in ({"resnet18": (STOCK, 1, 1)} if settings else rivals).items()
    }
    decided = {key: found[key] for key in ("recommended", "seconds", "steps")}
    runs.append({"seed": seed, **decided, **contests, "models": models, "conditions": common.conditions()})

against = [run["resnet18"] for run in runs]
ratio = None  # if any seed had no model small and fast enough
if all(each["ours"] for each in against):
    ratio = statistics.fmean(e["accuracy"] for e in against) / statistics.fmean(e["rival_accuracy"] for e in against)
tested = {}
for run in runs:
    for model in run["models"]:
        tested.setdefault(model["name"], []).append(model["test_accuracy"])
means = {name: {**common.mean_and_spread(each), "seeds": len(each)} for name, each in tested.items()}
result = {"ratio": ratio, "time": arguments.time, "means": means, "runs": runs}
lines = [
    f"seed {run['seed']}, {model['name']}: {model['test_accuracy']:.1%}, "
    f"{model['params']:,} parameters, {model['latency_ms']:.2f} ms"
    for run in runs
    for model in run["models"]
]
lines += [f"mean of {m['seeds']}, {name}: {m['accuracy']:.1%} ± {m['spread']:.1%}" for name, m in means.items()]
common.finish(arguments, result, "\n".join([*lines, f"ratio {ratio}"]))
