"""int8 for any format. Layers that quantise badly are found by trying, and stay in float."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nas.common.errors import require
from nas.common.progress import log
from nas.costs.timed import Intervals, intervals_of
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.export.source import Candidates, Source
from nas.inference.evaluating import HeldOut, held_out
from nas.inference.exported import as_floats
from nas.inference.predictors import Predictor, file_predictor

_CALIBRATION_PICTURES = 256  # and as many again, on which the result is compared with the float model
# The first layers are tried in float. They are the most sensitive, and hold few of the weights.
_FLOAT_SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_TOLERANCE = 0.08  # the outputs' root-mean-square error, as a share of their spread
_WORTHWHILE_SPEEDUP = 1.05
_ACCEPTABLE_LOSS = 0.01


@dataclass(frozen=True, kw_only=True)
class Quantization:
    pictures: int
    accuracy_before: float
    accuracy_after: float
    bytes_before: int
    bytes_after: int
    latency_ms_before: float
    latency_ms_after: float
    intervals: Intervals  # of those two
    layers: int
    float_layers: list[str]

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.latency_ms_before < _WORTHWHILE_SPEEDUP * self.latency_ms_after:
            found.append("int8 is no faster on this machine, so here it only makes the file smaller")
        if (loss := self.accuracy_before - self.accuracy_after) > _ACCEPTABLE_LOSS:
            found.append(f"int8 loses {100 * loss:.1f} points of accuracy. Consider shipping the float model")
        return found


@dataclass
class Int8:
    """It is a Source's `int8`. Once a writer has called it, `result` says what quantising did."""

    source: Source
    path: Path
    data: DataSource
    reading: DataOptions
    latencies: Callable[[list[bytes]], list[float]]
    force: bool = False
    result: Quantization | None = None

    def __call__(self, exact: bytes, calibrate: Callable[[np.ndarray], Candidates]) -> bytes:
        before = replace(file_predictor(self.path, exact), seen=lambda: self.source.seen)
        training = _training_pictures(pictures := held_out([before], self.data, self.reading), before)
        layers, with_float_layers = calibrate(as_floats(training[::2]))
        expected, tried = before.outputs(list(training[1::2])), []
        for count in dict.fromkeys(min(layers - 1, round(share * layers)) for share in _FLOAT_SHARES):
            content, names = with_float_layers(count)
            found = file_predictor(self.path, content).outputs(list(training[1::2]))
            tried.append((np.sqrt(np.mean((found - expected) ** 2 / (expected.var(0) + 1e-12))), count, content, names))
            # Later layers hold most of the weights, so only a large error is a reason to keep them in float.
            if tried[-1][0] <= _TOLERANCE * (2 if count >= layers // 2 else 1):
                break
        *_, content, names = min(tried)
        scores = [pictures.scores(m).accuracy(before.balanced) for m in (before, file_predictor(self.path, content))]
        require(
            self.force or scores[0] - scores[1] <= _ACCEPTABLE_LOSS or not self.path.exists(),
            f"int8 loses {100 * (scores[0] - scores[1]):.1f} points of accuracy, so {self.path} is kept. Choose "
            "another --out, or pass --force",
        )
        ms = self.latencies([exact, content])
        self.result = Quantization(
            pictures=len(pictures.indices),
            accuracy_before=scores[0],
            accuracy_after=scores[1],
            bytes_before=len(exact),
            bytes_after=len(content),
            latency_ms_before=ms[0],
            latency_ms_after=ms[1],
            intervals=intervals_of({"latency_ms_before": ms[0], "latency_ms_after": ms[1]}),
            layers=layers,
            float_layers=names,
        )
        return content


def _training_pictures(pictures: HeldOut, model: Predictor) -> np.ndarray:
    """From those that the accuracy is not measured on, if there are any."""
    images = pictures.images
    others = np.concatenate([indices for split, indices in images.splits.items() if split != "test"])
    others = others[~np.isin(others, pictures.indices)]
    if len(others) < 2:
        log.warning("--data has no training pictures, so int8 is calibrated on those that it is scored on")
        others = np.resize(pictures.indices, max(2, len(pictures.indices)))
    examples = images.select(others[: 2 * _CALIBRATION_PICTURES], model.shape)
    return examples.read(np.arange(len(examples)))
