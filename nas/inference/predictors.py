"""A model folder or an exported ONNX file, as a function from decoded pictures to outputs."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from nas.common.errors import UserError, import_extra, require
from nas.common.files import default_cache
from nas.data.options import DataOptions
from nas.data.pictures.pixels import Shape, fit_picture
from nas.data.seen import load_seen
from nas.device.runtime import Runtime
from nas.inference.onnx_model import OnnxModel
from nas.tasks import CLASSIFICATION, TASKS
from nas.tasks.task import Task
from nas.training.scoring import infer
from nas.training.step.training_step import prepare_model
from nas.training.trained import TrainedModel


@dataclass(frozen=True)
class Predictor:
    classes: list[str]
    task: Task
    shape: Shape
    group: str | None  # the column that its data was grouped by
    label_column: str | None  # as the user named it
    params: int
    device: str
    fingerprint: str  # of the data that it was trained on
    seen: Callable[[], np.ndarray | None]  # digests of the pictures that it was trained or validated on, if known
    prepare: Callable[[np.ndarray], np.ndarray]  # from a picture in its pixel format
    outputs: Callable[[Sequence[np.ndarray]], np.ndarray]  # of prepared pictures
    balanced: bool  # whether its accuracy counts the classes equally


def is_onnx(model: object) -> bool:
    return isinstance(model, str | Path) and str(model).lower().endswith(".onnx") and not Path(model).is_dir()


def seen_in_cache(content: bytes) -> Path:
    """Where the record of the pictures that an exported file has seen is kept."""
    return default_cache() / "seen" / f"{hashlib.sha256(content).hexdigest()}.npy"


def torch_predictor(
    trained: TrainedModel, runtime: Runtime, resolution: int | None = None, fit: str | None = None
) -> Predictor:
    module, record, shape = prepare_model(trained.module(), runtime), trained.record, trained.shape
    aspect = getattr(resolution, "sides", None) or shape.aspect
    shape = shape._replace(size=int(resolution or shape.size), aspect=aspect, fit=fit or shape.fit)
    require(
        shape == trained.shape or not getattr(record.spec, "fixed_size", False), "this model takes only its own size"
    )

    def outputs(pictures: Sequence[np.ndarray]) -> np.ndarray:
        batch = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
        return infer(module, batch.to(runtime.device), runtime).cpu().numpy()

    reading = DataOptions.from_flags(record.data.flags)
    facts = (
        record.classes,
        TASKS[record.data.task],
        shape,
        reading.group,
        reading.label_column,
        record.params,
        str(runtime.device),
        record.data.fingerprint,
    )
    return Predictor(*facts, trained.seen, lambda picture: fit_picture(picture, shape), outputs, record.recipe.balanced)


def onnx_predictor(path: Path, content: bytes | None = None, must_be_trained: bool = True) -> Predictor:
    """`content` stands in for the file's."""
    import_extra("onnxruntime", "onnx")
    try:
        model = OnnxModel(content := content or path.read_bytes())
        notes, is_trained = model.notes, model.notes["trained"] == "true"
    except (KeyError, json.JSONDecodeError):
        raise UserError(f"{path} was not written by `nas export`, so its classes and input are not known") from None
    except Exception as error:  # its errors have no base class of their own
        raise UserError(f"ONNX Runtime cannot open {path}: {str(error)[:300]}") from None
    require(is_trained or not must_be_trained, f"{path} holds random weights. Export the folder that `nas train` wrote")
    records = (seen_in_cache(content), path.with_name(f"{path.name}.seen.npy"))  # the second is release 0.2's place
    return Predictor(
        classes=model.classes,
        task=TASKS[notes.get("task", CLASSIFICATION)],
        shape=Shape(min(model.sides), notes["fit"], tuple(model.sides), model.pixels),
        group=notes.get("group") or None,
        label_column=notes.get("label_column") or None,
        params=int(notes.get("parameters", 0)),
        device="cpu",
        fingerprint=notes.get("data_fingerprint", ""),
        seen=lambda: next((load_seen(file) for file in records if file.exists()), None),
        prepare=model.prepare,
        outputs=model.outputs,
        balanced=notes.get("balanced") == "true",
    )
