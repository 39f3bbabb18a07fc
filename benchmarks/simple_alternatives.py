"""What a finished fit's search and measured scaling add over simpler ways to get the same costs.

- `uniform cut`: the donor's stages, all narrowed and shortened alike, at S's latency. It is compared with S.
- `fixed rule` and `uniform scaling`: S grown to the step time of the fit's largest model, and compared with that.
  Uniform scaling is EfficientNet's: depth, width and resolution grow as 1.2, 1.1 and 1.15 to one power.
- `resnet18-d`: from scratch, for at least three times the training time of S and M together, since M starts from S's
  weights. It is for a fit with --donor none.

Each of the first three is trained as the model that it is compared with was, with the same teacher if that had one.
`ratio` is the lowest test accuracy of ours over an alternative's. The same command resumes.
"""

import bisect
import itertools
import math
from dataclasses import replace
from pathlib import Path

import common

from nas import api
from nas.runs.fit_record import load_fit_record
from nas.scaling.rule import grow
from nas.space.derived import space_from
from nas.transfer.donor import load_donor

parser = common.parser(__doc__)
parser.add_argument("fit", metavar="FIT", type=Path)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--only", metavar="ARM", nargs="+", help="the arms to run (default: all that apply)")
arguments = parser.parse_args()
record = load_fit_record(arguments.fit)
ours = {model.name: api.load_model(arguments.fit / model.folder).record for model in record.models}
family = [model.name for model in record.models if model.kind == "searched"]
small, pictures = ours["S"].spec, ours["S"].data.picture_size


def scaled(network, depth, width, resolution=1):
    def channels(number):
        return 8 * max(1, round(number * width / 8))

    stages = [
        replace(stage, layers=max(1, round(stage.layers * depth)), channels=channels(stage.channels))
        for stage in network.stages
    ]
    size = min(pictures, 8 * round(network.resolution * resolution / 8))
    stem = replace(network.stem, channels=channels(network.stem.channels))
    return replace(network, name="", stem=stem, stages=stages, resolution=max(size, network.resolution))


def nearest(candidates, like, cost, **bench):
    """The candidate whose cost is nearest that of `like`, timed side by side, and the ratio of the two costs."""
    candidates = list({network.id: network for network in candidates}.values())
    goal, *costs = (getattr(each, cost) for each in api.bench(like, *candidates, classes=like.classes, **bench).results)
    return min(zip(candidates, (own / goal for own in costs), strict=True), key=lambda pair: abs(math.log(pair[1])))


def compared(name, rival, network, cost_ratio, **settings):
    like = ours[rival]
    if not settings:
        start = like.inheritance.donor if like.inheritance else "none"
        settings = {
            **vars(record.plans[rival]),
            "resolution": network.resolution,
            "donor": start,
            "optimizer": like.recipe.optimizer,
        }
        if record.teacher not in (None, rival):
            teacher = next(model for model in record.models if model.name == record.teacher)
            settings |= {"teacher": arguments.fit / teacher.folder, "unlabelled": record.unlabelled}
    trained = api.train(network, arguments.data, seed=like.seed, out=arguments.fit / "alternatives" / name, **settings)
    return {
        "network": f"{network} at {trained.record.spec.resolution} px",
        "test_accuracy": trained.record.test_accuracy,
        "params": trained.record.params,
        "seconds": trained.record.seconds,
        "cost_ratio": cost_ratio,
        "teacher": record.teacher if "teacher" in settings else None,
        "ours": {"name": rival, "test_accuracy": like.test_accuracy, "params": like.params, "seconds": like.seconds},
    }


def uniform_cut():
    donor = load_donor(record.donor).architecture
    used = donor.stages[: len(space_from(donor, pictures).stages)]
    whole = replace(small, stem=donor.stem, stages=used)
    cuts = [scaled(whole, share, share**0.5) for share in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)]
    return compared("uniform cut", "S", *nearest(cuts, small, "latency_ms", runtime="onnxruntime"))


def grown(name, network_at):
    """The candidates ascend in step time, far enough to pass ours. Bisection spares timing the largest of them."""
    ascending = map(network_at, itertools.count(0.25, 0.25))
    candidates = list(itertools.takewhile(lambda each: sum(stage.layers for stage in each.stages) <= 80, ascending))
    goal = ours[family[-1]].spec
    place = bisect.bisect(candidates, 1, key=lambda network: nearest([network], goal, "step_ms")[1])
    return compared(name, family[-1], *nearest(candidates[max(0, place - 1) : place + 1], goal, "step_ms"))


def resnet():
    rival, stock = family[:2][-1], ours["resnet18-d"]
    seconds = 3 * sum(ours[size].seconds for size in family[:2])
    settings = {
        **vars(record.plans["resnet18-d"]),
        "optimizer": stock.recipe.optimizer,
        # A large network gets RandAugment sooner by default, which would handicap it where colour matters.
        "randaugment": ours[rival].recipe.randaugment,
    }
    epochs, taken = stock.recipe.epochs, stock.seconds
    while True:  # the number of epochs is an estimate, so a run that falls short of its time is replaced
        epochs = math.ceil(1.05 * seconds / taken * epochs)
        arm = compared(f"resnet18-d-{epochs}", rival, "resnet18-d", None, **settings | {"epochs": epochs})
        if (taken := arm["seconds"]) >= seconds:
            return arm | {"epochs": epochs}


arms = {"uniform cut": uniform_cut} if record.donor else {"resnet18-d": resnet}
if len(family) > 1:
    arms["fixed rule"] = lambda: grown("fixed rule", lambda growth: grow(small, growth, pictures))
    arms["uniform scaling"] = lambda: grown(
        "uniform scaling", lambda power: scaled(small, 1.2**power, 1.1**power, 1.15**power)
    )
if unknown := set(arguments.only or ()) - set(arms):
    parser.error(f"this fit has no arm named {min(unknown)}. It has {', '.join(arms)}")
arms = {name: arm for name, arm in arms.items() if name in (arguments.only or arms)}
found = {name: common.remembered(arguments.fit / f"{name}.json", arm) for name, arm in arms.items()}
ratio = min(arm["ours"]["test_accuracy"] / arm["test_accuracy"] for arm in found.values())
lines = [
    f"{name}: {arm['test_accuracy']:.1%}, against {arm['ours']['name']}'s {arm['ours']['test_accuracy']:.1%}"
    for name, arm in found.items()
]
common.finish(arguments, {"ratio": ratio, **found, "conditions": common.conditions()}, "\n".join(lines))
