"""The formats that hold a traced graph: ONNX and torch.export. Both take any batch size and normalise inside."""

import io
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from nas.errors import UserError, import_extra
from nas.export.source import Reloaded, Source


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


def write_onnx(source: Source, path: Path) -> Reloaded:
    onnx, _, runtime = (import_extra(name, "onnx") for name in ("onnx", "onnxscript", "onnxruntime"))
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(_trace(source), input_names=["images"], output_names=["logits"], verbose=False)
    assert program is not None
    proto = program.model_proto
    _tidy(proto.graph)
    onnx.helper.set_model_props(proto, {**source.metadata(), "input": f"{source.spec.input}, NCHW"})
    path.write_bytes(proto.SerializeToString())
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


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
