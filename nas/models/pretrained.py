"""Starting from another model's weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nas.architecture.input import InputSpec
from nas.common.errors import import_extra, require
from nas.models.build import Classifier, normalisation_for
from nas.models.user_module import classifier_of


def with_input_channels(weight: Tensor, channels: int) -> Tensor:
    """A first convolution for other channels, by timm's rule: RGB is summed for grey, and repeated for more bands."""
    own = weight.shape[1]
    if own == channels:
        return weight
    if channels == 1:
        return weight.sum(1, keepdim=True)
    return weight.repeat(1, -(-channels // own), 1, 1)[:, :channels] * (own / channels)


def normalisation_from(source: Classifier, channels: int) -> tuple[Sequence[float], Sequence[float]]:
    """The source's own, unless that is for the units of full-depth pictures. Such data always brings its own."""
    mean, std = source.normalisation
    is_for_8_bits = all(0 <= value <= 1 for value in (*mean, *std))
    return normalisation_for(InputSpec(channels, 8, 8), *((mean, std) if is_for_8_bits else ()))


def transfer_weights(model: Classifier, source: Classifier, names: str) -> Classifier:
    """The model with the source's weights and normalisation, and its own new classifier.

    Tensors are matched by order, not name, so our `resnet18` can start from timm's.
    """
    own, theirs = (_without_classifier(each.network) for each in (model, source))
    channels = len(model.mean)
    if first := next((name for name, tensor in theirs.items() if tensor.ndim == 4), None):
        theirs[first] = with_input_channels(theirs[first], channels) if channels != len(source.mean) else theirs[first]
    if "pos_embed" in own and "pos_embed" in theirs and own["pos_embed"].shape != theirs["pos_embed"].shape:
        theirs["pos_embed"] = _resized_positions(theirs["pos_embed"], source.network, model.network)
    require(
        [tensor.squeeze().shape for tensor in own.values()] == [tensor.squeeze().shape for tensor in theirs.values()],
        f"{names} are different networks. Give --init's model as ARCH too",
    )
    weights = {name: tensor.reshape(own[name].shape) for name, tensor in zip(own, theirs.values(), strict=True)}
    model.network.load_state_dict(weights, strict=False)
    return Classifier(model.network, *normalisation_from(source, channels))


def refuse_other_function(model: Classifier, source: Classifier, input: InputSpec, names: str) -> None:
    """Weights may fit and yet belong to a network with other padding, strides or activations, as timm's tf_ ones do."""
    images = torch.randn(4, *input.shape, generator=torch.Generator().manual_seed(0))
    try:
        own, theirs = (_features(each.network, images) for each in (model, source))
    except (AssertionError, RuntimeError):  # the source takes only its own size, as a vision transformer does
        return
    if own is not None and theirs is not None:
        require(
            own.shape == theirs.shape and bool((own - theirs).abs().max() <= 1e-2 * theirs.abs().max()),
            f"{names} have the same shapes but compute different things, such as TensorFlow's padding. Give --init's "
            "model as ARCH too",
        )


@torch.no_grad()
def _features(network: nn.Module, images: Tensor) -> Tensor | None:
    """What its classifier is given."""
    found: list[Tensor] = []
    if (classifier := classifier_of(network)) is None:
        return None
    was_training = network.training
    with classifier[1].register_forward_pre_hook(lambda _, inputs: found.append(inputs[0])):
        network.eval()(images)
    network.train(was_training)
    return found[-1] if found else None


def _resized_positions(table: Tensor, source: Any, target: Any) -> Tensor:
    """A vision transformer's position table, for another number of patches."""
    old, new = (list(each.patch_embed.grid_size) for each in (source, target))
    resample = import_extra("timm", "timm").layers.resample_abs_pos_embed
    return resample(table, new, old, num_prefix_tokens=table.shape[1] - old[0] * old[1])


def _without_classifier(network: nn.Module) -> dict[str, Tensor]:
    named = getattr(network, "pretrained_cfg", {}).get("classifier") or (classifier_of(network) or ["classifier"])[0]
    prefixes = tuple(f"{name}." for name in ([named] if isinstance(named, str) else named))
    return {name: tensor for name, tensor in network.state_dict().items() if not name.startswith(prefixes)}
