"""int8 for any format, checked against the float model. As a last resort, the first layers stay in float."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nas.architecture.input import InputSpec
from nas.common.errors import require
from nas.costs.timed import Intervals, intervals_of
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.export.quantizing.quantizer import relative_error
from nas.export.source import Candidates, Source
from nas.inference.evaluating import HeldOut, held_out
from nas.inference.exported import as_floats
from nas.inference.predictors import Predictor, file_predictor

_CHECKED_PICTURES = 256  # of the training split, on which the result is compared with the float model
_MOST_PICTURES, _MOST_VALUES = 2048, 60_000_000  # to calibrate and train on
# The first layers are tried in float. They are the most sensitive, and hold few of the weights.
_FLOAT_SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_TOLERANCE = 0.25  # the outputs' root-mean-square error, as a share of their spread. That costs about 2 points
_WORTHWHILE_SPEEDUP = 1.05
_NOTABLE_LOSS, _ACCEPTABLE_LOSS = 0.01, 0.02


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
        if (loss := self.accuracy_before - self.accuracy_after) > _NOTABLE_LOSS:
            found.append(f"int8 loses {100 * loss:.1f} points of accuracy. Consider shipping the float model")
        if self.float_layers:
            names = ", ".join(self.float_layers[:3]) + (", and so on" if len(self.float_layers) > 3 else "")
            found.append(f"{names} stay in float, so a device that has only integers cannot run this file")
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
    only_integers: bool = False
    result: Quantization | None = None

    def __call__(self, exact: bytes, calibrate: Callable[[np.ndarray], Candidates]) -> bytes:
        before = replace(file_predictor(self.path, exact), seen=lambda: self.source.seen)
        pictures = _leaving_some_to_calibrate_on(held_out([before], self.data, self.reading))
        training = _training_pictures(pictures, before)
        checked = training[: min(_CHECKED_PICTURES, len(training) // 2)]
        layers, with_float_layers = calibrate(as_floats(training[len(checked) :]))
        expected, tried = before.results(list(checked)).outputs, []
        shares = _FLOAT_SHARES[:1] if self.only_integers else _FLOAT_SHARES
        for count in dict.fromkeys(min(layers - 1, round(share * layers)) for share in shares):
            content, names = with_float_layers(count)
            error = relative_error(file_predictor(self.path, content).results(list(checked)).outputs, expected)
            tried.append((error, count, content, names))
            if error <= _TOLERANCE:
                break
        *_, content, names = min(tried)
        scores = [pictures.scores(m).accuracy(before.balanced) for m in (before, file_predictor(self.path, content))]
        require(
            self.force or scores[0] - scores[1] <= _ACCEPTABLE_LOSS,
            f"int8 loses {100 * (scores[0] - scores[1]):.1f} points of accuracy, so {self.path} is not written. "
            "`nas fit --quantize int8` makes models that suit it, and --force writes this one",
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


def most_pictures(input: InputSpec) -> int:
    return min(_MOST_PICTURES, max(64, _MOST_VALUES // input.values))


def _leaving_some_to_calibrate_on(pictures: HeldOut) -> HeldOut:
    """If the model has seen hardly any of the data, only half of it is scored on."""
    images, indices = pictures.images, pictures.indices
    others = np.concatenate([own for split, own in images.splits.items() if split != "test"])
    if len(np.setdiff1d(others, indices)) >= min(_CHECKED_PICTURES, len(indices)):
        return pictures
    sets = np.unique(images.copies[indices])
    require(len(sets) >= 4, "--data has too few pictures to calibrate int8 on, and to measure it on others")
    return replace(pictures, indices=indices[np.isin(images.copies[indices], sets[::2])])


def _training_pictures(pictures: HeldOut, model: Predictor) -> np.ndarray:
    """Never those that the accuracy is measured on, since training on them would flatter it."""
    images = pictures.images
    others = np.concatenate(list(images.splits.values()))  # the training split comes first
    others = others[~np.isin(images.copies[others], images.copies[pictures.indices])]
    examples = images.select(others[: _CHECKED_PICTURES + most_pictures(model.shape.input)], model.shape)
    return examples.read(np.arange(len(examples)))
