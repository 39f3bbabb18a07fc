"""The user's own nn.Module as a ModelSpec. It is always copied, so the original is never changed."""

import copy
import hashlib

import torch
from torch import nn

from nas.architecture.specs import UserModule
from nas.common.errors import explaining, require


def module_spec(module: nn.Module) -> UserModule:
    shapes = [(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()]
    digest = hashlib.sha256(repr(shapes).encode()).hexdigest()[:12]
    return UserModule(name=type(module).__name__, module_digest=digest, module=module)


def classifier_of(module: nn.Module) -> tuple[str, nn.Linear] | None:
    """The last linear layer, and its name."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    return layers[-1] if layers else None


def with_classes(spec: UserModule, classes: int) -> nn.Module:
    """A copy that gives `classes` logits. If the module gives another number, its last linear layer is replaced."""
    require(
        spec.module is not None,
        f"this model is your own {spec.name}, whose code is not stored with it. Open it from Python, with "
        "api.load_model(FOLDER, module=...)",
    )
    module = copy.deepcopy(spec.module).cpu()
    if _output_shape(module, spec) != (2, classes) and (found := classifier_of(module)):
        name, old = found
        module.set_submodule(name, nn.Linear(old.in_features, classes, old.bias is not None))
    shape = _output_shape(module, spec)
    require(shape == (2, classes), f"{spec.name} gives an output of shape {shape} for 2 pictures, not (2, {classes})")
    return module.train()


@torch.no_grad()
def _output_shape(module: nn.Module, spec: UserModule) -> tuple[int, ...]:
    with explaining(
        RuntimeError,
        f"{spec.name} cannot take pictures of shape {spec.input.shape}",
        "Give the resolution that it takes",
    ):
        return tuple(getattr(module.eval()(torch.zeros(2, *spec.input.shape)), "shape", ()))


def takes_rgb(module: object) -> bool:
    """Whether this is a module that cannot be given grey pictures as one channel."""
    layers = module.modules() if isinstance(module, nn.Module) else None
    return layers is not None and next((each.in_channels for each in layers if isinstance(each, nn.Conv2d)), 3) == 3
