"""An ExecuTorch program for one NCHW picture, lowered to XNNPACK. Its method `metadata` gives JSON."""

import json
from pathlib import Path

import torch

from nas.common.errors import import_extra
from nas.export.graph_module import GraphModule
from nas.export.quantizing.quantizer import graph_of
from nas.export.source import Reloaded, Source, converting
from nas.graphs.layers import can_write
from nas.inference.exported import ExecuTorchModel


def write_executorch(source: Source, path: Path) -> Reloaded:
    # XNNPACK takes the whole of our own graph. Of the module it leaves each pooling out, at ten times the latency.
    model = GraphModule(graph_of(source)) if can_write(source.spec) else source.model
    with converting(source, "ExecuTorch"):
        xnnpack = import_extra("executorch.backends.xnnpack.partition.xnnpack_partitioner", "executorch")
        lowered = import_extra("executorch.exir", "executorch").to_edge_transform_and_lower(
            torch.export.export(model, (torch.zeros(1, *source.spec.input.shape),)),
            partitioner=[xnnpack.XnnpackPartitioner()],
            constant_methods={"metadata": json.dumps({**source.metadata(), "input": f"{source.spec.input}, NCHW"})},
        )
        content = lowered.to_executorch().buffer
    path.write_bytes(content)
    program = ExecuTorchModel(path.read_bytes())
    return lambda images: torch.from_numpy(program.run(images.numpy()).outputs)
