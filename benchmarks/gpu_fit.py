"""A short `nas fit` that takes every step, without a network. `ratio` is the time that it took over its budget.

The donor is MobileNetV4-Conv-Small and the teacher DINOv2-Small, with random weights unless theirs are cached. It fails
if a model is left out, if the teacher or a size is missing, or if a step is not a CUDA graph once pruning has ended.
"""

import tempfile

import common
import timm
import torch

from nas import api
from nas.fitting import workflow
from nas.fitting.config import DEFAULT_DONORS
from nas.models import hub
from nas.models.hub import cached_weights
from nas.runs.fits.record import DEFAULT_TEACHER

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--device")
parser.add_argument("--time", type=float, default=90)
arguments = parser.parse_args()


def create_model(name, pretrained=False, **options):
    """Random weights get batch-norm statistics of real activations, or the input would fade out."""
    if not pretrained or cached_weights(name):
        return create_from_timm(name, pretrained=pretrained, **options)
    model = create_from_timm(name, **options)
    if norms := [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        for layer in norms:
            layer.momentum = 1.0
        model(torch.randn(16, 3, 64, 64))
    return model


create_from_timm, timm.create_model = timm.create_model, create_model
hub.require_reachable = workflow.require_reachable = lambda _: None
is_cached = all(cached_weights(name.removeprefix("timm:")) for name in (DEFAULT_DONORS[1], DEFAULT_TEACHER))
with tempfile.TemporaryDirectory() as scratch:
    settings = {"time": arguments.time, "trials": 1, "donor": DEFAULT_DONORS[1], "device": arguments.device}
    fit = api.fit(arguments.data, out=f"{scratch}/fit", **settings)
    modes = {api.load_model(fit.folder / model.folder).record.conditions.mode for model in fit.models}
missing = {"teacher", "L", "M", "S"} - {model.name for model in fit.models}
if fit.record.notes or missing or len(modes) > 1:
    raise SystemExit(f"{fit.summary}\nMissing: {missing}\nModes: {modes}")
keys = ("name", "accuracy", "step_ms", "seconds")
result = {"ratio": fit.record.seconds / arguments.time, "trials": fit.record.trials, "pretrained": is_cached}
common.finish(arguments, result | {"models": [{key: getattr(m, key) for key in keys} for m in fit.models]}, fit.summary)
