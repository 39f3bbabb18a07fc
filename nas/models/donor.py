"""A pretrained timm model, read as one of our architectures so that other networks can start from its weights."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from nas.architecture.value import Architecture, Stage, Stem
from nas.errors import UserError, import_extra
from nas.models.build import Classifier, build_model, timm_spec
from nas.models.pretrained import transfer_weights

_FAMILIES = "A donor is one of timm's EfficientNets without tf_ in its name, or a ResNet-18 or -34"


@dataclass(frozen=True)
class Donor:
    name: str
    licence: str | None
    architecture: Architecture
    model: Classifier


def load_donor(donor: str | nn.Module | None) -> Donor | None:
    """From timm:NAME or a timm model. `none` gives None."""
    if donor is None or str(donor).lower() == "none":
        return None
    if isinstance(donor, nn.Module):
        return _convert(f"<{type(donor).__name__}>", donor)
    if not donor.lower().startswith("timm:"):
        raise UserError(f"--donor {donor} must be timm:NAME or none. `nas train` also takes a model folder")
    return _convert(donor, build_model(timm_spec(donor[5:]), 1000, pretrained=True).network)


def _convert(name: str, theirs: Any) -> Donor:
    """The copy is run beside the original, which catches any layer that we would compute differently."""
    models, config = import_extra("timm", "timm").models, getattr(theirs, "pretrained_cfg", {})
    unusable = UserError(f"--donor {name} has layers that stepnas cannot reproduce. {_FAMILIES}")
    describe = {models.EfficientNet: _describe_efficientnet, models.ResNet: _describe_resnet}.get(type(theirs))
    if describe is None:
        raise unusable
    try:
        architecture = describe(theirs)
        with torch.random.fork_rng([]):
            source = Classifier(theirs, config["mean"], config["std"])
            ours = transfer_weights(build_model(architecture, 1), source, name).eval()
    except (AttributeError, KeyError, TypeError, UserError):
        raise unusable from None
    images, was_training = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)), theirs.training
    with torch.no_grad():
        expected, found = theirs.eval().forward_features(images), ours.network.features(images)  # type: ignore[operator]
    theirs.train(was_training)
    if found.shape != expected.shape or not (found - expected).abs().max() <= 1e-3 * expected.abs().max():
        raise unusable
    return Donor(name, config.get("license"), architecture, ours)


def _describe_efficientnet(model: Any) -> Architecture:
    stages = []
    for blocks in model.blocks:
        convs = [conv for conv in blocks[0].children() if isinstance(conv, nn.Conv2d)]
        spatial, width = max(convs, key=lambda conv: conv.kernel_size), convs[0].in_channels
        kind = "mbconv" if spatial.groups > 1 else "fused_mbconv"
        squeeze = getattr(getattr(blocks[0], "se", None), "conv_reduce", None)
        se = round(squeeze.out_channels / width, 2) if squeeze else 0
        expansion = spatial.out_channels / width if len(convs) > 1 else 1
        stages.append(
            Stage(kind, spatial.kernel_size[0], expansion, spatial.stride[0], convs[-1].out_channels, len(blocks), se)
        )
    stem = Stem(model.conv_stem.out_channels, model.conv_stem.stride[0])
    return Architecture(resolution=224, stem=stem, stages=tuple(stages), head=model.conv_head.out_channels)


def _describe_resnet(model: Any) -> Architecture:
    layers = (model.layer1, model.layer2, model.layer3, model.layer4)
    stages = [
        Stage("basic", 3, 1, blocks[0].conv1.stride[0], blocks[0].conv2.out_channels, len(blocks)) for blocks in layers
    ]
    return Architecture(
        resolution=224, stem=Stem(model.conv1.out_channels, kind="resnet"), stages=tuple(stages), head=0
    )
