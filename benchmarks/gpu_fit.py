"""A short `nas fit` that takes every step, without a network. `ratio` is the time that it took over its budget.

The donor is MobileNetV3-Small if its weights are cached, and else the same network with random weights. It fails if a
model is left out, or if a step that should be a CUDA graph is not.
"""

import tempfile
from pathlib import Path

import common
import timm
import torch
from safetensors.torch import save_file

from nas import api
from nas.fitting.config import DEFAULT_DONORS
from nas.models.hub import cached_weights

parser = common.parser(__doc__)
parser.add_argument("data", metavar="DATA")
parser.add_argument("--device")
parser.add_argument("--time", type=float, default=45)
arguments = parser.parse_args()


def random_donor(name, folder):
    """With batch-norm statistics of real activations, or the input would fade out."""
    model = timm.create_model(name, bn_momentum=1.0)
    model(torch.randn(16, 3, 64, 64))
    save_file(model.state_dict(), file := folder / f"{name}.safetensors")
    return file


with tempfile.TemporaryDirectory() as scratch:
    name = DEFAULT_DONORS[0].removeprefix("timm:")
    donor = DEFAULT_DONORS[0] if (is_cached := bool(cached_weights(name))) else random_donor(name, Path(scratch))
    fit = api.fit(
        arguments.data, time=arguments.time, trials=8, donor=donor, device=arguments.device, out=f"{scratch}/fit"
    )
    modes = {api.load_model(fit.folder / model.folder).record.conditions.mode for model in fit.models}
if fit.record.notes or len(modes) > 1:
    raise SystemExit(f"{fit.summary}\nModes: {modes}")
keys = ("name", "accuracy", "step_ms", "seconds")
result = {"ratio": fit.record.seconds / arguments.time, "trials": fit.record.trials, "pretrained": is_cached}
common.finish(arguments, result | {"models": [{key: getattr(m, key) for key in keys} for m in fit.models]}, fit.summary)
