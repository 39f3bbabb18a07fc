"""The formats that hold a traced graph: ONNX and torch.export. Both take any batch size and normalise inside."""

import io
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from nas.architecture.value import Architecture
from nas.common.errors import UserError, import_extra, require
from nas.export.onnx_writer import DEFAULT_OPSET, can_write, network_model
from nas.export.preprocessing import with_preprocessing
from nas.export.source import Reloaded, Source

_LARGEST_ONNX = 2_100_000_000  # protobuf's limit, less room for the graph


def _trace(source: Source) -> torch.export.ExportedProgram:
    example = torch.zeros(2, *source.spec.input.shape)  # torch.export would treat a batch size of 1 as static
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(source.model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    except Exception as error:  # torch.export has no one base class for what it cannot trace
        raise UserError(f"torch cannot trace {source.spec.name}: {str(error)[:300]}. Use --format timm") from error
    for module in program.graph_module.modules():
        for node in module.graph.nodes:  # type: ignore[union-attr]
            node.meta.pop("stack_trace", None)  # it names this machine's source files
    return program


def write_pt2(source: Source, path: Path) -> Reloaded:
    archive = io.BytesIO()
    torch.export.save(_trace(source), archive, extra_files={"metadata.json": json.dumps(source.metadata())})
    path.write_bytes(archive.getvalue())
    with warnings.catch_warnings(action="ignore"):
        return torch.export.load(io.BytesIO(path.read_bytes())).module()


def onnx_model(source: Source) -> Any:
    """The float graph, without preprocessing."""
    onnx, spec, opset = import_extra("onnx", "onnx"), source.spec, source.onnx.opset
    size = sum(tensor.nbytes for tensor in source.model.state_dict().values())
    require(
        size < _LARGEST_ONNX,
        f"{spec.name} has {size / 1e9:.1f} GB of weights, and an ONNX file holds 2. Use --format pt2",
    )
    if isinstance(spec, Architecture) and can_write(spec) and source.model.output_offset is None:
        weights = {name: tensor.numpy() for name, tensor in source.model.network.state_dict().items()}
        return network_model(spec, source.classes, weights, source.model.normalisation, opset)
    import_extra("onnxscript", "onnx")
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
    with warnings.catch_warnings(action="ignore"):
        if opset >= DEFAULT_OPSET:
            program = torch.onnx.export(_trace(source), opset_version=opset, verbose=False, **names)
            assert program is not None
            model = program.model_proto
        else:  # only the TorchScript exporter writes older opsets
            model = onnx.load_from_string(_scripted(source, names))
    _tidy(model.graph)
    # torch states a newer IR version than the graph needs, which older runtimes would refuse.
    model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    return model


def _scripted(source: Source, names: dict[str, Any]) -> bytes:
    file, example = io.BytesIO(), (torch.zeros(2, *source.spec.input.shape),)
    names = {**names, "dynamic_axes": {"images": {0: "batch"}, "logits": {0: "batch"}}}
    try:
        torch.onnx.export(source.model, example, file, opset_version=source.onnx.opset, dynamo=False, **names)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise UserError(f"{source.spec.name} needs a newer --opset: {str(error)[:200]}") from None
    return file.getvalue()


def finished(model: Any, source: Source) -> bytes:
    """With its preprocessing, if that was asked for, and its metadata."""
    takes = f"{source.spec.input}, NCHW"
    if source.onnx.preprocess:
        model, takes = with_preprocessing(model, source), "decoded pictures of any size, NHWC"
    model.producer_name = "stepnas"
    import_extra("onnx", "onnx").helper.set_model_props(model, {**source.metadata(), "input": takes})
    return model.SerializeToString()


def write_onnx(source: Source, path: Path) -> Reloaded:
    """It is the float model that is checked against its source, since int8 is not meant to match."""
    runtime, model = import_extra("onnxruntime", "onnx"), onnx_model(source)
    exact = finished(model, source)
    path.write_bytes(finished(source.onnx.quantize(model), source) if source.onnx.quantize else exact)
    session = runtime.InferenceSession(exact, providers=["CPUExecutionProvider"])

    def run(images: torch.Tensor) -> torch.Tensor:
        if source.onnx.preprocess:
            images = (images if source.pixel_format.full_depth else (255 * images).round().byte()).permute(0, 2, 3, 1)
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: images.numpy()})[0])

    return run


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
