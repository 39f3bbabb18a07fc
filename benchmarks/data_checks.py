"""What the checks for related pictures and for harmful augmentation find in each DATA, and how long they take.

`ratio` is the longest of those times over 20 seconds. It counts thumbnails on one thread, though decoding uses all.
"""

import tempfile
import time
from pathlib import Path

import common
import numpy as np

from nas import DataOptions
from nas.data.augmentation.invariance import harmed_outputs
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.thumbnails import thumbnail_of
from nas.data.relatives.finding import find_relatives
from nas.data.summary import summarise

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", nargs="+", type=Path)
arguments = parser.parse_args()


def check(path):
    catalog = discover(path, DataOptions())
    data = load(catalog, DataOptions(), shape := catalog.survey.shape(None, 224, None))
    pictures, started = list(map(catalog.pictures.open, range(len(data.labels)))), time.perf_counter()
    list(map(thumbnail_of, pictures))
    with tempfile.TemporaryDirectory() as cache:
        sets, signatures = find_relatives(data.decoded, np.arange(len(pictures)), data.labels, True, Path(cache))
    harmed = harmed_outputs(data, shape)
    return {
        "seconds": time.perf_counter() - started,
        "near_copies": summarise(data).near_copies,
        "largest_set": int(np.bincount(sets).max()),
        "with_signature": float(signatures.any(axis=1).mean()),
        "harmed": harmed,
    }


found = {path.name: check(path) for path in arguments.data}
result = {"ratio": max(each["seconds"] for each in found.values()) / 20, **found}
common.finish(arguments, result, "\n".join(f"{name}: {each}" for name, each in found.items()))
