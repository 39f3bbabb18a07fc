"""Whether a GPU computes correctly in 16 bits. GTX 16-series cards are reported to give NaN in fp16."""

import torch

from nas.device import nvml
from nas.device.selection import cudnn_version
from nas.device.trial_network import Layer, TrialNetwork
from nas.device.trials import check_against_cpu, remembered

# The wide 3 × 3 convolutions on a 64 px map are those of the reports. The last two add the other kinds of layer.
_LAYERS = (
    Layer(3, channels=32),
    Layer(3, channels=64),
    Layer(3, channels=128),
    Layer(3, channels=256),
    Layer(3, stride=2),
    Layer(1, channels=64),
)
_BATCH_SIZE, _SIDE = 1, 64
# Of the largest value. It is several times bf16's rounding over these layers, so that a sound card never fails.
_TOLERANCE = 0.1
_SOUND = "sound"


def precision_problem(device: torch.device, dtype: torch.dtype) -> str | None:
    """How a forward and backward pass in `dtype` departs from the CPU's in fp32, if it does."""

    def trial() -> str:
        network = TrialNetwork.random(_LAYERS, _BATCH_SIZE, _SIDE)
        try:
            check_against_cpu(network.to(device, dtype).results(), network.results(), _TOLERANCE)
        except ArithmeticError as error:
            return str(error)
        return _SOUND

    def is_sound(verdict: str) -> bool:
        return verdict == _SOUND

    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    setup = (name, dtype, cudnn_version(), nvml.driver_version())
    # A failure is not kept, so that a passing fault does not slow the card for good.
    verdict = remembered("precision", setup, trial, is_usable=is_sound, is_worth_keeping=is_sound)
    return None if is_sound(verdict) else verdict
