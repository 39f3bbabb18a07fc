"""Exporting a network to other formats."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from nas.api.models import load_model
from nas.api.resolving import Arch, at_resolution, classes_for, resolve
from nas.common import units
from nas.common.errors import require
from nas.common.files import PathLike, to_plain
from nas.common.options import parsed
from nas.common.progress import log
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.export.formats import FORMATS, write_verified
from nas.export.int8 import Int8, Quantization
from nas.export.onnx.graph import OPSETS
from nas.export.onnx.preprocessing import LOWEST_OPSET
from nas.export.source import Source, source_of
from nas.models.build import build_model
from nas.runs.fit_result import model_in
from nas.runs.model_record import ModelRecord
from nas.timing.latency.timer import serving_here, time_models
from nas.timing.serving import ServingOptions


@dataclass(frozen=True)
class Export:
    format: str
    path: Path
    files: list[Path]  # every file written, including a Python export's weights
    trained: bool
    difference: float | None  # the largest in logits between the reloaded export and its source, if it could be run
    quantization: Quantization | None = None

    def as_json(self) -> dict[str, Any]:
        plain = to_plain(self)
        return {**(plain.pop("quantization") or {}), **plain}


def export(
    arch: Arch,
    *,
    format: str | None = None,
    out: PathLike | None = None,
    classes: int | None = None,
    resolution: int | str | None = None,
    quantize: str | None = None,
    data: DataSource = None,
    reading: DataOptions | None = None,
    preprocess: bool = False,
    opset: int | None = None,
    force: bool = False,
) -> Export:
    """Any architecture, trial or model. Without `format`, the suffix of `out` decides, or else it is python."""
    format = parsed("--format", units.one_of(FORMATS), format)
    quantize = parsed("--quantize", units.one_of(["int8"]), quantize)
    opset = parsed("--opset", units.within(units.whole_number, *OPSETS), opset)
    is_for_onnx = quantize is not None or preprocess or opset is not None
    by_suffix = next((name for name, kind in FORMATS.items() if out and Path(out).suffix == kind.suffix), None)
    suffixes = ", ".join(sorted({kind.suffix for kind in FORMATS.values()}))
    require(
        bool(format or by_suffix or is_for_onnx or not (out and Path(out).suffix)),
        f"--out {out} names no format of stepnas's. End it in one of {suffixes}",
    )
    format = format or by_suffix or ("onnx" if is_for_onnx else "python")
    require(format == "onnx" or not (preprocess or opset), "--preprocess and --opset are for --format onnx")
    require(format in ("onnx", "litert") or not quantize, "--quantize is for --format onnx and litert")
    require((quantize is None) == (data is None), "--quantize and --data go together: int8 is calibrated on pictures")
    require(
        not preprocess or (opset or LOWEST_OPSET) >= LOWEST_OPSET, f"--preprocess needs --opset {LOWEST_OPSET} or later"
    )
    suffix = FORMATS[format].suffix
    path = Path(out or f"model{suffix}").expanduser()
    is_misnamed = path.suffix != suffix and not {suffix, path.suffix}.isdisjoint((".tflite", ".mlpackage", ".pte"))
    require(not is_misnamed, f"--format {format} needs an --out that ends in {suffix}")
    source = replace(_source(arch, classes, resolution), opset=opset, preprocess=preprocess)
    require(source.is_trained or not quantize, "--quantize needs trained weights. Give a model's or a fit's folder")
    if not source.is_trained and path.suffix != ".py":
        log.warning(
            "%s is untrained, so its weights are random. Export the folder that `nas train` writes", source.spec.name
        )

    def latencies(files: list[bytes]) -> list[float]:
        timings = time_models(files, serving_here(ServingOptions(runtime="litert" if format == "litert" else None)))
        return [timings.absolute(place).as_timed() for place in range(len(files))]

    int8 = Int8(source, path, data, reading or DataOptions(), latencies, force)
    files, difference = write_verified(replace(source, int8=int8 if quantize else None), format, path, force)
    for warning in int8.result.warnings if int8.result else ():
        log.warning("%s", warning)
    return Export(format, path, files, source.is_trained, difference, int8.result)


def _source(arch: Arch, classes: int | None, resolution: int | str | None) -> Source:
    spec = at_resolution(resolve(arch := model_in(arch)), resolution)
    if ModelRecord.is_in(arch):
        source = source_of(load_model(arch))
        require(classes in (None, source.classes), f"this model has {source.classes} classes. Leave out --classes")
        return replace(source, spec=spec)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Source(spec, build_model(spec, classes_for(arch, classes)).eval(), classes_for(arch, classes))
