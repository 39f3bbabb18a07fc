"""Using a trained model."""

from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from torch import nn

from nas.api.settings import data_options
from nas.architecture.specs import UserModule
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.errors import UserError
from nas.files import PathLike, write_csv
from nas.runs.model_record import Evaluation, load_model_record
from nas.training.inference import Prediction as Prediction
from nas.training.inference import Predictions, evaluate_model, exact_runtime, predict_files
from nas.training.trained import TrainedModel


def load_model(model: PathLike, *, module: nn.Module | None = None) -> TrainedModel:
    """If it was trained from your own nn.Module, pass an instance as `module`: only the weights are stored."""
    record = load_model_record(model)
    if module is None and isinstance(model, TrainedModel):
        module = getattr(model.record.spec, "module", None)
    if module is not None:
        if not isinstance(record.spec, UserModule):
            raise UserError(f"{model} was not trained from a module of yours. Leave `module` out")
        record = replace(record, spec=replace(record.spec, module=module))
    return TrainedModel(Path(model).expanduser(), record)


def evaluate(
    model: PathLike, data: DataSource, *, reading: DataOptions | None = None, device: str | None = None, **keywords: Any
) -> Evaluation:
    """On DATA's own test split if it has one, else on every picture that the model was not trained or validated on."""
    return evaluate_model(load_model(model), data, data_options(reading, keywords), exact_runtime(device))


def predict(
    model: PathLike, *paths: PathLike, out: PathLike | None = None, strict: bool = False, device: str | None = None
) -> Predictions:
    """Label picture files, and folders recursively. `out` names a CSV file to write."""
    result = predict_files(load_model(model), paths, strict, exact_runtime(device))
    if out is not None:
        write_csv(Path(out), ("path", "label", "probability"), map(astuple, result.predictions))
    return result
