"""Using a trained model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nas.data.batches import Batches
from nas.data.cache import refuse_skipped
from nas.data.catalog import TEST, Skipped
from nas.data.dataset import load
from nas.data.decoding import Shape, UnreadableError, fit_picture, open_picture
from nas.data.discovery import DataSource, discover
from nas.data.listing import list_folder
from nas.data.options import DataOptions
from nas.device.runtime import Runtime, choose_runtime
from nas.errors import UserError, require
from nas.files import PathLike, to_plain, write_csv
from nas.models.build import Classifier, build_model
from nas.progress import bar, log
from nas.runs.model_record import SEEN, WEIGHTS, Evaluation, ModelRecord, load_model_record
from nas.training.checkpoint import load_tensors
from nas.training.scoring import infer, score
from nas.training.step import place

_BATCH_SIZE = 64


@dataclass(frozen=True)
class TrainedModel:
    """A model folder. It can stand wherever a path to one can."""

    folder: Path
    record: ModelRecord

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def shape(self) -> Shape:
        return Shape(self.record.preprocessing.resolution, self.record.preprocessing.fit)

    def module(self) -> Classifier:
        """On the CPU, in eval mode. It takes RGB floats in 0..1, NCHW, and returns logits."""
        record, path = self.record, self.folder / WEIGHTS
        require(path.exists(), f"{self.folder} has no {WEIGHTS}: its training has not finished an epoch")
        network = build_model(record.spec, len(record.classes)).network
        try:
            network.load_state_dict(load_tensors(path)[0])
        except RuntimeError as error:
            raise UserError(f"{path} is not of this folder's network: {str(error)[:300]}") from None
        return Classifier(network, record.preprocessing.mean, record.preprocessing.std).eval()

    def as_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "model": str(self.folder),
            "device": record.conditions.device,
            "validation_accuracy": record.history[-1].validation_accuracy,
            "test_accuracy": record.test_accuracy,
            "seconds": record.seconds,
            "params": record.params,
            "resolution": record.preprocessing.resolution,
            **{key: value for key, value in to_plain(record).items() if key in ("recipe", "phases", "history")},
        }


def load_model(model: PathLike) -> TrainedModel:
    return TrainedModel(Path(model).expanduser(), load_model_record(model))


def exact_runtime(device: str | None) -> Runtime:
    """fp32, so that evaluation, prediction and exports agree on every picture."""
    return choose_runtime(device, "fp32", "eager", for_training=False)


def evaluate(
    model: PathLike, data: DataSource, *, reading: DataOptions | None = None, device: str | None = None
) -> Evaluation:
    """On DATA's own test split if it has one, else on every picture that the model was not trained or validated on."""
    trained, reading, runtime = load_model(model), reading or DataOptions(), exact_runtime(device)
    classes = trained.record.classes
    images = load(discover(data, reading, classes), reading, None, classes)
    for entry in images.skipped[:5]:
        log.warning("skipped %s: %s", entry.path, entry.reason)
    split, indices = "test", images.splits[TEST]
    if not len(indices):
        everything = np.concatenate(list(images.splits.values()))
        unseen = everything[~np.isin(images.digests[everything], np.load(trained.folder / SEEN))]
        split, indices = ("unseen", unseen) if len(unseen) else ("seen", everything)
        if split == "seen":
            log.warning("the model was trained or validated on all of these pictures, so this overstates its accuracy")
    log.info("Evaluating %d %s pictures on %s", len(indices), split, runtime.conditions())
    batches = Batches(images.select(indices, trained.shape), runtime.device)
    return score(place(trained.module(), runtime), batches, runtime, _BATCH_SIZE).evaluation(split, classes)


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    probability: float


@dataclass(frozen=True)
class Predictions:
    device: str
    predictions: list[Prediction]
    skipped: list[Skipped]


def predict(
    model: PathLike, *paths: PathLike, out: PathLike | None = None, strict: bool = False, device: str | None = None
) -> Predictions:
    """Files, and folders with all that is in them. `out` names a CSV file to write."""
    trained, runtime, files = load_model(model), exact_runtime(device), _picture_files(paths)
    module, result = place(trained.module(), runtime), Predictions(str(runtime.device), [], [])
    with bar("Predicting", len(files), "pictures") as progress:
        for start in range(0, len(files), _BATCH_SIZE):
            pictures = []
            for file in files[start : start + _BATCH_SIZE]:
                try:
                    pictures.append((file, fit_picture(open_picture(file), trained.shape)))
                except UnreadableError as error:
                    result.skipped.append(Skipped(file, str(error)))
            if strict:
                refuse_skipped(result.skipped)
            if pictures:
                batch = torch.from_numpy(np.stack([pixels for _, pixels in pictures])).permute(0, 3, 1, 2)
                best = infer(module, batch.to(runtime.device), runtime).softmax(1).max(1)
                for (file, _), label, chance in zip(pictures, best.indices.tolist(), best.values.tolist(), strict=True):
                    result.predictions.append(Prediction(file, trained.record.classes[label], chance))
            progress.update(_BATCH_SIZE)
    if not result.predictions:
        raise UserError(f"{result.skipped[0].path}: {result.skipped[0].reason}")
    for entry in result.skipped:
        log.warning("skipped %s: %s", entry.path, entry.reason)
    if out is not None:
        write_csv(Path(out), ("path", "label", "probability"), (list(vars(p).values()) for p in result.predictions))
    return result


def _picture_files(paths: Iterable[PathLike]) -> list[str]:
    files = []
    for path in (Path(path).expanduser() for path in paths):
        require(path.exists(), f"{path} does not exist")
        files += [str(path / name) for name in list_folder(path).pictures] if path.is_dir() else [str(path)]
    require(bool(files), "there are no pictures there")
    return files
