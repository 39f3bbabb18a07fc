"""What the teacher, the parent and channel pruning each add, and how pruning compares with a search of cuts.

Every arm gets --seconds, the stored targets of a finished fit's teacher if it has one, and the same limit on latency:
--share of MobileNetV3-Small's at 128 px or, for a fit without a donor, of its parent's. The arm `cuts` spends 40% of
its time on `nas search --donor` among the parent's cuts, and the rest on training the winner. `ratio` is the test
errors of pruning over those of the cuts. The same command resumes.
"""

import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import common

from nas import DataOptions, api
from nas.fitting.config import FitOptions
from nas.fitting.opening import open_fit
from nas.fitting.progress import FitProgress
from nas.fitting.worker import FitWorker
from nas.pruning.groups import without_hidden_layer
from nas.runs.fits.jobs import Train
from nas.runs.fits.record import FitRecord
from nas.space.derived import space_from

SEARCH_SHARE = 0.4

parser = common.parser(__doc__)
parser.add_argument("fit", metavar="FIT", type=Path)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--seconds", type=float, default=80)
parser.add_argument("--share", type=float, default=0.38, help="the default is the stock network's own at 64 px")
parser.add_argument("--work", type=Path, required=True)
arguments = parser.parse_args()

whole, folder = FitRecord.load(arguments.fit), arguments.work / "fit"
needed = [model for model in whole.models if model.is_teacher or model.name == "parent"]
for model in needed:
    shutil.copytree(arguments.fit / model.folder, folder / model.folder, dirs_exist_ok=True)
record = replace(whole, models=needed, finished=False)
fit = open_fit(arguments.data, DataOptions(), FitOptions(), FitProgress(folder, record, time.time()), None)
worker, teacher = FitWorker(fit, record), record.teaching and record.teaching.name
at = worker.estimates().at


def trained(name, network, start, teacher, is_pruned, seconds=arguments.seconds):
    settings = {
        "start": start,
        "teacher": teacher,
        "seconds": seconds,
        "limits": {"latency_ms": limit} if is_pruned else {},
    }
    job = Train(step="trial", name=name, kind="searched", network=network, most_epochs=60, **settings)
    model = worker.do(job, record, seconds).model
    facts = {key: getattr(model, key) for key in ("accuracy", "test_accuracy", "resolution", "params")}
    return facts | {"share": model.latency_ms / base_ms}


def best_cut():
    started, resolutions = time.perf_counter(), [size for size in fit.resolutions() if size <= parent.resolution][::-1]
    settings = {"max_latency_ms": limit, "w": record.objective.w, "v": record.objective.v, "subset": 2400}
    settings |= {"time": SEARCH_SHARE * arguments.seconds, "finalists": 1, "finalist_seeds": 1, "batch_size": 32}
    shutil.rmtree(run := arguments.work / "search", ignore_errors=True)
    search = api.search(arguments.data, space=space_from(parent, resolutions[:3]), donor=donor, out=run, **settings)
    searched = time.perf_counter() - started
    fit.donor = lambda _: donor
    # A search that overruns is not charged for that.
    seconds = (1 - SEARCH_SHARE) * arguments.seconds
    found = trained("cuts", at(search.winner, search.winner.resolution), donor.name, teacher, False, seconds)
    return found | {"trials": search.counted, "search_seconds": searched}


if record.donor:
    small, donor = fit.donor(record.donors[0]), fit.donor(record.donors[1])
    base_ms, start = fit.measurements.latency_ms(at(small.architecture, 128)), donor.name
    parent, small_parent = (at(without_hidden_layer(each.architecture), 96) for each in (donor, small))
    arms = {
        "stock": partial(trained, "stock", at(small.architecture, 64), small.name, None, False),
        "stock with the teacher": partial(trained, "taught", at(small.architecture, 64), small.name, teacher, False),
        "stock pruned, with the teacher": partial(trained, "small", small_parent, small.name, teacher, True),
        "pruned, without the teacher": partial(trained, "untaught", parent, start, None, True),
    }
else:
    donor, start = fit.open(record.find("parent")).as_donor("parent.safetensors"), "parent"  # so that it is fine-tuned
    parent, arms = donor.architecture, {}
    base_ms = fit.measurements.latency_ms(parent)
limit = arguments.share * base_ms
arms |= {"pruned": partial(trained, "pruned", parent, start, teacher, True), "cuts": best_cut}
found = {name: common.remembered(arguments.work / f"{name}.json", arm) for name, arm in arms.items()}
ratio = (1 - found["pruned"]["test_accuracy"]) / (1 - found["cuts"]["test_accuracy"])
text = "\n".join(
    f"{name}: {arm['test_accuracy']:.1%} at {arm['share']:.2f} of the latency" for name, arm in found.items()
)
common.finish(
    arguments, {"ratio": ratio, "seconds": arguments.seconds, **found, "conditions": common.conditions()}, text
)
