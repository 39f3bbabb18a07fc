"""The time that ONNX Runtime takes for one picture."""

import statistics
import time
from pathlib import Path

import numpy as np

from nas.errors import import_extra

_SECONDS = 0.5
_WARMUP_RUNS, _FEWEST_RUNS = 3, 10


def onnx_latency_ms(path: Path) -> float:
    """The median, on one CPU thread."""
    onnxruntime = import_extra("onnxruntime", "onnx")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])
    (input,) = session.get_inputs()
    feed = {input.name: np.random.default_rng(0).random((1, *input.shape[1:]), np.float32)}
    seconds: list[float] = []
    while len(seconds) < _WARMUP_RUNS + _FEWEST_RUNS or sum(seconds) < _SECONDS:
        started = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[_WARMUP_RUNS:])
