"""Evaluating a trained model, and labelling pictures with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy.special import softmax

from nas.data.batches import Batches
from nas.data.cache import refuse_skipped
from nas.data.catalog import TEST, TRAIN, VALIDATION, Skipped
from nas.data.dataset import ImageData, load
from nas.data.decoding import UnreadableError, open_picture
from nas.data.discovery import DataSource, discover
from nas.data.listing import list_folder
from nas.data.options import DataOptions
from nas.device.runtime import Runtime, choose_runtime
from nas.display import Tabular
from nas.errors import UserError, require
from nas.files import PathLike
from nas.progress import bar, log
from nas.runs.model_record import Evaluation
from nas.training.predictors import Predictor
from nas.training.scoring import Scores, score
from nas.training.step import prepare_model
from nas.training.trained import TrainedModel

_BATCH_SIZE = 64
Key = TypeVar("Key")


def exact_runtime(device: str | None) -> Runtime:
    """fp32, so that evaluation, prediction and exports agree on every picture."""
    return choose_runtime(device, "fp32", "eager", for_training=False)


@dataclass(frozen=True)
class HeldOut:
    """The pictures of a dataset on which models can fairly be scored."""

    images: ImageData
    split: str  # test, unseen, or seen if there are no others
    indices: np.ndarray

    def scores(self, model: Predictor) -> Scores:
        pictures = self.images.catalog.pictures
        outputs = [found for _, found in _run(model, pictures.open, self.indices.tolist(), pictures.origin is not None)]
        return Scores.of(self.images.labels[self.indices], np.stack(outputs))


def held_out(models: Sequence[Predictor], data: DataSource, options: DataOptions) -> HeldOut:
    """DATA's own test split if it has one, or else all of it, less what any of the models has seen."""
    classes = models[0].classes
    images = load(discover(data, options, classes), options, None, classes)
    for entry in images.skipped[:5]:
        log.warning("skipped %s: %s", entry.path, entry.reason)
    has_test = len(images.splits[TEST]) > 0
    indices = images.splits[TEST] if has_test else np.concatenate(list(images.splits.values()))
    seen = np.concatenate([_seen_by(model, images) for model in models])
    unseen = indices[~np.isin(images.digests[indices], seen)]
    if not len(unseen):
        log.warning("the model was trained or validated on all of these pictures, so this overstates its accuracy")
        return HeldOut(images, "seen", indices)
    if has_test and len(unseen) < len(indices):
        log.warning("%d test pictures are left out, since the model has seen them", len(indices) - len(unseen))
    return HeldOut(images, TEST if has_test else "unseen", unseen)


def _seen_by(model: Predictor, images: ImageData) -> np.ndarray:
    """An ONNX file may have been copied without its list. Then only its own training data can be recognised."""
    if (seen := model.seen()) is not None:
        return seen
    with suppress(UserError):
        if (split := load(images.catalog, images.options)).fingerprint == model.fingerprint:
            return split.digests[np.concatenate([split.splits[TRAIN], split.splits[VALIDATION]])]
    log.warning("the .seen.npy file is not beside the model, so pictures that it was trained on cannot be left out")
    return np.empty(0, np.uint64)


def evaluate_model(model: Predictor, data: DataSource, options: DataOptions) -> Evaluation:
    pictures = held_out([model], data, options)
    log.info("Evaluating %d %s pictures on %s", len(pictures.indices), pictures.split, model.device)
    return replace(pictures.scores(model).evaluation(pictures.split, model.classes), classes=model.classes)


def validation_scores(trained: TrainedModel, images: ImageData, runtime: Runtime) -> Scores:
    batches = Batches(images.examples(VALIDATION, trained.shape), runtime.device)
    return score(prepare_model(trained.module(), runtime), batches, runtime, trained.record.recipe.batch_size)


def _run(
    model: Predictor, open: Callable[[Key], Any], keys: Sequence[Key], in_parallel: bool = True
) -> Iterator[tuple[Key, np.ndarray]]:
    """Each picture's outputs. `open` gives None for one that is to be skipped."""

    def prepared(key: Key) -> np.ndarray | None:
        return None if (picture := open(key)) is None else model.prepare(picture)

    with ThreadPoolExecutor(None if in_parallel else 1) as pool, bar("Predicting", len(keys), "pictures") as progress:
        for start in range(0, len(keys), _BATCH_SIZE):
            batch = keys[start : start + _BATCH_SIZE]
            ready = [pair for pair in zip(batch, pool.map(prepared, batch), strict=True) if pair[1] is not None]
            if ready:
                names, pictures = zip(*ready, strict=True)
                yield from zip(names, model.outputs(pictures), strict=True)
            progress.update(len(batch))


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


def predict_files(model: Predictor, paths: Iterable[PathLike], strict: bool) -> Predictions:
    result = Predictions(model.device, [], [])

    def open_or_skip(file: str) -> Any:
        try:
            return open_picture(file)
        except UnreadableError as error:
            result.skipped.append(Skipped(file, str(error)))
            return refuse_skipped(result.skipped) if strict else None

    for file, outputs in _run(model, open_or_skip, _picture_files(paths)):
        result.predictions.append(Prediction(file, model.classes[outputs.argmax()], float(softmax(outputs).max())))
    result.skipped.sort(key=lambda entry: entry.path)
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
