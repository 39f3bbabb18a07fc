"""Exporting a network to other formats."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from nas.api.models import load_model
from nas.api.resolving import Arch, at_resolution, classes_for, resolve
from nas.architecture.value import Architecture
from nas.common import units
from nas.common.errors import require
from nas.common.files import PathLike, to_plain
from nas.common.options import parsed
from nas.common.progress import log
from nas.costs.built_in import COUNTED_COSTS, FLASH, RAM
from nas.costs.reward import Objective
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.export.formats import FORMATS, write_verified
from nas.export.int8 import Int8, Quantization
from nas.export.onnx.graph import OPSETS
from nas.export.quantizing.quantizer import graph_of
from nas.export.quantizing.stored import load_quantized
from nas.export.source import Source, source_of
from nas.graphs.footprint import long_names_kb, ram_kb
from nas.graphs.layers import can_write
from nas.models.build import build_model
from nas.runs.fits.result import model_in
from nas.runs.model_record import INTEGERS, ModelRecord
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
    ram_kb: float | None = None  # the arena that TFLite Micro needs for an all-integer LiteRT file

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
    provider: str | None = None,
    input: str | None = None,
    max_ram_kb: float | None = None,
    max_flash_kb: float | None = None,
    novelty_output: bool = False,
    force: bool = False,
) -> Export:
    """Any architecture, trial or model. Without `format`, the suffix of `out` decides, or else it is python."""
    quantize = parsed("--quantize", units.one_of(["int8", "none"]), quantize)
    opset = parsed("--opset", units.within(units.whole_number, *OPSETS), opset)
    input = parsed("--input", units.one_of(["int8", "uint8"]), input)
    limits = ServingOptions(max_ram_kb=max_ram_kb, max_flash_kb=max_flash_kb).applied_to(Objective())
    has_onnx_flags, has_litert_flags = bool(preprocess or opset or provider), bool(input or limits.needs_int8)
    format, path = _format_and_path(
        format, out, _implied_format(has_onnx_flags or novelty_output, has_litert_flags, quantize)
    )
    _refuse_flags_of_other_formats(format, has_onnx_flags, has_litert_flags, quantize)

    source = replace(
        _source(arch, classes, resolution),
        opset=opset,
        preprocess=preprocess,
        novelty_output=novelty_output,
        unsigned=input == "uint8",
        symmetric="tensorrt" in (provider or "").lower(),
    )
    if source.is_trained and format == "litert" and quantize != "none":
        folder = Path(model_in(arch))  # type: ignore[arg-type]
        limits = _with_limits_of_pruning(limits, folder)
        if data is None and resolution is None:
            source = _with_integers_of_fit(source, folder)
    _check_int8(source, quantize == "int8" or bool(input), limits, has_data=data is not None)
    if novelty_output:
        _check_novelty_output(source, format, limits)
    if not source.is_trained and path.suffix != ".py":
        log.warning(
            "%s is untrained, so its weights are random. Export the folder that `nas train` writes", source.spec.name
        )
    int8 = Int8(source, path, data, reading or DataOptions(), partial(_latencies, format), force, limits.needs_int8)
    files, difference = write_verified(source if data is None else replace(source, int8=int8), format, path, force)
    for warning in int8.result.warnings if int8.result else ():
        log.warning("%s", warning)
    arena = _arena_kb(source, int8.result) if format == "litert" and not novelty_output else None
    return Export(format, path, files, source.is_trained, difference, int8.result, arena)


def _refuse_flags_of_other_formats(
    format: str, has_onnx_flags: bool, has_litert_flags: bool, quantize: str | None
) -> None:
    litert_flags = "--input, --max-ram-kb and --max-flash-kb"
    require(format == "onnx" or not has_onnx_flags, "--preprocess, --opset and --provider are for --format onnx")
    require(format == "litert" or not has_litert_flags, f"{litert_flags} are for --format litert")
    require(quantize != "none" or not has_litert_flags, f"{litert_flags} need int8. Leave out --quantize none")
    require(format in ("onnx", "litert") or quantize != "int8", "--quantize is for --format onnx and litert")


def _check_int8(source: Source, is_asked_for: bool, limits: Objective, has_data: bool) -> None:
    if not (is_asked_for or limits.needs_int8):
        require(not has_data, "--quantize int8 and --data go together: the pictures are for calibrating int8")
        return
    require(source.is_trained, "--quantize needs trained weights. Give a model's or a fit's folder")
    _refuse_over_limits(source, limits)
    if limits.needs_int8:
        message = "a limit on RAM or flash needs int8. Pass --data to calibrate that on, or --quantize none for floats"
    else:
        message = "--quantize int8 and --data go together: int8 is calibrated on pictures"
    require(has_data or source.quantized is not None, message)


def _check_novelty_output(source: Source, format: str, limits: Objective) -> None:
    require(format in ("onnx", "litert"), "--novelty-output is for --format onnx and litert")
    require(not limits.needs_int8, "--novelty-output is computed in float, which a limit on RAM or flash rules out")
    require(
        source.novelty is not None,
        "--novelty-output needs a model with novelty.safetensors, at its own resolution. Train it on with --init",
    )


def _arena_kb(source: Source, quantization: Quantization | None) -> float | None:
    """None unless it is an all-integer file of our own blocks."""
    is_all_integer = source.quantized is not None or (quantization is not None and not quantization.float_layers)
    if is_all_integer and isinstance(source.spec, Architecture) and can_write(source.spec):
        return ram_kb(source.spec, source.classes)
    return None


def _implied_format(has_onnx_flags: bool, has_litert_flags: bool, quantize: str | None) -> str | None:
    if has_litert_flags:
        return "litert"
    return "onnx" if has_onnx_flags or quantize == "int8" else None


def _format_and_path(format: str | None, out: PathLike | None, implied: str | None) -> tuple[str, Path]:
    by_suffix = next((name for name, kind in FORMATS.items() if out and Path(out).suffix == kind.suffix), None)
    format = parsed("--format", units.one_of(FORMATS), format) or by_suffix or implied
    suffixes = ", ".join(sorted({kind.suffix for kind in FORMATS.values()}))
    require(
        bool(format or not (out and Path(out).suffix)),
        f"--out {out} names no format of stepnas's. End it in one of {suffixes}",
    )
    format = format or "python"
    suffix = FORMATS[format].suffix
    path = Path(out or f"model{suffix}").expanduser()
    is_misnamed = path.suffix != suffix and not {suffix, path.suffix}.isdisjoint((".tflite", ".mlpackage", ".pte"))
    require(not is_misnamed, f"--format {format} needs an --out that ends in {suffix}")
    return format, path


def _with_integers_of_fit(source: Source, folder: Path) -> Source:
    """An int8 fit keeps those that it scored, so that the very same ship."""
    file = folder / INTEGERS
    return replace(source, quantized=load_quantized(graph_of(source), file)) if file.exists() else source


def _with_limits_of_pruning(given: Objective, folder: Path) -> Objective:
    """A model that was pruned for a microcontroller is exported for one."""
    pruning = ModelRecord.load(folder).pruning
    own = pruning.limits if pruning else {}
    return replace(
        given, max_ram_kb=given.max_ram_kb or own.get(RAM), max_flash_kb=given.max_flash_kb or own.get(FLASH)
    )


def _refuse_over_limits(source: Source, limits: Objective) -> None:
    if not limits.needs_int8:
        return
    require(isinstance(source.spec, Architecture), "RAM and flash are known only for networks of stepnas's stages")
    costs = {name: COUNTED_COSTS[name](source.spec, source.classes) for name in (RAM, FLASH)}
    costs[FLASH] += long_names_kb(source.class_names)
    broken = limits.broken_limit(0, None, costs)
    require(not broken, f"{broken}. Prune it to that with `nas train MODEL DATA`, and the same limit")


def _latencies(format: str, files: list[bytes]) -> list[float]:
    timings = time_models(files, serving_here(ServingOptions(runtime="litert" if format == "litert" else None)))
    return [timings.absolute(place).as_timed() for place in range(len(files))]


def _source(arch: Arch, classes: int | None, resolution: int | str | None) -> Source:
    spec = at_resolution(resolve(arch := model_in(arch)), resolution)
    if ModelRecord.is_in(arch):
        source = source_of(load_model(arch))
        require(classes in (None, source.classes), f"this model has {source.classes} classes. Leave out --classes")
        # At another size the features differ, so the threshold of novelty would not hold.
        return source if spec == source.spec else replace(source, spec=spec, novelty=None)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Source(spec, build_model(spec, classes_for(arch, classes)).eval(), classes_for(arch, classes))
