"""The same network in plain timm: a Python file that builds it, and weights under timm's names."""

import re
from pprint import pformat
from typing import Any

from torch import Tensor, nn

from nas.architecture.specs import ResNet, TimmModel, UserModule
from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.blocks.block import Block
from nas.common.errors import UserError, import_extra, require
from nas.data.pictures.pixels import RESIZE_FILTER
from nas.export.source import Source

_HEADING = '''"""A network exported by stepnas. It needs only timm, and takes input normalised as CONFIG says.

After importing this file, timm.create_model({entry!r}, pretrained={trained}, features_only=True) also works.
"""

import sys
from functools import partial
from pathlib import Path

import timm.models
import torch

NAME = {name!r}
CONFIG = {config}
'''
_WEIGHTS = 'CONFIG["file"] = str(Path(__file__).with_name({weights!r}))\n'
_UNCHANGED = """

def finish(model):
    return model


"""
_PADDED = """

def finish(model):
    # It was trained on black borders, and timm pads with CONFIG's mean. So that is 0, and the real one comes off here.
    def subtract_mean(_, inputs):
        return inputs[0] - inputs[0].new_tensor({shift}).view(-1, 1, 1)

    next(layer for layer in model.modules() if hasattr(layer, "kernel_size")).register_forward_pre_hook(subtract_mean)
    return model


"""
_BUILDER = """BLOCKS = {blocks}


class Network(timm.models.{base}):
    def __init__(self, **options):
        super().__init__(
            [[dict(block) for block in stage] for stage in BLOCKS],
            stem_size={stem},
            num_features={head},
            act_layer=timm.layers.get_act_layer({head_activation!r}),
            se_layer={se_layer},
            round_chs_fn=lambda channels: channels,
            pad_type={pad_type!r},
            norm_layer=partial(torch.nn.BatchNorm2d, eps={epsilon}),
            **{options},
        )
        self.bn1.act = timm.layers.create_act_layer({stem_activation!r})
{stride_patch}

def {entry}(pretrained=False, **options):
    options["pretrained_cfg"] = options.get("pretrained_cfg") or dict(CONFIG)
    options.setdefault("num_classes", CONFIG["num_classes"])
    options.setdefault("in_chans", CONFIG["input_size"][0])
    features = {{"feature_cls": "getter", "out_indices": None}}
    return finish(timm.models.build_model_with_cfg(Network, {entry!r}, pretrained, feature_cfg=features, **options))
"""
_HARD_SE = 'partial(timm.models._efficientnet_blocks.SqueezeExcite, gate_layer="hard_sigmoid", force_act_layer="relu")'
_STRIDE_PATCH = """        self.conv_stem.stride = (1, 1)  # timm fixes it at 2
        for level in self.feature_info:
            level["reduction"] //= 2
"""
_ENDING = """

def build_model(num_classes=CONFIG["num_classes"], pretrained={trained}, **options):
    return {entry}(pretrained, num_classes=num_classes, **options)


if __name__ in sys.modules:
    timm.models.register_model({entry})
"""
_TIMM_MODEL = """

def {entry}(pretrained=False, **options):
    options["pretrained_cfg"] = options.get("pretrained_cfg") or dict(CONFIG)
    options.setdefault("num_classes", CONFIG["num_classes"])
    options.setdefault("in_chans", CONFIG["input_size"][0])
    return finish(timm.create_model({timm_name!r}, pretrained, **{{**{extra!r}, **options}}))
"""


def timm_file(source: Source, weights: str | None = None) -> str:
    """`weights` names a file in the same folder. User strings go through repr(), so they cannot inject code."""
    spec, (mean, std) = source.spec, source.model.normalisation
    config: dict[str, Any] = {
        "input_size": spec.input.shape,
        "num_classes": source.classes,
        "mean": (0.0,) * len(mean) if source.framing == "pad" else mean,
        "std": std,
        "interpolation": RESIZE_FILTER,
        "crop_pct": 1.0,
        "crop_mode": {"crop": "center", "pad": "border", "squash": "squash"}[source.framing],
        **({"label_names": list(source.class_names)} if source.is_trained else {}),
    }
    if isinstance(spec, Architecture):
        entry = f"stepnas_{spec.id}"
        config, builder = config | {"first_conv": "conv_stem", "classifier": "classifier"}, _builder(spec, entry)
    else:
        name = _timm_name(spec)
        entry, timm_cfg = "stepnas_" + re.sub(r"\W", "_", name), import_extra("timm", "timm").get_pretrained_cfg(name)
        config |= {"first_conv": timm_cfg.first_conv, "classifier": timm_cfg.classifier}
        extra = {"img_size": spec.input.shape[1:]} if timm_cfg.fixed_input_size else {}
        builder = _TIMM_MODEL.format(entry=entry, timm_name=name, extra=extra)
    return (
        _HEADING.format(
            entry=entry, trained=bool(weights), name=spec.name, config=pformat(config, width=110, compact=True)
        )
        + (_WEIGHTS.format(weights=weights) if weights else "")
        + (
            _PADDED.format(shift=[m / s for m, s in zip(mean, std, strict=True)])
            if source.framing == "pad"
            else _UNCHANGED
        )
        + builder
        + _ENDING.format(entry=entry, trained=bool(weights))
    )


