"""What a training's pictures are brought to, given the network and the models that it draws on."""

import os
from typing import Any

from torch import nn

from nas.api.resolving import resolve
from nas.architecture.input import PixelFormat
from nas.architecture.specs import ModelSpec, UserModule
from nas.data.catalog import Catalog
from nas.data.options import DataOptions
from nas.data.pixels import Shape
from nas.data.survey import same_area
from nas.models.user_module import takes_rgb
from nas.runs.model_record import ModelRecord, is_model


def is_folder(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and is_model(model)


def shape_for(
    spec: ModelSpec, catalog: Catalog, resolution: int | None, fit: str, start: Any, earlier: ModelRecord | None
) -> Shape:
    """A network keeps the aspect ratio that it was found or trained with. Any other follows the pictures."""
    pretrained = None if start is None or isinstance(start, nn.Module) else resolve(start)
    is_decided = isinstance(spec, UserModule) or getattr(spec, "classes", None) or spec.input.height != spec.input.width
    own = earlier.spec if earlier else pretrained if is_folder(start) else spec if is_decided else None
    shape = catalog.survey.shape(resolution, spec.resolution, fit, own.input.shape[1:] if own else None)
    if resolution is None and pretrained:  # its weights suit its own size, even if the pictures are smaller
        return shape._replace(
            size=pretrained.resolution if is_folder(start) else same_area(pretrained.resolution, shape.aspect)
        )
    return shape._replace(size=min(spec.resolution, catalog.survey.size)) if resolution is None and own else shape


def pixels_for(
    catalog: Catalog, options: DataOptions, like: ModelRecord | None, modules: tuple[Any, ...]
) -> PixelFormat | None:
    """A resumed training and a teacher need their own format, and the user's RGB module needs three channels."""
    if like and not (options.channels or options.depth != "auto" or options.no_data is not None):
        return like.data.pixels
    is_grey = catalog.survey.pixels(options, catalog.holds_8_bits) == PixelFormat(1)
    return PixelFormat() if is_grey and any(map(takes_rgb, modules)) else None
