"""A timm model as an Architecture with the same weights. Everything is read from its modules."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nas.architecture.input import InputSpec
from nas.architecture.value import Architecture, Stage, Stem
from nas.blocks.choices import ACTIVATIONS
from nas.common.errors import UserError
from nas.common.units import letters
from nas.models.build import Classifier, build_model

_KINDS = {
    "DepthwiseSeparableConv": "mbconv",
    "InvertedResidual": "mbconv",
    "EdgeResidual": "fused_mbconv",
    "UniversalInvertedResidual": "uib",
    "BasicBlock": "basic",
    "ConvBnAct": "conv",
}
_CLASSES = 2  # of a donor whose own classifier is not used


def from_timm(theirs: Any, name: str, keeps_classifier: bool = False) -> tuple[Architecture, Classifier]:
    """The copy is run beside the original, which catches any layer that we would compute differently."""
    unusable = UserError(
        f"{name} has layers that stepnas cannot reproduce. A donor is one of timm's MobileNetV2, V3 or V4-Conv, "
        "EfficientNet, EfficientNetV2 or EfficientNet-Lite models, or a ResNet-18 or -34"
    )
    try:
        architecture = _describe(theirs)
        with torch.random.fork_rng([]):
            ours: Any = build_model(architecture, theirs.num_classes if keeps_classifier else _CLASSES).network.eval()
        own = {key: tensor for key, tensor in ours.state_dict().items() if not key.startswith("classifier")}
        for target, tensor in zip(own.values(), _tensors(theirs), strict=True):
            target.copy_(tensor.reshape(target.shape))
        if keeps_classifier:
            ours.classifier.load_state_dict(theirs.get_classifier().state_dict())
    except (AttributeError, IndexError, KeyError, RuntimeError, StopIteration, ValueError):
        raise unusable from None
    images = torch.randn(2, architecture.input.channels, 64, 64, generator=torch.Generator().manual_seed(0))
    was_training = theirs.training
    with torch.no_grad():
        expected = theirs.eval().forward_head(theirs.forward_features(images), pre_logits=True)
        found = ours.embed(images)
    theirs.train(was_training)
    if found.shape != expected.shape or not (found - expected).abs().max() <= 1e-3 * expected.abs().max():
        raise unusable
    return architecture, Classifier(ours, theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"]).eval()


def _tensors(model: Any) -> list[Tensor]:
    """In the order of the forward pass. MobileNetV4's batch norm after the pooling is folded into its linear layer."""
    tensors = {key: value for key, value in model.state_dict().items() if not key.startswith(("classifier", "fc"))}
    if isinstance(norm := getattr(model, "norm_head", None), nn.BatchNorm2d):
        tensors = {key: value for key, value in tensors.items() if not key.startswith(("conv_head", "norm_head"))}
        statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
        folded = nn.utils.fuse_conv_bn_weights(model.conv_head.weight, None, *statistics)  # type: ignore[arg-type]
        return [*tensors.values(), *(tensor.detach() for tensor in folded)]
    return list(tensors.values())


def _describe(model: Any) -> Architecture:
    blocks = [module for module in model.modules() if type(module).__name__ in _KINDS]
    first, last = _convs(model)[0], getattr(model, "conv_head", None)
    stem = Stem(
        first.out_channels, first.stride[0], "resnet" if hasattr(model, "maxpool") else "conv", _activation(model)
    )
    head: dict[str, Any] = {"head": 0}
    if hasattr(model, "norm_head"):  # its last block is our head, and its own head comes after the pooling
        head = {"head": last.in_channels, "hidden": last.out_channels, "head_activation": _activation(blocks.pop())}  # type: ignore[union-attr]
    elif last is not None:
        head = {"head": last.out_channels, "head_activation": _activation(model.bn2)}
    stages: list[Stage] = []
    for block in map(_describe_block, blocks):
        if stages and block.stride == 1 and _shared(block) == _shared(stages[-1]):
            stages[-1] = stages[-1].with_blocks(stages[-1].values_by_block() + block.values_by_block())
        else:
            stages.append(block)
    if any(isinstance(module, nn.Hardsigmoid) for module in model.modules()):
        stages = [replace(stage, gate="hardsigmoid") for stage in stages]
    padding = "same" if type(first).__name__ == "Conv2dSame" else "symmetric"
    others = {"padding": padding, "batch_norm_epsilon": model.bn1.eps, "input": InputSpec(first.in_channels, 224, 224)}
    return Architecture(resolution=224, stem=stem, stages=tuple(stages), **head, **others)


def _shared(stage: Stage) -> tuple[object, ...]:
    return stage.block, stage.channels, stage.activation


def _describe_block(block: Any) -> Stage:
    """As a stage of one layer."""
    kind, se = _KINDS[type(block).__name__], _convs(getattr(block, "se", None) or nn.Identity())
    convs = [conv for conv in _convs(block) if conv not in se]
    width, stride, extra = convs[0].in_channels, max(conv.stride[0] for conv in convs), {}
    if kind == "conv" and block.has_skip:
        kind = "fused_mbconv"
    if kind == "uib":
        extra["start_kernel"] = convs.pop(0).kernel_size[0] if convs[0].groups > 1 else 0
    kernel, expansion = max(conv.kernel_size[0] for conv in convs), round(convs[-1].in_channels / width, 4)
    ratio = math.ceil(1e4 * se[0].out_channels / width) / 1e4 if se else 0  # rounded up, since a block rounds down
    return Stage(kind, kernel, max(1, expansion), stride, convs[-1].out_channels, 1, ratio, _activation(block), extra)


def _convs(module: nn.Module) -> list[nn.Conv2d]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]


def _activation(module: nn.Module) -> str:
    """Its first one."""
    return next(name for layer in module.modules() if (name := letters(type(layer).__name__)) in ACTIVATIONS)
