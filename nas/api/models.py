"""Using a trained model."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from torch import nn

from nas.api.settings import data_options, size_and_framing
from nas.architecture.specs import UserModule, is_weights_file
from nas.common import units
from nas.common.errors import UserError, require
from nas.common.files import PathLike
from nas.common.options import parsed
from nas.common.overwriting import is_remembered, refuse_to_destroy, remember
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.device.runtime import exact_runtime
from nas.inference.evaluating import evaluate_model
from nas.inference.predicting import Predictions, predict_pictures
from nas.inference.predictors import Predictor, file_predictor, is_exported, torch_predictor, weights_predictor
from nas.runs.fits.result import model_in
from nas.runs.model_record import Evaluation, ModelRecord
from nas.training.trained import ModelFolder
from nas.transfer.weights_file import read_weights_file


class TrainedModel(ModelFolder):
    """It keeps its weights loaded between predictions."""

    @cached_property
    def _predictors(self) -> dict[tuple[object, ...], Predictor]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainedModel, (self.folder, self.record)

    def predict(self, *pictures: Any, **options: Any) -> Predictions:
        """As api.predict()."""
        return predict(self, *pictures, **options)


def load_model(model: PathLike, *, module: nn.Module | None = None) -> TrainedModel:
    """If it was trained from your own nn.Module, pass an instance as `module`: only the weights are stored."""
    record = ModelRecord.load(model := model_in(model))
    if module is None and isinstance(model, TrainedModel):
        module = getattr(model.record.spec, "module", None)
    if module is not None:
        if not isinstance(record.spec, UserModule):
            raise UserError(f"{model} was not trained from a module of yours. Leave `module` out")
        record = replace(record, spec=replace(record.spec, module=module))
    return TrainedModel(Path(model).expanduser(), record)


def predictor(
    model: PathLike,
    device: str | None = None,
    resolution: int | None = None,
    framing: str | None = None,
    classes: Collection[str] = (),
) -> Predictor:
    """`classes` are the data's, for a file of weights that does not name its own."""
    if is_weights_file(model):
        file = read_weights_file(Path(model).expanduser())
        return weights_predictor(file, file.classes(classes), exact_runtime(device), resolution, framing)
    if is_exported(model):
        require(resolution is None and framing is None, "an exported file has its own resolution and fit")
        require(device in (None, "auto", "cpu"), "an exported file is run on the CPU. Leave out --device")
        return _opened(path := Path(model).expanduser(), path.stat()[:3], path.stat().st_ctime_ns)
    require(not str(model).endswith(".mlpackage"), "stepnas does not run Core ML packages. Give the model's folder")
    trained, key = model if isinstance(model, TrainedModel) else load_model(model), (device, resolution, framing)
    if key not in trained._predictors or resolution:
        trained._predictors[key] = torch_predictor(trained, exact_runtime(device), resolution, framing)
    return trained._predictors[key]


@lru_cache(maxsize=2)
def _opened(file: Path, *_version: object) -> Predictor:
    return file_predictor(file)


def evaluate(
    model: PathLike,
    data: DataSource,
    *,
    reading: DataOptions | None = None,
    device: str | None = None,
    resolution: int | str | None = None,
    fit: str | None = None,
    all_new: bool = False,
    **keywords: Any,
) -> Evaluation:
    """A model folder, an exported file or a file of timm's weights, on pictures that it has not seen.

    `all_new` declares that it has seen none of them, for a file whose record of that is missing.
    """
    options = data_options(reading, keywords)
    classes = set(discover(data, options).labels) if is_weights_file(model) else ()
    return evaluate_model(predictor(model, device, *size_and_framing(resolution, fit), classes), data, options, all_new)


def predict(
    model: PathLike,
    *pictures: Any,
    top: int | None = None,
    min_confidence: float | str | None = None,
    out: PathLike | None = None,
    strict: bool = False,
    device: str | None = None,
    force: bool = False,
) -> Predictions:
    """Label files, folders, PIL pictures, arrays and tensors, or lists of them. `out` names a CSV file to write."""
    top = parsed("--top", units.count, top)
    threshold = parsed("--min-confidence", units.probability, min_confidence)
    if out is not None:
        refuse_to_destroy(Path(out).expanduser(), is_remembered, force)
    result = predict_pictures(predictor(model, device), pictures, strict, top, threshold)
    if out is not None:
        result.save(Path(out).expanduser())
        remember(Path(out).expanduser())
    return result
