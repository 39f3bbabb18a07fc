"""The pictures that a model gets most wrong, as thumbnails. Reports get shared, so they hold these only on request."""

import base64
import io
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

if TYPE_CHECKING:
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

    from nas.data.pictures.cache import open_as
    from nas.data.pictures.pixels import pick_and_fill

    images, outputs, found = pictures.images, pictures.outputs(model), []
    targets = images.targets[pictures.indices]
    losses = model.task.loss(torch.from_numpy(outputs), torch.from_numpy(targets), 0).numpy()
    for place in np.argsort(-losses, kind="stable")[:_SHOWN].tolist():
        index, truth = int(pictures.indices[place]), model.task.label_of(targets[place], model.classes)
        if (predicted := model.task.answer(outputs[place], model.classes).label) != truth:
            values = pick_and_fill(open_as(images.catalog.pictures, index, images.pixels), images.pixels)
            found.append(
                Mistake(PurePath(images.catalog.pictures.name(index)).name, truth, predicted, _thumbnail(values))
            )
    return found


def _thumbnail(values: np.ndarray) -> str:
    """Of the first three channels. Full-depth values are stretched over the picture's own range."""
    values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    if values.dtype != np.uint8:
        values = np.interp(values, np.quantile(values, (0.01, 0.99)), (0, 255)).astype(np.uint8)
    image, file = Image.fromarray(values), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
