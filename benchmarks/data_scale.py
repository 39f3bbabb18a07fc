"""How loading grows with the number of pictures. `ratio` is the time for ten times as many over the time for DATA.

The large set is ten altered copies of DATA's pictures, so that none is a duplicate. Each load runs in a fresh process,
from the folder walk to the summary, and then reads every training picture once. Memory is the peak of what the process
owns, without mapped files.
"""

import json
import tempfile
import threading
import time
from argparse import SUPPRESS
from pathlib import Path

import common
import numpy as np
import psutil
from PIL import Image

from nas import DataOptions
from nas.data.dataset import load
from nas.data.decoding import Shape
from nas.data.discovery import discover
from nas.data.summary import summarise


def one_load(arguments):
    process, owned = psutil.Process(), []

    def watch():
        while True:
            memory = process.memory_info()
            owned.append(memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    options, shape, started = DataOptions(cache_dir=arguments.cache), Shape(arguments.resolution), time.perf_counter()
    data = load(discover(arguments.data, options), options, shape)
    pictures = sum(summarise(data, "").splits.values())
    seconds = time.perf_counter() - started
    train = data.examples("train", shape)
    for positions in np.array_split(np.arange(len(train)), len(train) // 64):
        train.read(positions)
    print(json.dumps({"pictures": pictures, "seconds": seconds, "own_megabytes": max(owned) / 1e6}))


def write_copies(source, folder, copies):
    catalog = discover(source, DataOptions())
    for index, label in enumerate(catalog.labels):
        picture = catalog.pictures.open(index)
        (folder / label).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            turned = picture.transpose(Image.Transpose(copy % 7)) if copy else picture
            turned.save(folder / label / f"{index}-{copy}.jpg", quality=90 - copy // 7 * 5)


def compare(arguments):
    loads = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, copies in (("small", 1), ("large", 10)):
            write_copies(arguments.data, Path(scratch, name), copies)
        for repeat in range(arguments.repeats):
            for name in ("small", "large", "large again"):
                flags = ("--cache", Path(scratch, f"cache{repeat}"), "--resolution", arguments.resolution)
                loads.setdefault(name, []).append(common.run_for_json(__file__, Path(scratch, name.split()[0]), *flags))
    small, large, again = (sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2] for runs in loads.values())
    result = {
        "ratio": large["seconds"] / small["seconds"],
        "memory_ratio": large["own_megabytes"] / small["own_megabytes"],
        "second_load_speedup": large["seconds"] / again["seconds"],
        "loads": loads,
        "conditions": common.conditions("cpu"),
    }
    text = (
        f"{large['pictures']:,} pictures against {small['pictures']:,}: {result['ratio']:.1f}x the time, "
        f"{result['memory_ratio']:.2f}x the memory. A second load is {result['second_load_speedup']:.1f}x faster"
    )
    common.finish(arguments, result, text)


parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--resolution", type=int, default=64)
parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
parser.add_argument("--cache", help=SUPPRESS)
parsed = parser.parse_args()
(one_load if parsed.cache else compare)(parsed)
