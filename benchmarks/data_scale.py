"""How loading grows with the number of pictures. `ratio` is the time for ten times as many over the time for DATA.

The large set is ten altered copies of DATA's pictures, so that none is a duplicate. Each load runs in a fresh process,
from the folder walk to the summary, and then reads every training picture once. Memory is the peak of what the process
owns, without mapped files.
"""

import io
import json
import tempfile
import threading
import time
from argparse import SUPPRESS
from pathlib import Path

import common
import numpy as np
import psutil
import tifffile
from PIL import Image

from nas import DataOptions
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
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
    pictures = sum(summarise(data).splits.values())
    seconds = time.perf_counter() - started
    train = data.examples("train", shape)
    for positions in np.array_split(np.arange(len(train)), len(train) // 64):
        train.read(positions)
    print(json.dumps({"pictures": pictures, "seconds": seconds, "own_megabytes": max(owned) / 1e6}))


def write_copies(source, folder, copies, form, most):
    catalog, rows = discover(source, DataOptions()), []
    for index, label in list(enumerate(catalog.labels))[:: -(-len(catalog.labels) // most)]:
        original = catalog.pictures.open(index)
        (folder / label).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            values, path = np.roll(original, copy, axis=0), folder / label / f"{index}-{copy}"
            if form == "tiff":
                tifffile.imwrite(
                    f"{path}.tif",
                    16 * np.dstack([values, values]).astype(np.uint16),
                    photometric="minisblack",
                    planarconfig="contig",
                )
                continue
            Image.fromarray(values).save(
                file := io.BytesIO() if form == "parquet" else f"{path}.jpg", "JPEG", quality=90
            )
            rows += [{"image": {"bytes": file.getvalue()}, "label": label}] if form == "parquet" else []
    if rows:
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "train.parquet", row_group_size=1000)


def compare(arguments):
    loads = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, copies in (("small", 1), ("large", 10)):
            write_copies(arguments.data, Path(scratch, name), copies, arguments.form, arguments.pictures)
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
parser.add_argument("--form", choices=("jpeg", "parquet", "tiff"), default="jpeg", help="tiff has six 16-bit bands")
parser.add_argument("--pictures", type=int, default=8100, help="the most to take from DATA")
parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
parser.add_argument("--cache", help=SUPPRESS)
parsed = parser.parse_args()
(one_load if parsed.cache else compare)(parsed)
