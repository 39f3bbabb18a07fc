"""Everything that can be built into a model: our architectures, the ResNets, and timm's models."""

from dataclasses import dataclass, field
from typing import Literal

from nas.architecture.value import Architecture, Regularisation

_STOCK_REGULARISATION = Regularisation(dropout=0.1, stochastic_depth=0.0, randaugment=10)


@dataclass(frozen=True, kw_only=True)
class ResNet:
    """The tweaks accumulate: b strides in the 3x3, c has a stem of three 3x3s, d pools in the shortcut."""

    name: str = field(compare=False)
    depth: Literal[18, 50]
    variant: Literal["a", "b", "c", "d"]
    resolution: int = 224
    regularisation: Regularisation = _STOCK_REGULARISATION


@dataclass(frozen=True, kw_only=True)
class TimmModel:
    name: str = field(compare=False)
    timm_name: str
    fixed_size: bool = False  # it is built for one input size, as vision transformers are
    resolution: int = 224
    regularisation: Regularisation = _STOCK_REGULARISATION


ModelSpec = Architecture | ResNet | TimmModel
