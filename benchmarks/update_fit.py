"""Updating a fit, against making a new one.

DATA has train/, validation/ and test/ folders. The first two are pooled, so that each fit makes its own splits. The
first fit gets all the classes but the last, with 80% of their pictures. It is then updated with everything. All models
are scored on DATA's test folder. `ratio` is the recommended updated model's accuracy over that of the new fit's best
model of no more latency, timed side by side. The same command resumes.
"""

import shutil
from pathlib import Path

import common
import numpy as np

from nas import api

SAME_LATENCY = 1.1  # up to this many times as slow

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", type=Path)
parser.add_argument("--time", default="5m")
parser.add_argument("--update-time", default="2m")
parser.add_argument("--work", type=Path, required=True, help="the pictures and the fits are kept here")
arguments = parser.parse_args()
work, classes = arguments.work, sorted(path.name for path in (arguments.data / "train").iterdir())


def pooled(name, kept_classes, share):
    for label in kept_classes if not (work / name).exists() else ():
        files = sorted(file for split in ("train", "validation") for file in (arguments.data / split / label).iterdir())
        (work / name / label).mkdir(parents=True)
        for file in np.random.default_rng(0).permutation(files)[: round(share * len(files))]:
            shutil.copy(file, work / name / label)
    return work / name


def fit(name, data, *words):
    common.run_for_json("-m", "nas", "fit", data, "--out", work / name, "--cache-dir", work / f"{name}-cache", *words)
    return api.show(work / name)


def rows(result, latencies):
    return [
        {
            "name": model.name,
            "validation": model.accuracy,
            "test": api.evaluate(result.folder / model.folder, arguments.data / "test").accuracy,
            "latency_ms": latencies[result.folder / model.folder],
        }
        for model in result.front
        if not model.is_teacher
    ]


old = fit("old", pooled("some", classes[:-1], 0.8), "--time", arguments.time, "--json")
everything = pooled("all", classes, 1)
updated = fit("updated", everything, "--init", old.folder, "--time", arguments.update_time, "--json")
new = fit("new", everything, "--time", arguments.time, "--json")

folders = [each.folder / model.folder for each in (updated, new) for model in each.front if not model.is_teacher]
timed = api.bench(*folders, runtime="onnxruntime").results
latencies = {folder: each.latency_ms for folder, each in zip(folders, timed, strict=True)}
ours, theirs = rows(updated, latencies), rows(new, latencies)
for row in ours:
    within = [other for other in theirs if other["latency_ms"] <= SAME_LATENCY * row["latency_ms"]] or theirs[:1]
    row["rival"] = max(within, key=lambda other: other["validation"])
chosen = next(row for row in ours if row["name"] == updated.recommended.name)
trained = np.concatenate([np.load(updated.folder / model.folder / "trained.npy")[:, 0] for model in updated.models])
result = {
    "ratio": chosen["test"] / chosen["rival"]["test"],
    "recommended": chosen["name"],
    "old_test_pictures_trained_on": int(np.isin(np.load(old.folder / "tested.npy")[:, 0], trained).sum()),
    "seconds": updated.record.seconds,
    "updated": ours,
    "new": theirs,
    "verdict": updated.verdict[1],
}
lines = [
    f"{row['name']}: {row['test']:.1%}, and the new fit's {row['rival']['name']} {row['rival']['test']:.1%}"
    for row in ours
]
common.finish(arguments, result | {"conditions": common.conditions()}, "\n".join([*lines, result["verdict"]]))
