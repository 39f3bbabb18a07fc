"""A LiteRT file. It takes one NHWC picture, and ends in a zip of its labels and metadata, as Android's tools expect."""

import io
import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nas.common.errors import require
from nas.export.litert.converter import converted, converted_candidates
from nas.export.litert.flatbuffer import make_ends_unsigned, parsed, schema, serialised
from nas.export.litert.graph import litert_graph
from nas.export.litert.metadata import LABELS, add_metadata
from nas.export.litert.novelty import add_novelty
from nas.export.quantizing.quantizer import Quantizer, graph_of
from nas.export.source import Candidates, Reloaded, Source
from nas.graphs.layers import can_write
from nas.graphs.quantized import Quantized
from nas.inference.exported import LiteRTModel


def write_litert(source: Source, path: Path) -> Reloaded:
    require(not source.output_offset, "its targets need float64, which LiteRT does not give. Use --format onnx")
    if can_write(source.spec):
        exact, calibrate = _finished(litert_graph(graph_of(source)), source), partial(_own_candidates, source)
    else:
        exact = _finished(parsed(graph := converted(source)), source)
        calibrate = partial(converted_candidates, graph, source, lambda content: _finished(parsed(content), source))
    if source.quantized:
        path.write_bytes(integer_file(source, source.quantized))
    else:
        path.write_bytes(source.int8(exact, calibrate) if source.int8 else exact)
    model = LiteRTModel(exact)
    return lambda images: torch.from_numpy(model.run(images.numpy()).outputs)


def integer_file(source: Source, quantized: Quantized) -> bytes:
    return _finished(litert_graph(quantized.graph, quantized), source, quantized.graph.feature_factors)


def _own_candidates(source: Source, images: np.ndarray) -> Candidates:
    return Quantizer(source, images).candidates(partial(integer_file, source))


def _finished(model: Any, source: Source, feature_factors: np.ndarray | None = None) -> bytes:
    graph = model.subgraphs[0]
    if source.unsigned and graph.tensors[graph.inputs[0]].type == schema().TensorType.INT8:
        make_ends_unsigned(model)
    if source.novelty and source.novelty_output:
        add_novelty(model, source.novelty, feature_factors)
    add_metadata(model, source)
    file, notes = io.BytesIO(serialised(model)), {**source.metadata(), "input": f"{source.spec.input}, NHWC"}
    with zipfile.ZipFile(file, "a") as archive:
        labels = "".join(f"{' '.join(name.splitlines())}\n" for name in json.loads(notes["classes"]))
        archive.writestr(zipfile.ZipInfo(LABELS), labels)
        archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps(notes))
    return file.getvalue()
