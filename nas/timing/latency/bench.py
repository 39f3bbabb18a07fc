"""Latencies of several models side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nas.architecture.value import Architecture
from nas.common.errors import UserError, require
from nas.costs.built_in import LATENCY
from nas.inference.predictors import file_predictor
from nas.runs.conditions import Serving
from nas.statistics.intervals import Interval
from nas.timing.bench import Case, Measurement
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.timer import model_for_timing, time_models


def measure_latencies(cases: Sequence[Case | Path], serving: Serving, seconds: float) -> list[Measurement]:
    """A path is an exported file."""
    for file in (case for case in cases if isinstance(case, Path)):
        is_right = file.suffix.lower() == (".tflite" if serving.litert else ".onnx")
        require(is_right, f"{serving.runtime} cannot run {file}. Time .onnx and .tflite files apart; .pte is not timed")
    results = list(map(_unmeasured, cases))
    models = [
        c.read_bytes() if isinstance(c, Path) else model_for_timing(c.spec, c.workload.classes, serving.provider)
        for c in cases
    ]
    timings = time_models(models, serving, seconds)
    ending = {"samples": len(timings.ms), "stopped_by": "time cap"}
    return [
        replace(_with_latency(result, timings.absolute(place)), relative=timings.relative(place), **ending)  # type: ignore[arg-type]
        for place, result in enumerate(results)
    ]


def predict_latency(case: Case | Path, profile: LatencyProfile) -> Measurement:
    if isinstance(case, Path) or not isinstance(case.spec, Architecture):
        raise UserError("only a network made of stepnas's stages can be predicted from a profile")
    margin = 1 + profile.errors.max()
    latency = Interval(1, 1 / margin, margin).times(profile.latency_ms(case.spec, case.workload.classes))
    return replace(_with_latency(_unmeasured(case), latency), status="predicted")


def _unmeasured(case: Case | Path) -> Measurement:
    if isinstance(case, Path):
        model = file_predictor(case, must_be_trained=False)
        return Measurement(name=str(case), resolution=model.shape.size, batch_size=1, params=model.params, macs=None)
    return replace(Measurement.of(case), batch_size=1)


def _with_latency(result: Measurement, ms: Interval) -> Measurement:
    intervals = {LATENCY: (ms.low, ms.high)}
    return replace(result, latency_ms=ms.value, latency_ms_low=ms.low, latency_ms_high=ms.high, intervals=intervals)