def _timm_name(spec: ResNet | TimmModel | UserModule) -> str:
    if isinstance(spec, UserModule):
        raise UserError(f"timm has no {spec.name}. Use --format onnx")
    if isinstance(spec, TimmModel):
        return spec.timm_name.partition(".")[0]
    names = {
        "18a": "resnet18",
        "18b": "resnet18",
        "18d": "resnet18d",
        "50b": "resnet50",
        "50c": "resnet50c",
        "50d": "resnet50d",
    }
    require(f"{spec.depth}{spec.variant}" in names, f"timm has no {spec.name}. Use --format python")
    return names[f"{spec.depth}{spec.variant}"]


def _builder(architecture: Architecture, entry: str) -> str:
    is_plain = architecture.head and not architecture.stem.has_pool
    require(bool(is_plain), "timm's EfficientNet has no resnet stem, and always has a head. Use --format python")
    # timm would turn any strides beyond its output stride into dilation.
    stride = max(32, 2 << sum(stage.stride > 1 for stage in architecture.stages))
    stages, ends = [list(map(_block_arguments, blocks)) for blocks in architecture.blocks_by_stage()], architecture.ends
    if ends.hidden:  # timm's MobileNetV3 counts the head's convolution among its blocks
        head = Block("conv", 1, 1, 1, architecture.stages[-1].channels, ends.pooled, 0, 1, ends.activation)
        stages.append([_block_arguments(head)])
    has_hard_gates = any(block.gate != "sigmoid" for block in architecture.blocks())
    return _BUILDER.format(
        base="MobileNetV3" if ends.hidden else "EfficientNet",
        blocks=pformat(stages, width=170, sort_dicts=False),
        pad_type="same" if ends.padding == "same" else "",
        epsilon=ends.epsilon,
        stem=ends.stem.channels,
        head=ends.features,
        stem_activation=_for_timm(str(ends.stem.activation)),
        head_activation=_for_timm(ends.activation),
        se_layer=_HARD_SE if has_hard_gates else None,
        options="{'se_from_exp': False, **options}" if ends.hidden else f"{{'output_stride': {stride}, **options}}",
        stride_patch=_STRIDE_PATCH if ends.stem.stride == 1 else "",
        entry=entry,
    )


def _for_timm(activation: str) -> str:
    return activation.replace("hardswish", "hard_swish")


def _block_arguments(block: Block) -> dict[str, Any]:
    kind = registry.find(block.kind)
    if kind.timm_arguments is None:
        raise UserError(f"timm's EfficientNet has no block like {kind.name}. Use --format python")
    arguments = {
        **kind.timm_arguments(block),
        "out_chs": block.channels,
        "stride": block.stride,
        "act_layer": _for_timm(block.activation),
    }
    if not block.skip and "skip" not in arguments:
        arguments["noskip"] = True
    # timm rounds the SE width where we floor it, so it is given the ratio that lands on ours.
    return arguments | ({"se_ratio": block.se_channels / block.in_channels} if block.se else {})


def rename_for_timm(ours: nn.Module, theirs: nn.Module) -> dict[str, Tensor]:
    """Our tensors under timm's names. Both networks list theirs in the order of the forward pass."""
    source, target = ours.state_dict(), theirs.state_dict()
    require(
        [tensor.numel() for tensor in source.values()] == [tensor.numel() for tensor in target.values()],
        "this version of timm builds another network from that description. Use --format python",
    )
    return {name: tensor.reshape(target[name].shape) for name, tensor in zip(target, source.values(), strict=True)}
