"""A model folder or an exported file, as a function from decoded pictures to outputs."""

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from nas.common.errors import UserError, import_extra, require
from nas.common.files import default_cache
from nas.common.progress import bar
from nas.data.options import DataOptions
from nas.data.pictures.pixels import Shape, frame_picture
from nas.data.seen import load_seen
from nas.device.runtime import Runtime
from nas.inference.exported import ExecuTorchModel, LiteRTModel, OnnxModel, Results
from nas.models.build import Classifier
from nas.models.features import FeatureReader
from nas.tasks import CLASSIFICATION, TASKS
from nas.tasks.task import Task
from nas.training.confidence.novelty import NoveltyMeasure
from nas.training.scoring import infer
from nas.training.step.training_step import prepare_model
from nas.training.trained import ModelFolder
from nas.transfer.weights_file import WeightsFile

Key = TypeVar("Key")
_BATCH_SIZE = 64
# By suffix: the class that runs such a file, the module that it needs, and the extra that installs that.
_RUNTIMES = {
    ".onnx": (OnnxModel, "onnxruntime", "onnx"),
    ".tflite": (LiteRTModel, "ai_edge_litert", "litert"),
    ".pte": (ExecuTorchModel, "executorch", "executorch"),
}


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
    results: Callable[[Sequence[np.ndarray]], Results]  # of prepared pictures
    balanced: bool  # whether its accuracy counts the classes equally

    def results_for(
        self, open: Callable[[Key], np.ndarray | None], keys: Sequence[Key], in_parallel: bool = True
    ) -> Iterator[tuple[Key, Results]]:
        """`open` gives a picture in the model's pixel format, or None for one that is to be skipped."""

        def prepared(key: Key) -> np.ndarray | None:
            return None if (picture := open(key)) is None else self.prepare(picture)

        with ThreadPoolExecutor() as pool, bar("Predicting", len(keys), "pictures") as progress:
            for batch in (keys[start : start + _BATCH_SIZE] for start in range(0, len(keys), _BATCH_SIZE)):
                pictures = (pool.map if in_parallel and len(batch) > 1 else map)(prepared, batch)
                if ready := [(key, each) for key, each in zip(batch, pictures, strict=True) if each is not None]:
                    found = self.results([each for _, each in ready])
                    yield from ((key, found.of(place)) for place, (key, _) in enumerate(ready))
                progress.update(len(batch))


def is_exported(model: object) -> bool:
    """Whether it names a file that can be run here."""
    return isinstance(model, str | Path) and Path(model).suffix.lower() in _RUNTIMES and not Path(model).is_dir()


def seen_in_cache(content: bytes) -> Path:
    """Where the record of the pictures that an exported file has seen is kept."""
    return default_cache() / "seen" / f"{hashlib.sha256(content).hexdigest()}.npy"


def torch_predictor(
    trained: ModelFolder, runtime: Runtime, resolution: int | None = None, framing: str | None = None
) -> Predictor:
    module, record, shape = prepare_model(trained.module(), runtime), trained.record, trained.shape
    aspect = getattr(resolution, "sides", None) or shape.aspect
    shape = shape._replace(size=int(resolution or shape.size), aspect=aspect, framing=framing or shape.framing)
    require(
        shape.input == trained.shape.input or not getattr(record.spec, "fixed_size", False),
        "this model takes only its own size",
    )

    # At another size the features differ, so the threshold would not hold.
    measure = trained.novelty() if shape == trained.shape else None
    reading = DataOptions.from_flags(record.data.flags)
    return Predictor(
        classes=record.classes,
        task=TASKS[record.data.task],
        shape=shape,
        group=reading.group,
        label_column=reading.label_column,
        params=record.params,
        device=str(runtime.device),
        fingerprint=record.data.fingerprint,
        seen=trained.seen,
        prepare=lambda picture: frame_picture(picture, shape),
        results=module_results(module, runtime, measure),
        balanced=record.recipe.balanced,
    )


def weights_predictor(
    file: WeightsFile, classes: list[str], runtime: Runtime, resolution: int | None, framing: str | None
) -> Predictor:
    """Nothing is known of the pictures that it has seen."""
    size, settings = file.resolution(resolution), file.model.pretrained_cfg
    shape = Shape(int(size), framing or "crop", getattr(size, "sides", None) or (1, 1))
    module = prepare_model(Classifier(file.model, settings["mean"], settings["std"]), runtime)
    return Predictor(
        classes=classes,
        task=TASKS[CLASSIFICATION],
        shape=shape,
        group=None,
        label_column=None,
        params=sum(weight.numel() for weight in module.parameters()),
        device=str(runtime.device),
        fingerprint="",
        seen=lambda: None,
        prepare=lambda picture: frame_picture(picture, shape),
        results=module_results(module, runtime),
        balanced=False,
    )


def module_results(
    module: nn.Module, runtime: Runtime, measure: NoveltyMeasure | None = None
) -> Callable[[Sequence[np.ndarray]], Results]:
    reader = FeatureReader(module) if measure else None

    def results(pictures: Sequence[np.ndarray]) -> Results:
        batch = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
        outputs = infer(module, batch.to(runtime.device), runtime).cpu().numpy()
        features = reader.take() if reader else None
        return Results(outputs, measure(features.cpu().numpy()) if measure and features is not None else None)

    return results


def file_predictor(path: Path, content: bytes | None = None, must_be_trained: bool = True) -> Predictor:
    """`content` stands in for the file's."""
    kind, *needs = _RUNTIMES.get(path.suffix.lower(), _RUNTIMES[".onnx"])
    import_extra(*needs)
    try:
        model = kind(content := content or path.read_bytes())
        notes, is_trained = model.notes, model.notes["trained"] == "true"
    except (KeyError, json.JSONDecodeError, zipfile.BadZipFile):
        raise UserError(f"{path} was not written by `nas export`, so its classes and input are not known") from None
    except Exception as error:  # their errors have no base class of their own
        raise UserError(f"{needs[0]} cannot open {path}: {str(error)[:300]}") from None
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
        results=model.results,
        balanced=notes.get("balanced") == "true",
    )
