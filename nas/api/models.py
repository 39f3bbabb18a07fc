"""Using a trained model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from nas.api.settings import data_options
from nas.architecture.specs import UserModule
from nas.common import units
from nas.common.errors import UserError, allowed, require
from nas.common.files import PathLike, write_csv
from nas.common.overwriting import refuse_to_destroy, remember
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.data.pictures.pixels import FITS
from nas.device.runtime import exact_runtime
from nas.inference.evaluating import Predictions, evaluate_model, predict_files
from nas.inference.predictors import Predictor, is_onnx, onnx_predictor, torch_predictor
from nas.runs.fit_result import model_in
from nas.runs.model_record import Evaluation, load_model_record
from nas.training.trained import TrainedModel


def load_model(model: PathLike, *, module: nn.Module | None = None) -> TrainedModel:
    """If it was trained from your own nn.Module, pass an instance as `module`: only the weights are stored."""
    record = load_model_record(model := model_in(model))
    if module is None and isinstance(model, TrainedModel):
        module = getattr(model.record.spec, "module", None)
    if module is not None:
        if not isinstance(record.spec, UserModule):
            raise UserError(f"{model} was not trained from a module of yours. Leave `module` out")
        record = replace(record, spec=replace(record.spec, module=module))
    return TrainedModel(Path(model).expanduser(), record)


def predictor(
    model: PathLike, device: str | None = None, resolution: int | None = None, fit: str | None = None
) -> Predictor:
    if not is_onnx(model):
        return torch_predictor(load_model(model), exact_runtime(device), resolution, fit)
    require(resolution is None and fit is None, "an .onnx file has its own resolution and fit")
    require(device in (None, "auto", "cpu"), "an .onnx file is run on the CPU. Leave out --device")
    return onnx_predictor(Path(model).expanduser())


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
    """A model folder or an exported .onnx file, on DATA's own test split or else on every picture it has not seen.

    `all_new` declares that it has seen none of them, for a file whose record of that is missing.
    """
    require(fit in (None, *FITS), f"--fit {fit} is unknown. {allowed(fit, FITS)}")
    size = None if resolution is None else units.resolution(resolution)
    return evaluate_model(predictor(model, device, size, fit), data, data_options(reading, keywords), all_new)


def predict(
    model: PathLike,
    *paths: PathLike,
    out: PathLike | None = None,
    strict: bool = False,
    device: str | None = None,
    force: bool = False,
) -> Predictions:
    """Label picture files, and folders recursively. `out` names a CSV file to write."""
    if out is not None:
        refuse_to_destroy(Path(out).expanduser(), "predictions", force)
    result = predict_files(predictor(model, device), paths, strict)
    if out is not None:
        rows = ((each.path, each.label, each.probability, *(each.values or {}).values()) for each in result.predictions)
        write_csv(Path(out).expanduser(), ("path", "label", "probability", *(result.predictions[0].values or ())), rows)
        remember(Path(out).expanduser())
    return result
