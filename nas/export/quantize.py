"""int8, by ONNX Runtime's static quantiser. Layers that quantise badly are found by trying, and stay in float."""

import copy
import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nas.common.errors import import_extra

CALIBRATION_PICTURES = 256  # and as many again, on which the result is compared with the float model
# The first layers are tried in float. They are the most sensitive, and hold few of the weights.
_FLOAT_SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_TOLERANCE = 0.08  # the outputs' root-mean-square error, as a share of their spread
_BATCH_SIZE = 16


@dataclass
class Quantizer:
    """Calling it on a float model gives the int8 one. The fields after the first then describe that."""

    images: np.ndarray  # training pictures, as the float model takes them
    layers: int = 0
    float_layers: list[str] = field(default_factory=list)

    def __call__(self, model: Any) -> Any:
        calibration, check = self.images[::2], self.images[1::2]
        expected, nodes = _outputs(model, check), list(model.graph.node)
        places = [place for place, node in enumerate(nodes) if node.op_type in ("Conv", "Gemm", "MatMul")]
        tried = []
        for kept in dict.fromkeys(round(share * len(places)) for share in _FLOAT_SHARES):
            in_float = nodes[: places[min(kept, len(places) - 1)]]
            # The last layer stays in float, or the outputs would be clipped, and share one scale of 256 steps.
            quantized = _quantize(model, calibration, [node.name for node in (*in_float, *nodes[places[-1] :])])
            error = np.sqrt(np.mean((_outputs(quantized, check) - expected) ** 2 / (expected.var(0) + 1e-12)))
            tried.append((error, kept, quantized))
            # Later layers hold most of the weights, so only a large error is a reason to keep them in float.
            if error <= _TOLERANCE * (2 if kept >= len(places) // 2 else 1):
                break
        _, kept, quantized = min(tried, key=lambda each: each[:2])
        self.layers, self.float_layers = len(places), [nodes[place].name for place in (*places[:-1][:kept], places[-1])]
        return quantized


def _batches(images: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    for start in range(0, len(images), _BATCH_SIZE):
        yield {"images": images[start : start + _BATCH_SIZE]}


def _outputs(model: Any, images: np.ndarray) -> np.ndarray:
    runtime = import_extra("onnxruntime", "onnx")
    session = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, batch)[0] for batch in _batches(images)])


class _Reader:
    def __init__(self, images: np.ndarray) -> None:
        self._batches = _batches(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def _quantize(model: Any, images: np.ndarray, in_float: Sequence[str]) -> Any:
    tools = import_extra("onnxruntime.quantization", "onnx")
    with tempfile.TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)  # it advises a graph clean-up that our exports do not need
        try:
            tools.quantize_static(
                copy.deepcopy(model),
                Path(folder, "int8.onnx"),
                _Reader(images),
                per_channel=True,
                reduce_range=True,  # without VNNI, x86 sums products in 16 bits, which 8-bit weights can overflow
                activation_type=tools.QuantType.QUInt8,
                nodes_to_exclude=list(in_float),
                extra_options={"CalibMovingAverage": True, "QuantizeBias": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        return import_extra("onnx", "onnx").load(Path(folder, "int8.onnx"))
