"""`nas fit --speedup` on a model that a plain script fine-tuned, such as the one that `timm_script.py --save` writes.

DATA has train/, validation/ and test/ folders. `ratio` is how many times as fast the recommended model is in ONNX
Runtime, timed in turns with the user's model as we export that. The same command resumes.
"""

from pathlib import Path

import common

from nas import api

parser = common.parser(__doc__)
parser.add_argument("model", metavar="WEIGHTS", type=Path)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--speedup", type=float, default=2)
parser.add_argument("--time", default="5m")
parser.add_argument("--work", type=Path, required=True, help="the fit is kept here")
arguments = parser.parse_args()

words = ("--donor", arguments.model, "--speedup", arguments.speedup, "--time", arguments.time, "--json")
common.run_for_json("-m", "nas", "fit", arguments.data, "--out", arguments.work, *words)
fit = api.show(arguments.work)
own, chosen = fit.record.own_model, fit.recommended
files = [fit.folder / model.folder / "model.onnx" for model in (own, chosen)]
before, after = api.bench(*files, runtime="onnxruntime").results
keys = ("name", "resolution", "accuracy", "test_accuracy", "latency_ms", "params")
result = {
    "ratio": before.latency_ms / after.latency_ms,
    "own_test_accuracy": api.evaluate(arguments.model, arguments.data).accuracy,
    "test_accuracy": chosen.test_accuracy,
    "recommended": chosen.name,
    "seconds": fit.record.seconds,
    "models": [{key: getattr(model, key) for key in keys} for model in fit.models],
}
text = f"{result['ratio']:.2f}x as fast, with {chosen.test_accuracy:.1%} against {result['own_test_accuracy']:.1%}"
common.finish(arguments, result | {"conditions": common.conditions()}, text)
