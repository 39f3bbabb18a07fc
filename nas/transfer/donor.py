"""A pretrained timm model, read as one of our architectures so that other networks can start from its weights."""

from dataclasses import dataclass

from torch import nn

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.models.build import Classifier, build_model, timm_spec
from nas.transfer.from_timm import from_timm


@dataclass(frozen=True)
class Donor:
    name: str
    licence: str | None
    architecture: Architecture
    model: Classifier


def load_donor(donor: str | nn.Module | Donor | None) -> Donor | None:
    """From timm:NAME or a timm model. `none` gives None."""
    if isinstance(donor, Donor):
        return donor
    if donor is None or str(donor).lower() == "none":
        return None
    name = donor if isinstance(donor, str) else f"<{type(donor).__name__}>"
    if isinstance(donor, str):
        is_timm = name.lower().startswith("timm:")
        require(is_timm, f"--donor {name} must be timm:NAME or none. `nas train` also takes a model folder")
        donor = build_model(timm_spec(name[5:]), 1000, pretrained=True).network
    return Donor(name, getattr(donor, "pretrained_cfg", {}).get("license"), *from_timm(donor, f"--donor {name}"))
