"""Everything that can be built into a model: our architectures, the ResNets, timm's models and the user's modules."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from nas.architecture.input import RGB, InputSpec
from nas.architecture.value import Architecture, Regularisation


@dataclass(frozen=True, kw_only=True)
class _FixedModel:
    """A model that is not made of our stages, so that it cannot be searched or scaled."""

    name: str = field(compare=False)
    resolution: int = 224
    regularisation: Regularisation = Regularisation(dropout=0.1, stochastic_depth=0.0, randaugment=10)
    input: InputSpec = RGB

    def __post_init__(self) -> None:
        vars(self).update(input=self.input.resized(self.resolution), resolution=int(self.resolution))


@dataclass(frozen=True, kw_only=True)
class ResNet(_FixedModel):
    """The tweaks accumulate: b strides in the 3x3, c has a stem of three 3x3s, d pools in the shortcut."""

    depth: Literal[18, 50]
    variant: Literal["a", "b", "c", "d"]


@dataclass(frozen=True, kw_only=True)
class TimmModel(_FixedModel):
    timm_name: str
    fixed_size: bool = False  # it is built for one input size, as vision transformers are
    pools_patches: bool = False  # a transformer's classifier gets the mean of its patch tokens beside its class token


@dataclass(frozen=True, kw_only=True)
class UserModule(_FixedModel):
    """The user's own nn.Module. Files hold only its description, so a spec that was read from one has no `module`."""

    module_digest: str  # of the names and shapes of its tensors
    module: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)


ModelSpec = Architecture | ResNet | TimmModel | UserModule
Spec = TypeVar("Spec", bound=ModelSpec)


DONOR_FORMS = "timm:NAME, a .safetensors file of a timm model's weights, or none"


def is_timm(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith("timm:")


def is_pretrained(name: object) -> bool:
    """Whether it names a timm model, or a file of one's weights."""
    return is_timm(name) or is_weights_file(name)


def is_weights_file(name: object) -> bool:
    return isinstance(name, str | PurePath) and str(name).lower().endswith(".safetensors")


def with_input(spec: Spec, input: InputSpec) -> Spec:
    return replace(spec, input=input, resolution=input.resolution)  # type: ignore[arg-type, return-value]
