"""Writing a format, and proving that what was written computes the same as its source."""

import copy
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from nas.common.errors import UserError, import_extra, require
from nas.common.files import move_into_place, naming_failures, replacing, write_text
from nas.common.overwriting import Recogniser, is_of_kind, is_unedited_code, may_replace, refuse_to_destroy, signed
from nas.export import timm as timm_text
from nas.export.coreml import with_probabilities, write_coreml
from nas.export.executorch import write_executorch
from nas.export.litert.writer import write_litert
from nas.export.onnx.predict_script import predict_script
from nas.export.onnx.writer import write_onnx
from nas.export.pt2 import write_pt2
from nas.export.python import python_source
from nas.export.source import Reloaded, Source
from nas.inference.predictors import is_exported, seen_in_cache
from nas.models.build import Classifier, build_model
from nas.training.checkpoint import load_tensors, save_tensors

TOLERANCE = 1e-4  # on logits, relative to the largest where that is over 1


def _run(path: Path) -> dict[str, Any]:
    """Execute an exported file without importing it, so that it registers nothing with timm."""
    names: dict[str, Any] = {"__name__": "stepnas_export", "__file__": str(path)}
    exec(compile(path.read_bytes(), path.name, "exec"), names)
    return names


def _write_safetensors(source: Source, path: Path) -> Reloaded:
    mean, std = source.model.normalisation
    notes = {**source.metadata(), "mean": json.dumps(mean), "std": json.dumps(std)}
    notes |= {"output_offset": json.dumps(source.output_offset)} if source.output_offset else {}
    save_tensors(source.model.network.state_dict(), path, notes)
    network = build_model(source.spec, source.classes).network
    network.load_state_dict(load_tensors(path)[0])
    model = Classifier(network, mean, std).eval()
    model.output_offset = source.model.output_offset
    return model


def _write_python(source: Source, path: Path) -> Reloaded:
    write_text(path, signed(python_source(source)))
    if source.is_trained:
        _write_safetensors(source, path.with_suffix(".safetensors"))
        return _run(path)["build_model"](weights=path.with_suffix(".safetensors")).eval()
    model = _run(path)["build_model"]()
    model.load_state_dict(source.model.network.state_dict())
    return model.eval()


