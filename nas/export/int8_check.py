"""What quantising did to a model's accuracy, size and latency."""

from dataclasses import dataclass

import numpy as np

from nas.common.progress import log
from nas.export.quantize import CALIBRATION_PICTURES
from nas.inference.evaluating import HeldOut
from nas.inference.onnx_model import as_floats
from nas.inference.predictors import Predictor

_WORTHWHILE_SPEEDUP = 1.05
ACCEPTABLE_LOSS = 0.01


def calibration_images(pictures: HeldOut, model: Predictor) -> np.ndarray:
    """From the pictures that the accuracy is not measured on, if there are any."""
    images = pictures.images
    others = np.concatenate([indices for split, indices in images.splits.items() if split != "test"])
    others = others[~np.isin(others, pictures.indices)]
    if len(others) < 2:
        log.warning("--data has no training pictures, so int8 is calibrated on those that it is scored on")
        others = np.resize(pictures.indices, max(2, len(pictures.indices)))
    examples = images.select(others[: 2 * CALIBRATION_PICTURES], model.shape)
    return as_floats(examples.read(np.arange(len(examples))))


@dataclass(frozen=True, kw_only=True)
class Quantization:
    pictures: int
    accuracy_before: float
    accuracy_after: float
    bytes_before: int
    bytes_after: int
    latency_ms_before: float
    latency_ms_after: float
    layers: int
    float_layers: list[str]

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.latency_ms_before < _WORTHWHILE_SPEEDUP * self.latency_ms_after:
            found.append("int8 is no faster on this machine, so here it only makes the file smaller")
        if (loss := self.accuracy_before - self.accuracy_after) > ACCEPTABLE_LOSS:
            found.append(f"int8 loses {100 * loss:.1f} points of accuracy. Consider shipping the float model")
        return found
