"""A default fit of ten times a dataset's pictures. `ratio` is its time over its budget. It needs Linux.

The added pictures are the dataset's own, each rolled by a random amount, so their accuracy means nothing.
"""

import resource
import tempfile
import time
from pathlib import Path

import common
import numpy as np
from PIL import Image

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA", help="a folder with a folder of pictures for each class")
parser.add_argument("--times", type=int, default=10)
parser.add_argument("--time", type=float, default=600)
arguments = parser.parse_args()

rng, files = np.random.default_rng(0), sorted(Path(arguments.data).glob("*/*.jpg"))
with tempfile.TemporaryDirectory() as scratch:
    for file in files:
        pixels, folder = np.asarray(Image.open(file)), Path(scratch, "data", file.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        for _ in range(arguments.times):
            rolled = np.roll(pixels, rng.integers(pixels.shape[:2]), (0, 1))
            Image.fromarray(rolled).save(folder / f"{rng.bytes(8).hex()}.jpg", quality=90)
    started, words = time.monotonic(), ["--time", arguments.time, "--cache-dir", f"{scratch}/cache", "--json"]
    found = common.run_for_json("-m", "nas", "fit", f"{scratch}/data", "--out", f"{scratch}/fit", *words)
    seconds = time.monotonic() - started
peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
result = {
    "ratio": seconds / arguments.time,
    "seconds": seconds,
    "peak_gb": peak_gb,
    "pictures": arguments.times * len(files),
}
result |= {"models": [model["name"] for model in found["models"]], "conditions": common.conditions()}
common.finish(arguments, result, f"{seconds:.0f} s of {arguments.time:.0f}, and at most {peak_gb:.2f} GB")
