"""Whether a fit's proxy can choose among cuts that cost the same.

It draws 12 cuts of a finished fit's parent, at the parent's resolution and within 7% of one latency, scores each with
the search's proxy, and then trains each as the fit trains S, M and L, for --epochs. The draws favour mild cuts, as a
search does. `ratio` is the trained validation accuracy of the best of the proxy's first three, over the best of all.
"""

import math
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import common

from nas import DataOptions, api
from nas.common.files import to_plain
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.device.runtime import choose_runtime
from nas.runs.agreement import kendall_tau
from nas.runs.fit_record import FitRecord
from nas.runs.search_record import SearchRecord, Trial
from nas.runs.smoothing import AccuracyEstimator
from nas.space.derived import expected_damage
from nas.timing.latency.timer import LatencyTimer, serving_here
from nas.timing.serving import ServingOptions
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.proxy import ProxyData, ProxyTrainer
from nas.transfer.donor import Donor

parser = common.parser(__doc__)
parser.add_argument("fit", metavar="FIT", type=Path)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--share", type=float, default=0.6, help="of the parent's latency")
parser.add_argument("--epochs", type=int, default=3)
arguments = parser.parse_args()
record, work = FitRecord.load(arguments.fit), arguments.fit / "ranking"
plan, folders = (
    SearchRecord.load(arguments.fit / record.search).plan,
    {m.name: arguments.fit / m.folder for m in record.models},
)
parent, space = api.load_model(folders[record.parent]), plan.search_space.at(plan.target.resolution)
teacher = next(folders[model.teacher] for model in record.models if model.kind == "searched")


def draw():
    rng, timer, found = (
        random.Random(0),
        LatencyTimer(serving_here(ServingOptions()), plan.baseline_architecture, 1),
        [],
    )
    weights = [[math.exp(-12 * damage) for damage in each] for each in expected_damage(space)]
    while len(found) < 12:
        picks = {name: rng.choices(each, w)[0] for (name, each), w in zip(space.choices.items(), weights, strict=True)}
        if abs(timer(space.architecture(picks), plan.target) / arguments.share - 1) <= 0.07:
            found.append(picks)
    return found


def trained(network):
    keys = {"batch_size": 32, "frozen_stride": 8, "cache_teacher": True, "feature_matching": 20}
    settings = {"donor": parent.folder, "teacher": teacher, "epochs": arguments.epochs, "out": work / network.id}
    return api.train(network, arguments.data, **settings, **keys).record.validation_accuracy


networks = [space.architecture(picks) for picks in common.remembered(work / "picks.json", draw)]
images, proxy = (
    load(discover(arguments.data, DataOptions()), DataOptions()),
    replace(plan.proxy, resolution=space.resolution),
)
donor = Donor(record.donor, None, parent.record.spec, parent.module())
trainer = ProxyTrainer(ProxyData.of(images, proxy, has_donor=True), proxy, choose_runtime(), donor)
ends = [trainer.score_probe(TrainingJob(network, 0, 0)) for network in networks]
trials = [Trial(number=0, id="", state="complete", picks={}, params=1, macs=1, curve=[end]) for end in ends]
scores = list(map(AccuracyEstimator(trials, plan), ends))
accuracies = [common.remembered(work / f"{network.id}.json", partial(trained, network)) for network in networks]
first_three = max(accuracy for _, accuracy in sorted(zip(scores, accuracies, strict=True), reverse=True)[:3])
tau = kendall_tau(scores, accuracies)
result = {
    "ratio": first_three / max(accuracies),
    "points_short": 100 * (max(accuracies) - first_three),
    "tau": to_plain(tau),
    "networks": [
        {"stages": str(network), "proxy": score, "trained": accuracy}
        for network, score, accuracy in zip(networks, scores, accuracies, strict=True)
    ],
    "conditions": common.conditions(),
}
text = f"The proxy's first three are {result['points_short']:.1f} points short of the best. Kendall's tau is {tau}"
common.finish(arguments, result, text)
