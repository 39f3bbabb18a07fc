"""Evaluating a trained model, and labelling pictures with it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nas.data.batches import Batches
from nas.data.cache import refuse_skipped
from nas.data.catalog import TEST, VALIDATION, Skipped
from nas.data.dataset import ImageData, load
from nas.data.decoding import UnreadableError, fit_picture, open_picture
from nas.data.discovery import DataSource, discover
from nas.data.listing import list_folder
from nas.data.options import DataOptions
from nas.device.runtime import Runtime, choose_runtime
from nas.display import Tabular
from nas.errors import UserError, require
from nas.files import PathLike
from nas.progress import bar, log
from nas.runs.model_record import SEEN, Evaluation
from nas.training.scoring import infer, score
from nas.training.step import prepare_model
from nas.training.trained import TrainedModel

_BATCH_SIZE = 64


def exact_runtime(device: str | None) -> Runtime:
    """fp32, so that evaluation, prediction and exports agree on every picture."""
    return choose_runtime(device, "fp32", "eager", for_training=False)


def evaluate_model(trained: TrainedModel, data: DataSource, options: DataOptions, runtime: Runtime) -> Evaluation:
    classes = trained.record.classes
    images = load(discover(data, options, classes), options, None, classes)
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
    return score(prepare_model(trained.module(), runtime), batches, runtime, _BATCH_SIZE).evaluation(split, classes)


def validation_mistakes(trained: TrainedModel, images: ImageData, runtime: Runtime) -> list[int]:
    """The positions in the validation split of the pictures that it gets wrong."""
    batches = Batches(images.examples(VALIDATION, trained.shape), runtime.device)
    scores = score(prepare_model(trained.module(), runtime), batches, runtime, trained.record.recipe.batch_size)
    return np.flatnonzero(scores.ranked[:, 0] != scores.labels).tolist()


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    probability: float


@dataclass(frozen=True, repr=False)
class Predictions(Tabular):
    device: str
    predictions: list[Prediction]
    skipped: list[Skipped]

    def _headline(self) -> str:
        return f"{len(self.predictions):,} pictures labelled, {len(self.skipped):,} skipped"

    def _rows(self) -> list[dict[str, Any]]:
        return list(map(vars, self.predictions))


def predict_files(trained: TrainedModel, paths: Iterable[PathLike], strict: bool, runtime: Runtime) -> Predictions:
    files = _picture_files(paths)
    module, result = prepare_model(trained.module(), runtime), Predictions(str(runtime.device), [], [])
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
    return result


def _picture_files(paths: Iterable[PathLike]) -> list[str]:
    files = []
    for path in (Path(path).expanduser() for path in paths):
        require(path.exists(), f"{path} does not exist")
        files += [str(path / name) for name in list_folder(path).pictures] if path.is_dir() else [str(path)]
    require(bool(files), "there are no pictures there")
    return files
