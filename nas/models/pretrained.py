"""Starting from another model's weights."""

from torch import Tensor, nn

from nas.errors import require
from nas.models.build import Classifier
from nas.models.user_module import classifier_of


def transfer_weights(model: Classifier, source: Classifier, names: str) -> Classifier:
    """The model with the source's weights and normalisation, and its own new classifier.

    Tensors are matched by order, not name, so our `resnet18` can start from timm's.
    """
    own, theirs = (_without_classifier(each.network) for each in (model, source))
    require(
        [tensor.squeeze().shape for tensor in own.values()] == [tensor.squeeze().shape for tensor in theirs.values()],
        f"{names} are different networks. Give --init's model as ARCH too",
    )
    weights = {name: tensor.reshape(own[name].shape) for name, tensor in zip(own, theirs.values(), strict=True)}
    model.network.load_state_dict(weights, strict=False)
    return Classifier(model.network, *source.normalisation)


def _without_classifier(network: nn.Module) -> dict[str, Tensor]:
    named = getattr(network, "pretrained_cfg", {}).get("classifier") or (classifier_of(network) or ["classifier"])[0]
    prefixes = tuple(f"{name}." for name in ([named] if isinstance(named, str) else named))
    return {name: tensor for name, tensor in network.state_dict().items() if not name.startswith(prefixes)}
