"""The pictures that a model gets most wrong, as thumbnails. Reports get shared, so they hold these only on request."""

import base64
import io
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from nas.runs.fits.record import Suspect

if TYPE_CHECKING:
    from nas.data.dataset import Dataset
    from nas.inference.evaluating import HeldOut
    from nas.inference.predictors import Predictor

_SHOWN, _SIDE = 24, 160


class Mistake(NamedTuple):
    name: str
    truth: str
    predicted: str
    thumbnail: str  # a data: URL


def worst_mistakes(model: "Predictor", pictures: "HeldOut") -> list[Mistake]:
    """By the loss, which is highest where the model is both wrong and sure."""
    import torch

    images, outputs, found = pictures.images, pictures.results(model).outputs, []
    targets = images.targets[pictures.indices]
    losses = model.task.loss(torch.from_numpy(outputs), torch.from_numpy(targets), 0).numpy()
    for place in np.argsort(-losses, kind="stable")[:_SHOWN].tolist():
        found += _mistake(images, int(pictures.indices[place]), model.task.answer(outputs[place], model.classes).label)
    return found


def suspect_labels(suspects: Sequence[Suspect], images: "Dataset") -> list[Mistake]:
    """They are found by their pixels, so the data may have moved. Those that have been corrected are left out."""
    places = {digest: index for index, digest in enumerate(images.digests.tolist())}
    present = (each for each in suspects if each.digest in places)
    return [mistake for each in present for mistake in _mistake(images, places[each.digest], each.predicted)]


def _mistake(images: "Dataset", index: int, predicted: str) -> list[Mistake]:
    """None if the prediction is right."""
    from nas.data.pictures.cache import open_as
    from nas.data.pictures.pixels import pick_and_fill

    if (truth := images.task.label_of(images.targets[index], images.classes)) == predicted:
        return []
    values = pick_and_fill(open_as(images.catalog.pictures, index, images.pixels), images.pixels)
    return [Mistake(_name_in_data(images, index), truth, predicted, _thumbnail(values))]


def _name_in_data(images: "Dataset", index: int) -> str:
    """With its folders, since each class may have a 008.jpg."""
    pictures = images.catalog.pictures
    path, root = PurePath(pictures.name(index)), pictures.origin
    return path.relative_to(root).as_posix() if root and path.is_relative_to(root) else str(path)


def _thumbnail(values: np.ndarray) -> str:
    """Of the first three channels. Full-depth values are stretched over the picture's own range."""
    values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    if values.dtype != np.uint8:
        values = np.interp(values, np.quantile(values, (0.01, 0.99)), (0, 255)).astype(np.uint8)
    image, file = Image.fromarray(values), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