def _write_timm(source: Source, path: Path) -> Reloaded:
    import_extra("timm", "timm")
    require(not source.output_offset, "its targets need float64, which timm's networks do not give. Use --format onnx")
    weights = path.with_suffix(".timm.safetensors")
    write_text(path, signed(timm_text.timm_file(source, weights.name if source.is_trained else None)))
    build = _run(path)["build_model"]
    network = build(pretrained=False)
    tensors = timm_text.rename_for_timm(source.model.network, network)
    if source.is_trained:
        save_tensors(tensors, weights, source.metadata())
        network = build()
    else:
        network.load_state_dict(tensors)
    return Classifier(network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"]).eval()


def _write_onnx(source: Source, path: Path) -> Reloaded:
    reloaded = write_onnx(source, path)
    if source.is_trained:
        write_text(path.with_name(_SCRIPT), signed(predict_script(source.task, path.name)))
    return reloaded


class _Format(NamedTuple):
    write: Callable[[Source, Path], Reloaded | None]  # it gives None if this machine cannot run the file
    suffix: str
    is_ours: Recogniser  # only such a file is replaced without --force
    tolerance: float = TOLERANCE  # more, for one that is in half precision


# Every export's metadata has the key `trained`, here as protobuf and as JSON write it.
_PROTOBUF_KEY, _JSON_KEY = b"\n\x07trained\x12", b'"trained": "'
_TRAINED = re.compile(rb'\x07trained\x12\x04true|"trained": ?"true"|\nCLASSES = |\nCONFIG\["file"\] = ')
FORMATS = {
    "python": _Format(_write_python, ".py", is_unedited_code),
    "onnx": _Format(_write_onnx, ".onnx", lambda _, tail: b"input_size" in tail and _PROTOBUF_KEY in tail),
    "litert": _Format(write_litert, ".tflite", lambda head, tail: head[4:8] == b"TFL3" and _JSON_KEY in tail),
    "coreml": _Format(
        write_coreml, ".mlpackage", lambda head, _: b"input_size" in head and _PROTOBUF_KEY in head, 0.05
    ),
    "executorch": _Format(write_executorch, ".pte", lambda head, _: head[4:6] == b"ET" and _JSON_KEY in head),
    "pt2": _Format(write_pt2, ".pt2", lambda _, tail: _JSON_KEY in tail and b"extra/metadata.json" in tail),
    "safetensors": _Format(
        _write_safetensors,
        ".safetensors",
        lambda head, _: b'"trained":"' in head[: 8 + int.from_bytes(head[:8], "little")],
    ),
    "timm": _Format(_write_timm, ".py", is_unedited_code),
}
_SCRIPT = "predict.py"


def write_verified(source: Source, format: str, path: Path, force: bool = False) -> tuple[list[Path], float | None]:
    """Returns the files and the largest difference in logits. Nothing is written if that is too large."""
    refuse_to_destroy(path, FORMATS[format].is_ours, force)
    require(
        force or source.is_trained or not is_of_kind(path, lambda *ends: any(map(_TRAINED.search, ends))),
        f"{path} is a trained model, and {source.spec.name} has random weights. Choose another --out, or pass --force",
    )
    if FORMATS[format].suffix == ".py" and not source.is_trained:
        source = replace(source, model=_with_random_batch_norms(source.model))
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming_failures(path), tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as drafts:
        reloaded = FORMATS[format].write(source, Path(drafts, path.name))
        expected = with_probabilities(source) if format == "coreml" else source.model
        difference = _compare(source, expected, reloaded) if reloaded else None
        if difference is not None and not difference <= FORMATS[format].tolerance:
            raise UserError(f"the {format} export differs from its source by {difference:.2g}, so it was not written")
        targets = {draft: _target(draft.name, path) for draft in sorted(Path(drafts).iterdir())}
        for target in set(targets.values()) - {path}:
            refuse_to_destroy(target, partial(_is_any_export, target.suffix), force)
        for draft, target in targets.items():
            if target.is_dir():  # an earlier package
                shutil.rmtree(target)
            move_into_place(draft, target)
    if is_exported(path):
        remember_seen(source, path.read_bytes())
    return list(targets.values()), difference


def remember_seen(source: Source, content: bytes) -> None:
    """In the cache and not beside the file, since that folder gets deployed."""
    if source.seen is not None:
        with replacing(seen_in_cache(content)) as draft:
            np.save(draft, source.seen)


def _is_any_export(suffix: str, head: bytes, tail: bytes) -> bool:
    return any(each.is_ours(head, tail) for each in FORMATS.values() if each.suffix == suffix)


def _target(name: str, main: Path) -> Path:
    """Beside a predict.py that is the user's, or another model's, ours takes the model's name."""
    script = main.with_name(_SCRIPT)
    is_own = not script.exists() or (
        may_replace(script, is_unedited_code) and repr(main.name).encode() in script.read_bytes()
    )
    is_taken = name == _SCRIPT != main.name and not is_own
    return main.with_name(f"{main.stem}_{name}" if is_taken else name)


def _with_random_batch_norms(model: Classifier) -> Classifier:
    """For checking a file that carries no weights. Zero-γ would hide every residual branch from the comparison."""
    model, generator = copy.deepcopy(model), torch.Generator().manual_seed(0)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.3, 0.7, generator)
            torch.nn.init.uniform_(module.bias, -0.2, 0.2, generator)
    return model


@torch.no_grad()
def _compare(source: Source, model: torch.nn.Module, reloaded: Reloaded) -> float:
    input, generator, differences = source.spec.input, torch.Generator().manual_seed(0), []
    for batch_size in (1, 5):
        low, high = input.value_range
        images = low + (high - low) * torch.randint(256, (batch_size, *input.shape), generator=generator) / 255
        expected = model(images)
        differences.append((reloaded(images) - expected).abs().max() / expected.abs().max().clamp(min=1))
    return torch.stack(differences).max().item()
