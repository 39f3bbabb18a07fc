"""What the checks for near-copies and for harmful augmentation find in each DATA, and how long they take.

`ratio` is the longest of those times over 5 minutes. It counts thumbnails on one thread, though decoding uses all.
"""

import time
from pathlib import Path

import common
import numpy as np

from nas import DataOptions
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.invariance import harmed_outputs
from nas.data.pictures.near_copies import near_copies, sketch
from nas.data.summary import summarise

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", nargs="+", type=Path)
arguments = parser.parse_args()


def check(path):
    catalog = discover(path, DataOptions())
    data = load(catalog, DataOptions(), shape := catalog.survey.shape(None, 224, None))
    pictures, started = list(map(catalog.pictures.open, range(len(data.labels)))), time.perf_counter()
    thumbnails, hashes = zip(*map(sketch, pictures), strict=True)
    near_copies(np.stack(thumbnails), np.array(hashes, np.uint64), data.labels, data.labels)
    harmed = harmed_outputs(data, shape)
    return {"seconds": time.perf_counter() - started, "near_copies": summarise(data).near_copies, "harmed": harmed}


found = {path.name: check(path) for path in arguments.data}
result = {"ratio": max(each["seconds"] for each in found.values()) / 300, **found}
common.finish(arguments, result, "\n".join(f"{name}: {each}" for name, each in found.items()))
