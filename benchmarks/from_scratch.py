"""`nas fit --donor none` against an earlier release's, or against stock networks that each train for the whole time.

The stock networks get our training loop and default recipe, with the optimizer of our small networks, Muon, and like
them no RandAugment. They take 64 px, since their strides leave too little of a smaller picture. A fit's most accurate
model is chosen on the validation split. `ratio` is our lowest test accuracy over the best rival's. The same command
resumes.
"""

import math
from functools import partial
from pathlib import Path

import common

from nas import api

STOCK = {"resnet": "resnet18-d", "mobilenet": "timm:mobilenetv3_small_100"}
SPARE_EPOCHS = 1.3  # the time limit cuts epochs short, but never adds any

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--time", type=float, default=600)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--work", type=Path, required=True, help="the fits and models are kept here")
parser.add_argument("--release", type=Path, help="a checkout of an earlier release, as the only rival")
parser.add_argument("--only", help="run one part and stop, such as resnet or fit-0, so that parts can share a machine")
arguments = parser.parse_args()


def stock(name):
    data = api.inspect_data(arguments.data)
    (timed,) = api.bench(STOCK[name], resolution=64, classes=len(data.classes), max_seconds=2).results
    epochs = math.ceil(SPARE_EPOCHS * arguments.time * timed.images_per_s / data.splits["train"])
    recipe = {"epochs": epochs, "max_seconds": arguments.time, "optimizer": "muon", "randaugment": 0}
    record = api.train(STOCK[name], arguments.data, resolution=64, out=arguments.work / name, **recipe).record
    return {"test_accuracy": record.test_accuracy, "seconds": record.seconds, "epochs": epochs, "params": record.params}


def fit(name, seed, checkout=None):
    folder = (arguments.work / name).resolve()
    words = ["fit", Path(arguments.data).resolve(), "--donor", "none", "--time", arguments.time, "--seed", seed]
    found = common.run_for_json("-m", "nas", *words, "--out", folder, "--json", cwd=checkout)
    keys = ("name", "accuracy", "test_accuracy", "params", "latency_ms", "seconds")
    models = [{key: model[key] for key in keys} for model in found["models"]]
    best = max(models, key=lambda model: model["accuracy"])
    return {**best, "fit_seconds": found["seconds"], "trials": found["trials"], "models": models}


rivals = {name: partial(stock, name) for name in STOCK}
if arguments.release:
    rivals = {"release": partial(fit, "release", 0, arguments.release)}
parts = rivals | {f"fit-{seed}": partial(fit, f"fit-{seed}", seed) for seed in range(arguments.seeds)}
found = {
    name: common.remembered(arguments.work / f"{name}.json", part)
    for name, part in parts.items()
    if arguments.only in (None, name)
}
if not arguments.only:
    ours, theirs = (
        [part["test_accuracy"] for name, part in found.items() if (name in rivals) == is_rival]
        for is_rival in (False, True)
    )
    text = "\n".join(f"{name}: {part['test_accuracy']:.1%}" for name, part in found.items())
    common.finish(
        arguments,
        {"ratio": min(ours) / max(theirs), "seconds": arguments.time, **found, "conditions": common.conditions()},
        text,
    )
