"""The same network in plain timm: a Python file that builds it, and weights under timm's names."""

import re
from pprint import pformat
from typing import Any

from torch import Tensor, nn

from nas.architecture.specs import ResNet, TimmModel
from nas.architecture.value import Architecture, Block
from nas.architecture.vocabulary import MBCONV
from nas.errors import UserError, import_extra, require
from nas.export.source import Source

_HEADING = '''"""A network exported by stepnas. It needs only timm, and takes input normalised as CONFIG says.

After importing this file, timm.create_model({entry!r}, pretrained={trained}, features_only=True) also works.
"""

import sys
from pathlib import Path

import timm.models

NAME = {name!r}
CONFIG = {config}
'''
_WEIGHTS = 'CONFIG["file"] = str(Path(__file__).with_name({weights!r}))\n'
_BUILDER = """BLOCKS = {blocks}


class Network(timm.models.EfficientNet):
    def __init__(self, **options):
        super().__init__(
            [[dict(block) for block in stage] for stage in BLOCKS],
            stem_size={stem},
            num_features={head},
            act_layer="silu",
            output_stride={output_stride},  # timm would turn further strides into dilation
            round_chs_fn=lambda channels: channels,
            **options,
        )
{stride_patch}

def {entry}(pretrained=False, **options):
    options["pretrained_cfg"] = options.get("pretrained_cfg") or dict(CONFIG)
    options.setdefault("num_classes", CONFIG["num_classes"])
    features = {{"feature_cls": "getter", "out_indices": None}}
    return timm.models.build_model_with_cfg(Network, {entry!r}, pretrained, feature_cfg=features, **options)
"""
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
_STOCK = """

def {entry}(pretrained=False, **options):
    options["pretrained_cfg"] = options.get("pretrained_cfg") or dict(CONFIG)
    options.setdefault("num_classes", CONFIG["num_classes"])
    return timm.create_model({timm_name!r}, pretrained, **{{**{extra!r}, **options}})
"""


def timm_file(source: Source, weights: str | None = None) -> str:
    """`weights` is the name of a file beside it. Users' text enters only through repr(), so it stays text."""
    spec, (mean, std) = source.spec, source.model.normalisation
    config: dict[str, Any] = {
        "input_size": (3, spec.resolution, spec.resolution),
        "num_classes": source.classes,
        "mean": mean,
        "std": std,
        "interpolation": "bicubic",
        "crop_pct": 1.0,
        "crop_mode": {"crop": "center", "pad": "border", "squash": "squash"}[source.fit],
        **({"label_names": list(source.class_names)} if source.is_trained else {}),
    }
    if isinstance(spec, Architecture):
        entry = f"stepnas_{spec.id}"
        config, builder = config | {"first_conv": "conv_stem", "classifier": "classifier"}, _builder(spec, entry)
    else:
        name = _stock_name(spec)
        entry, stock = "stepnas_" + re.sub(r"\W", "_", name), import_extra("timm", "timm").get_pretrained_cfg(name)
        config |= {"first_conv": stock.first_conv, "classifier": stock.classifier}
        extra = {"img_size": spec.resolution} if stock.fixed_input_size else {}
        builder = _STOCK.format(entry=entry, timm_name=name, extra=extra)
    return (
        _HEADING.format(
            entry=entry, trained=bool(weights), name=spec.name, config=pformat(config, width=110, compact=True)
        )
        + (_WEIGHTS.format(weights=weights) if weights else "")
        + builder
        + _ENDING.format(entry=entry, trained=bool(weights))
    )


def _stock_name(spec: ResNet | TimmModel) -> str:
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
    blocks, strides = iter(architecture.blocks()), sum(stage.stride > 1 for stage in architecture.stages)
    stages = [[_block_arguments(next(blocks)) for _ in range(stage.layers)] for stage in architecture.stages]
    return _BUILDER.format(
        blocks=pformat(stages, width=170, sort_dicts=False),
        stem=architecture.stem.channels,
        head=architecture.head,
        output_stride=max(32, 2 << strides),
        stride_patch=_STRIDE_PATCH if architecture.stem.stride == 1 else "",
        entry=entry,
    )


def _block_arguments(block: Block) -> dict[str, Any]:
    common: dict[str, Any] = {"out_chs": block.channels, "stride": block.stride, "act_layer": None}
    if block.kind != MBCONV and block.expansion == 1:
        require(not block.se, "timm cannot express a Fused-MBConv block of expansion 1 with SE. Use --format python")
        return {"block_type": "cn", "kernel_size": block.kernel, "skip": True, **common}
    # timm rounds the SE width where we floor it, so it is given the ratio that lands on ours.
    common["se_ratio"] = block.se and max(1, int(block.in_channels * block.se)) / block.in_channels
    if block.expansion == 1:
        return {"block_type": "ds", "dw_kernel_size": block.kernel, **common}
    inner = round(block.in_channels * block.expansion)
    require(
        inner % 8 == 0, f"timm cannot express an expanded width of {inner}, only multiples of 8. Use --format python"
    )
    kind, kernel = ("ir", "dw_kernel_size") if block.kind == MBCONV else ("er", "exp_kernel_size")
    return {"block_type": kind, kernel: block.kernel, "exp_ratio": block.expansion, **common}


def rename_for_timm(ours: nn.Module, theirs: nn.Module) -> dict[str, Tensor]:
    """Both list their tensors in the order that data meets them."""
    source, target = ours.state_dict(), theirs.state_dict()
    if [tensor.numel() for tensor in source.values()] != [tensor.numel() for tensor in target.values()]:
        raise UserError("this version of timm builds another network from that description. Use --format python")
    return {name: tensor.reshape(target[name].shape) for name, tensor in zip(target, source.values(), strict=True)}
