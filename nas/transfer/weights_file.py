"""A timm model from a file of its weights, for machines that cannot reach Hugging Face."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from nas.common.errors import explaining, import_extra, require

# Tried in turn when no config.json names the model.
_USUAL = """mobilenetv3_small_100 mobilenetv3_large_100 mobilenetv4_conv_small mobilenetv4_conv_medium mobilenetv2_100
efficientnet_lite0 efficientnet_b0 resnet18 resnet34"""


def timm_from_file(path: Path) -> nn.Module:
    timm, config = import_extra("timm", "timm"), path.with_name("config.json")
    with explaining(
        (SafetensorError, OSError, ValueError), f"--donor {path}, or the config.json beside it, is missing or damaged"
    ):
        weights, stated = load_file(path), json.loads(config.read_bytes()) if config.exists() else {}
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    biases = (weights[name] for name in ("classifier.bias", "fc.bias") if name in weights)
    options = {"num_classes": len(next(biases, ()))}

    def matches(name: str) -> bool:
        with torch.device("meta"):
            return {key: each.shape for key, each in timm.create_model(name, **options).state_dict().items()} == shapes

    names = filter(
        timm.list_models().__contains__, (stated.get("architecture"), path.stem.split(".")[0], *_USUAL.split())
    )
    name = next(filter(matches, names), None)
    require(name is not None, f"--donor {path} is of no usual timm model. Put that model's config.json beside it")
    model = timm.create_model(name, **options)
    model.load_state_dict(weights)
    own = stated.get("pretrained_cfg", {}) if name == stated.get("architecture") else {}
    model.pretrained_cfg |= {"license": None} | {key: own[key] for key in ("mean", "std", "license") if key in own}
    return model
