"""Exporting a network to other formats."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch

from nas.api.models import load_model
from nas.api.resolving import Arch, at_resolution, classes_for, resolve
from nas.errors import require
from nas.export.formats import FORMATS, write_verified
from nas.export.source import Source
from nas.files import PathLike
from nas.models.build import build_model
from nas.progress import log
from nas.runs.model_record import is_model


@dataclass(frozen=True)
class Export:
    format: str
    path: Path
    files: list[Path]  # every file written, including a Python export's weights
    trained: bool
    difference: float  # the largest difference in logits between the reloaded export and its source


def export(
    arch: Arch,
    *,
    format: str | None = None,
    out: PathLike | None = None,
    classes: int | None = None,
    resolution: int | None = None,
) -> Export:
    """Any architecture, trial or model. Without `format`, the suffix of `out` decides, or else it is python."""
    by_suffix = next((name for name, kind in FORMATS.items() if out and Path(out).suffix == kind.suffix), "python")
    format = format or by_suffix
    path = Path(out or f"model{FORMATS.get(format, FORMATS['python']).suffix}").expanduser()
    source = _source(arch, classes, resolution)
    if not source.is_trained and path.suffix != ".py":
        log.warning(
            "%s is untrained, so its weights are random. Export the folder that `nas train` writes", source.spec.name
        )
    files, difference = write_verified(source, format, path)
    return Export(format, path, files, source.is_trained, difference)


def _source(arch: Arch, classes: int | None, resolution: int | None) -> Source:
    spec = at_resolution(resolve(arch), resolution)
    if isinstance(arch, str | os.PathLike) and is_model(arch):
        trained = load_model(arch)
        names = trained.record.classes
        require(classes in (None, len(names)), f"this model has {len(names)} classes. Leave out --classes")
        return Source(spec, trained.module(), len(names), names, trained.shape.fit, trained.record.inheritance)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Source(spec, build_model(spec, classes_for(arch, classes)).eval(), classes_for(arch, classes))
