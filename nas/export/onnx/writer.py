"""An ONNX file, for any batch size. It normalises inside."""

import base64
import copy
import io
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from nas.common.errors import explaining, import_extra, require
from nas.export.onnx.graph import DEFAULT_OPSET, network_model
from nas.export.onnx.novelty import novelty_graph
from nas.export.onnx.preprocessing import with_preprocessing
from nas.export.onnx.quantized import quantized_model
from nas.export.pt2 import trace
from nas.export.quantizing.quantizer import Quantizer
from nas.export.source import Candidates, Reloaded, Source, quietly
from nas.graphs.layers import can_write
from nas.graphs.quantized import Quantized, Scheme

_CALIBRATION_PICTURES, _CALIBRATION_BATCH = 256, 16
_FOR_ANY_CPU = Scheme(most_weight=64)  # without VNNI, x86 sums products in 16 bits, which 8-bit weights can overflow
_SYMMETRIC = Scheme(symmetric=True)
_LARGEST_ONNX = 2_100_000_000  # protobuf's limit, less room for the graph


def onnx_model(source: Source) -> Any:
    """The float graph, without preprocessing."""
    onnx, spec, opset = import_extra("onnx", "onnx"), source.spec, source.opset or DEFAULT_OPSET
    size = sum(tensor.nbytes for tensor in source.model.state_dict().values())
    require(
        size < _LARGEST_ONNX,
        f"{spec.name} has {size / 1e9:.1f} GB of weights, and an ONNX file holds 2. Use --format pt2",
    )
    if _is_ours(source):
        weights = {name: tensor.numpy() for name, tensor in source.model.network.state_dict().items()}
        return network_model(spec, source.classes, weights, source.model.normalisation, opset)  # type: ignore[arg-type]
    import_extra("onnxscript", "onnx")
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
    with quietly():
        if opset >= DEFAULT_OPSET:
            program = torch.onnx.export(trace(source), opset_version=opset, verbose=False, **names)
            assert program is not None
            model = program.model_proto
        else:  # only the TorchScript exporter writes older opsets
            model = onnx.load_from_string(_scripted(source, names))
    _tidy(model.graph)
    # torch states a newer IR version than the graph needs, which older runtimes would refuse.
    model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    return model


def _is_ours(source: Source) -> bool:
    return can_write(source.spec) and source.model.output_offset is None


def _scripted(source: Source, names: dict[str, Any]) -> bytes:
    file, example = io.BytesIO(), (torch.zeros(2, *source.spec.input.shape),)
    names = {**names, "dynamic_axes": {"images": {0: "batch"}, "logits": {0: "batch"}}}
    with explaining(RuntimeError, f"{source.spec.name} needs a newer --opset"):
        torch.onnx.export(source.model, example, file, opset_version=source.opset, dynamo=False, **names)  # type: ignore[arg-type]
    return file.getvalue()


def _finished(model: Any, source: Source, feature_factors: np.ndarray | None = None) -> bytes:
    """With its metadata, and with the preprocessing and the second output if those were asked for."""
    notes = {**source.metadata(), "input": f"{source.spec.input}, NCHW"}
    novelty = novelty_graph(model, source.novelty, feature_factors) if source.novelty else b""
    model = with_preprocessing(model, source) if source.preprocess else copy.deepcopy(model)
    if source.preprocess:
        notes["input"] = "decoded pictures of any size, NHWC"
    if source.novelty_output:
        model.MergeFromString(novelty)
    elif novelty:  # predict.py adds it
        notes = {"novelty_graph": base64.b64encode(novelty).decode(), **notes}
    model.producer_name = "stepnas"
    import_extra("onnx", "onnx").helper.set_model_props(model, notes)
    return model.SerializeToString()


def write_onnx(source: Source, path: Path) -> Reloaded:
    """It is the float model that is checked against its source, since int8 is not meant to match."""
    runtime, model = import_extra("onnxruntime", "onnx"), onnx_model(source)
    exact = _finished(model, source)
    calibrate = partial(_own_candidates, source) if _is_ours(source) else partial(_quantized, model, source)
    path.write_bytes(source.int8(exact, calibrate) if source.int8 else exact)
    session = runtime.InferenceSession(exact, providers=["CPUExecutionProvider"])

    def run(images: torch.Tensor) -> torch.Tensor:
        if source.preprocess:
            images = (images if source.pixel_format.full_depth else (255 * images).round().byte()).permute(0, 2, 3, 1)
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: images.numpy()})[0])

    return run


def _own_candidates(source: Source, images: np.ndarray) -> Candidates:
    def write(quantized: Quantized) -> bytes:
        model = quantized_model(quantized, source.opset or DEFAULT_OPSET)
        return _finished(model, source, quantized.graph.feature_factors)

    return Quantizer(source, images, _SYMMETRIC if source.symmetric else _FOR_ANY_CPU).candidates(write)


def _quantized(model: Any, source: Source, images: np.ndarray) -> Candidates:
    """Any other network, by ONNX Runtime's static quantiser."""
    images = images[:_CALIBRATION_PICTURES]
    tools, names = import_extra("onnxruntime.quantization", "onnx"), [node.name for node in model.graph.node]
    layers = [place for place, node in enumerate(model.graph.node) if node.op_type in ("Conv", "Gemm", "MatMul")]

    def with_float_layers(count: int) -> tuple[bytes, list[str]]:
        batches = ({"images": images[n : n + _CALIBRATION_BATCH]} for n in range(0, len(images), _CALIBRATION_BATCH))
        with tempfile.TemporaryDirectory() as folder, quietly():
            tools.quantize_static(
                copy.deepcopy(model),
                file := Path(folder, "int8.onnx"),
                SimpleNamespace(get_next=partial(next, batches, None)),
                per_channel=True,
                reduce_range=not source.symmetric,
                activation_type=tools.QuantType.QInt8 if source.symmetric else tools.QuantType.QUInt8,
                # The last layer stays in float, or the outputs would be clipped, and share one scale of 256 steps.
                nodes_to_exclude=names[: layers[count]] + names[layers[-1] :],
                extra_options={
                    "CalibMovingAverage": True,
                    "QuantizeBias": not source.symmetric,
                    "ActivationSymmetric": source.symmetric,
                },
            )
            content = _finished(import_extra("onnx", "onnx").load(file), source)
        return content, [names[place] for place in (*layers[:count], layers[-1])]

    return len(layers), with_float_layers


def _tidy(graph: Any) -> None:
    """Drop the tracer's notes, and give the batch dimension a name."""
    traced = graph.input[0].type.tensor_type.shape.dim[0].dim_param
    values = (*graph.input, *graph.output, *graph.value_info)
    for part in (graph, *graph.node, *graph.initializer, *values):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for dimension in (dimension for value in values for dimension in value.type.tensor_type.shape.dim):
        if dimension.dim_param == traced:
            dimension.dim_param = "batch"
