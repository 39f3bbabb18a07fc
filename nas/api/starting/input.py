"""The shape and pixel format that a training's pictures take, given the models that it starts from."""

from torch import nn

from nas.api.resolving import resolve
from nas.api.starting.start import Start
from nas.architecture.input import PixelFormat
from nas.architecture.specs import ModelSpec, UserModule
from nas.data.catalog import Catalog
from nas.data.options import DataOptions
from nas.data.pictures.pixels import Shape
from nas.data.pictures.survey import same_area
from nas.models.user_module import takes_rgb
from nas.runs.model_record import ModelRecord


def shape_for(
    start: Start, catalog: Catalog, resolution: int | None, framing: str | None, earlier: ModelRecord | None
) -> Shape:
    """A network keeps the aspect ratio that it was found or trained with. Any other follows the pictures."""
    spec = start.spec
    if resolution is None and start.donor is not None and getattr(spec, "donor", None) is not None:
        # A network that was searched with this donor keeps its size, even if that enlarges the pictures.
        resolution = (earlier.spec if earlier else spec).input.resolution
    pretrained = None if start.init is None or isinstance(start.init, nn.Module) else resolve(start.init)
    is_from_folder = ModelRecord.is_in(start.init)

    aspect_from: ModelSpec | None = None
    if earlier:
        aspect_from = earlier.spec
    elif is_from_folder:
        aspect_from = pretrained
    elif _has_own_aspect(spec):
        aspect_from = spec
    shape = catalog.survey.shape(
        resolution, spec.resolution, framing, aspect_from.input.shape[1:] if aspect_from else None
    )

    if resolution is not None:
        return shape
    if pretrained:  # its weights suit its own size, even if the pictures are smaller
        size = pretrained.resolution if is_from_folder else same_area(pretrained.resolution, shape.aspect)
        return shape._replace(size=size)
    if aspect_from:
        return shape._replace(size=min(spec.resolution, catalog.survey.size))
    return shape


def _has_own_aspect(spec: ModelSpec) -> bool:
    was_made_for_data = bool(getattr(spec, "classes", None))
    return isinstance(spec, UserModule) or was_made_for_data or spec.input.height != spec.input.width


def pixels_for(start: Start, catalog: Catalog, options: DataOptions, like: ModelRecord | None) -> PixelFormat | None:
    """A resumed training and a teacher need their own format, and the user's RGB module needs three channels."""
    if like and not (options.channels or options.depth != "auto" or options.no_data is not None):
        return like.data.pixels
    is_grey = catalog.survey.pixels(options, catalog.holds_8_bits) == PixelFormat(1)
    modules = (getattr(start.spec, "module", None), start.init, start.teacher)
    return PixelFormat() if is_grey and any(map(takes_rgb, modules)) else None
