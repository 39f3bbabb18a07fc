"""Exporting a network to other formats."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from nas.api.models import load_model
from nas.api.resolving import Arch, at_resolution, classes_for, resolve
from nas.common.errors import require
from nas.common.files import PathLike, to_plain
from nas.common.progress import log
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.export.formats import FORMATS, write_verified
from nas.export.graphs import finished, onnx_model
from nas.export.int8_check import ACCEPTABLE_LOSS, Quantization, calibration_images
from nas.export.onnx_writer import DEFAULT_OPSET, OPSETS
from nas.export.preprocessing import LOWEST_OPSET
from nas.export.quantize import Quantizer
from nas.export.source import OnnxSettings, Source, source_of
from nas.inference.evaluating import held_out
from nas.inference.predictors import onnx_predictor
from nas.models.build import build_model
from nas.runs.fit_result import model_in
from nas.runs.model_record import is_model
from nas.timing.latency.timer import serving_here, time_models


@dataclass(frozen=True)
class Export:
    format: str
    path: Path
    files: list[Path]  # every file written, including a Python export's weights
    trained: bool
    difference: float  # the largest difference in logits between the reloaded export and its source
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
    is_for_onnx = quantize is not None or preprocess or opset is not None
    by_suffix = next((name for name, kind in FORMATS.items() if out and Path(out).suffix == kind.suffix), None)
    suffixes = ", ".join(sorted({kind.suffix for kind in FORMATS.values()}))
    require(
        bool(format or by_suffix or is_for_onnx or not (out and Path(out).suffix)),
        f"--out {out} names no format of stepnas's. End it in one of {suffixes}",
    )
    format = format or by_suffix or ("onnx" if is_for_onnx else "python")
    require(format == "onnx" or not is_for_onnx, "--quantize, --preprocess and --opset are for --format onnx")
    require(quantize in (None, "int8"), f"--quantize {quantize} is unknown. Allowed: int8")
    require((quantize is None) == (data is None), "--quantize and --data go together: int8 is calibrated on pictures")
    opset = DEFAULT_OPSET if opset is None else opset
    require(opset in OPSETS, f"--opset must be from {OPSETS[0]} to {OPSETS[-1]}")
    require(not preprocess or opset >= LOWEST_OPSET, f"--preprocess needs --opset {LOWEST_OPSET} or later")
    path = Path(out or f"model{FORMATS.get(format, FORMATS['python']).suffix}").expanduser()
    source = replace(_source(arch, classes, resolution), onnx=OnnxSettings(opset, preprocess))
    if quantize:
        require(source.is_trained, "--quantize needs trained weights. Give the folder that `nas train` wrote")
        return _export_int8(source, path, data, reading or DataOptions(), force)
    if not source.is_trained and path.suffix != ".py":
        log.warning(
            "%s is untrained, so its weights are random. Export the folder that `nas train` writes", source.spec.name
        )
    files, difference = write_verified(source, format, path, force)
    return Export(format, path, files, source.is_trained, difference)


def _export_int8(source: Source, path: Path, data: DataSource, reading: DataOptions, force: bool) -> Export:
    exact = finished(onnx_model(source), source)
    before = replace(onnx_predictor(path, exact), seen=lambda: source.seen)
    pictures = held_out([before], data, reading)
    quantizer = Quantizer(calibration_images(pictures, before))
    accuracies = [pictures.scores(before).accuracy(source.balanced)]

    def quantize(model: Any) -> Any:
        quantized = quantizer(model)
        accuracies.append(pictures.scores(onnx_predictor(path, finished(quantized, source))).accuracy(source.balanced))
        loss = accuracies[0] - accuracies[1]
        require(
            force or loss <= ACCEPTABLE_LOSS or not path.exists(),
            f"int8 loses {100 * loss:.1f} points of accuracy, so {path} is kept. Choose another --out, or pass --force",
        )
        return quantized

    files, difference = write_verified(
        replace(source, onnx=replace(source.onnx, quantize=quantize)), "onnx", path, force
    )
    latencies = time_models([exact, path.read_bytes()], serving_here())
    result = Quantization(
        pictures=len(pictures.indices),
        accuracy_before=accuracies[0],
        accuracy_after=accuracies[1],
        bytes_before=len(exact),
        bytes_after=path.stat().st_size,
        latency_ms_before=latencies.absolute(0).value,
        latency_ms_after=latencies.absolute(1).value,
        layers=quantizer.layers,
        float_layers=quantizer.float_layers,
    )
    for warning in result.warnings:
        log.warning("%s", warning)
    return Export("onnx", path, files, True, difference, result)


def _source(arch: Arch, classes: int | None, resolution: int | str | None) -> Source:
    spec = at_resolution(resolve(arch := model_in(arch)), resolution)
    if is_model(arch):
        source = source_of(load_model(arch))
        require(classes in (None, source.classes), f"this model has {source.classes} classes. Leave out --classes")
        return replace(source, spec=spec)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Source(spec, build_model(spec, classes_for(arch, classes)).eval(), classes_for(arch, classes))
