"""What all-integer LiteRT files lose and gain, for S, M and the stock MobileNetV3-Small of finished float fits.

Accuracy is on the test split, and the float and int8 files are timed in turns. No layer may stay in float. `ratio` is
the least speed-up of an S or an M. The same command resumes.
"""

from functools import partial
from pathlib import Path
from statistics import fmean

import common

from nas import api

NO_LIMIT = 10**6  # kB. Any limit keeps every layer in int8

parser = common.parser(__doc__)
parser.add_argument("--fit", nargs=2, action="append", metavar=("FIT", "DATA"), required=True, help="may be repeated")
parser.add_argument("--work", type=Path, required=True, help="the files are kept here")
arguments = parser.parse_args()


def quantized(model, data, path):
    found = api.export(model, out=path, data=data, max_flash_kb=NO_LIMIT, force=True).quantization
    api.export(model, out=path.with_suffix(".float.tflite"))
    return {"before": found.accuracy_before, "after": found.accuracy_after, "bytes": found.bytes_after}


def speed_up(path):
    exact, integer = api.bench(path.with_suffix(".float.tflite"), path, runtime="litert").results
    return {"float_ms": exact.latency_ms, "speed_up": exact.latency_ms / integer.latency_ms}


rows = []
for fit, data in arguments.fit:
    stock = [model for model in api.show(fit).models if model.name.startswith("mobilenetv3_small")]
    for name in ("S", "M", max(stock, key=lambda model: model.accuracy).name):
        path = arguments.work / f"{Path(data).name}-{name}.tflite"
        found = common.remembered(path.with_suffix(".json"), partial(quantized, f"{fit}:{name}", data, path))
        rows.append({"data": Path(data).name, "model": name, **found, **speed_up(path)})
sizes = [row for row in rows if row["model"] in ("S", "M")]
result = {
    "ratio": min(row["speed_up"] for row in sizes),
    "mean_loss": fmean(row["before"] - row["after"] for row in sizes),
    "models": rows,
    "conditions": common.conditions(),
}
lines = [f"{r['data']} {r['model']}: {r['before']:.1%} to {r['after']:.1%}, {r['speed_up']:.2f}x as fast" for r in rows]
common.finish(arguments, result, "\n".join([*lines, f"S and M lose {100 * result['mean_loss']:.1f} points on average"]))
