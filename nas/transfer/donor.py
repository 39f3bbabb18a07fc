"""A pretrained timm model, read as one of our architectures so that other networks can start from its weights."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from nas.architecture.specs import DONOR_FORMS, is_pretrained, is_timm
from nas.architecture.value import Architecture
from nas.common.config import absolute
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.units import is_none
from nas.models.build import Classifier, pretrained_timm
from nas.transfer.from_timm import from_timm
from nas.transfer.weights_file import read_weights_file


@dataclass(frozen=True)
class Donor:
    name: str
    licence: str | None
    architecture: Architecture
    model: Classifier


def load_donor(donor: PathLike | nn.Module | Donor | None) -> Donor | None:
    """From timm:NAME, a file of a timm model's weights, or the model itself. `none` gives None."""
    if isinstance(donor, Donor):
        return donor
    if donor is None or is_none(donor):
        return None
    name = f"<{type(donor).__name__}>" if isinstance(donor, nn.Module) else str(absolute(donor))
    if is_timm(name):
        donor = pretrained_timm(name).network
    elif not isinstance(donor, nn.Module):
        require(is_pretrained(name), f"--donor {name} must be {DONOR_FORMS}. `nas train` also takes a model folder")
        donor = read_weights_file(Path(name)).model
    assert isinstance(donor, nn.Module)
    return Donor(name, getattr(donor, "pretrained_cfg", {}).get("license"), *from_timm(donor, f"--donor {name}"))
