"""Labelling pictures, from files or from memory."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import expit, softmax

from nas.common.display import Tabular
from nas.common.errors import UserError, require
from nas.common.files import write_csv
from nas.common.progress import counted, log, warn_once
from nas.data.pictures.cache import refuse_skipped
from nas.data.pictures.decoding import UnreadableError, channels_last, from_pillow, open_picture
from nas.data.pictures.pixels import convert
from nas.data.sources.listing import list_folder
from nas.inference.exported import Results
from nas.inference.predictors import Predictor
from nas.runs.data_record import SkippedFile
from nas.tasks import CLASSIFICATION, REGRESSION

UNSURE = "unsure"
_LEAST_FLOAT = -0.2  # resizing overshoots a little, and normalising much more


@dataclass(frozen=True)
class Prediction:
    path: str  # for a picture in memory, its place among those given, such as <picture 0>
    label: str  # several labels or numbers are joined by |
    probability: float | None  # None for numbers
    values: dict[str, float] | None = None  # each label's probability, or each numeric target
    top: dict[str, float] | None = None  # the likeliest classes and their probabilities, if they were asked for
    unknown: bool | None = None  # whether it is unlike the training pictures. None if the model cannot tell


@dataclass(frozen=True, repr=False)
class Predictions(Tabular):
    device: str
    predictions: list[Prediction]
    skipped: list[SkippedFile]

    def save(self, path: Path) -> None:
        first = self.predictions[0]
        ranks = [f"{key}_{rank + 1}" for rank in range(len(first.top or ())) for key in ("label", "probability")]
        flag = [] if first.unknown is None else ["unknown"]

        def row(each: Prediction) -> list[object]:
            likeliest = [cell for pair in (each.top or {}).items() for cell in pair]
            cells: list[object] = [each.path, each.label, each.probability, *likeliest, *(each.values or {}).values()]
            return [*cells, str(each.unknown).lower()] if flag else cells

        write_csv(
            path, ("path", "label", "probability", *ranks, *(first.values or ()), *flag), map(row, self.predictions)
        )

    def _headline(self) -> str:
        return f"{counted(len(self.predictions), 'picture')} labelled, {len(self.skipped):,} skipped"

    def _rows(self) -> list[dict[str, Any]]:
        return list(map(vars, self.predictions))


def predict_pictures(
    model: Predictor, given: Iterable[Any], strict: bool, top: int | None, min_confidence: float | None
) -> Predictions:
    require(
        model.task.name != REGRESSION or top is min_confidence is None,
        "numeric targets have no probabilities. Leave out --top and --min-confidence",
    )
    require(
        not min_confidence or UNSURE not in model.classes, f"--min-confidence answers {UNSURE}, which is a class here"
    )
    result, pictures, pixels = Predictions(model.device, [], []), list(_each_picture(given)), model.shape.pixels
    require(bool(pictures), "there are no pictures there")
    names = [each if isinstance(each, str) else f"<picture {place}>" for place, each in enumerate(pictures)]

    def open_or_skip(place: int) -> np.ndarray | None:
        is_file = isinstance(picture := pictures[place], str)
        try:
            values = open_picture(picture) if is_file else _values_of(picture, pixels.is_viewable)
            if is_file and values.dtype != np.uint8 and pixels.is_viewable:
                warn_once("the model takes 8-bit pictures, so deeper ones are reduced as a viewer would show them")
            return convert(values, pixels)
        except UnreadableError as error:
            require(is_file, f"{names[place]}: {error}")  # skipping it would pair the later ones with wrong answers
            result.skipped.append(SkippedFile(names[place], str(error)))
            return refuse_skipped(result.skipped) if strict else None  # type: ignore[func-returns-value]

    for place, results in model.results_for(open_or_skip, range(len(pictures))):
        result.predictions.append(_prediction(model, names[place], results, top, min_confidence))
    result.skipped.sort(key=lambda entry: entry.path)
    if not result.predictions:
        raise UserError(f"{result.skipped[0].path}: {result.skipped[0].reason}")
    for entry in result.skipped:
        log.warning("skipped %s: %s", entry.path, entry.reason)
    return result


def _prediction(
    model: Predictor, name: str, results: Results, top: int | None, min_confidence: float | None
) -> Prediction:
    outputs, unknown = results.outputs, None if results.novelty is None else bool(results.novelty > 1)
    found = Prediction(name, *model.task.answer(outputs, model.classes), unknown=unknown)
    if top:
        chances = softmax(outputs) if model.task.name == CLASSIFICATION else expit(outputs)
        found = replace(found, top={model.classes[n]: float(chances[n]) for n in np.argsort(-outputs)[:top]})
    if min_confidence and (unknown or (found.probability or 0) < min_confidence):
        return replace(found, label=UNSURE)
    return found


def _each_picture(given: Iterable[Any]) -> Iterator[Any]:
    """A file's name, a PIL picture or an array. Folders, lists and batches are opened."""
    for item in given:
        if isinstance(item, torch.Tensor):
            item = (item.float() if item.is_floating_point() else item).numpy(force=True)
        if isinstance(item, str | os.PathLike):
            require((path := Path(item).expanduser()).exists(), f"{path} does not exist")
            yield from (str(path / name) for name in list_folder(path).pictures) if path.is_dir() else [str(path)]
        elif isinstance(item, Image.Image) or (isinstance(item, np.ndarray) and item.ndim in (2, 3)):
            yield item
        else:
            is_list = isinstance(item, Iterable) and not isinstance(item, bytes) and getattr(item, "ndim", None) != 0
            require(is_list, f"a {type(item).__name__} is not a path, PIL picture, array, tensor or list of them")
            yield from _each_picture(item)


def _values_of(picture: Image.Image | np.ndarray, is_for_8_bits: bool) -> np.ndarray:
    values = from_pillow(picture) if isinstance(picture, Image.Image) else channels_last(picture)
    if is_for_8_bits and values.dtype.kind == "f":
        if values.min() < _LEAST_FLOAT * max(1, values.max()):
            raise UnreadableError("it has negative values. Give it in 0..1 or 0..255, since the model normalises it")
        values = values.clip(0, 1) if values.max() < 1 - _LEAST_FLOAT else values
    return values
