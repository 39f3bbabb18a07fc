"""A torch.export program, for any batch size."""

import io
import json
import warnings
from pathlib import Path

import torch

from nas.common.errors import UserError
from nas.export.source import Reloaded, Source


def trace(source: Source) -> torch.export.ExportedProgram:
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
    torch.export.save(trace(source), archive, extra_files={"metadata.json": json.dumps(source.metadata())})
    path.write_bytes(archive.getvalue())
    with warnings.catch_warnings(action="ignore"):
        return torch.export.load(io.BytesIO(path.read_bytes())).module()
