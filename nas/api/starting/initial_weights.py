"""What a training starts from (fresh weights, another model's or a donor's), and the input that follows from that."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from nas.api.models import load_model
from nas.api.resolving import Arch, resolve
from nas.architecture.input import PixelFormat
from nas.architecture.specs import ModelSpec, UserModule, is_pretrained, is_timm
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.progress import log
from nas.common.units import is_none
from nas.data.catalog import Catalog
from nas.data.options import DataOptions
from nas.data.pictures.pixels import Shape
from nas.data.pictures.survey import same_area
from nas.models.build import Classifier, pretrained_timm
from nas.models.user_module import takes_rgb
from nas.runs.model_record import ModelRecord
from nas.training.config import TrainOptions
from nas.transfer.donor import Donor, load_donor


def name_of(model: PathLike | nn.Module | None) -> str | None:
    return f"<{type(model).__name__}>" if isinstance(model, nn.Module) else os.fspath(model) if model else None


def init_for(arch: Arch, options: TrainOptions, folder: Path, donor: Donor | None) -> Any:
    """--init. An ARCH is its own under a fine-tuning recipe, and so is a timm name with a pretrained tag."""
    if options.init is not None:
        return options.init
    name = resolve(arch).name
    if options.recipe in ("finetune", "prune") and donor is None:
        if isinstance(arch, nn.Module) or ModelRecord.is_in(arch):
            return arch
        require(is_timm(name), f"--recipe {options.recipe} needs weights to start from. Pass --init MODEL or timm:NAME")
        return name
    if not (is_timm(name) and "." in name):
        return None
    if ModelRecord.is_in(folder) and ModelRecord.load(folder).init is None:
        log.warning("%s began from random weights, not those of %s, and goes on from there", folder, name)
        return None
    return name


def donor_for(arch: Arch, options: TrainOptions) -> Donor | None:
    """--donor. A network from a search with a donor takes that one, since the search ranked it with those weights."""
    donor = options.donor
    if donor is None and options.init is None:
        donor = getattr(resolve(arch), "donor", None)
        require(
            donor is None or is_pretrained(donor),
            f"its search used your own {donor} as donor. Pass that again, or none",
        )
    require(options.init is None or donor is None or is_none(donor), "give --init or --donor, not both")
    return load_model(donor).as_donor(os.fspath(donor)) if ModelRecord.is_in(donor) else load_donor(donor)


def load_pretrained(init: Any) -> Classifier:
    if isinstance(init, nn.Module):
        return Classifier(init)
    if is_timm(init):
        return pretrained_timm(init)
    require(ModelRecord.is_in(init), f"--init {init} is neither a folder that `nas train` wrote nor timm:NAME")
    return load_model(init).module(calibrated=False)


def shape_for(
    spec: ModelSpec, catalog: Catalog, resolution: int | None, fit: str | None, start: Any, earlier: ModelRecord | None
) -> Shape:
    """A network keeps the aspect ratio that it was found or trained with. Any other follows the pictures."""
    pretrained = None if start is None or isinstance(start, nn.Module) else resolve(start)
    is_decided = isinstance(spec, UserModule) or getattr(spec, "classes", None) or spec.input.height != spec.input.width
    own = earlier.spec if earlier else pretrained if ModelRecord.is_in(start) else spec if is_decided else None
    shape = catalog.survey.shape(resolution, spec.resolution, fit, own.input.shape[1:] if own else None)
    if resolution is None and pretrained:  # its weights suit its own size, even if the pictures are smaller
        return shape._replace(
            size=pretrained.resolution if ModelRecord.is_in(start) else same_area(pretrained.resolution, shape.aspect)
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
