"""A timm model from a file of its weights, for machines that cannot reach Hugging Face.

Shapes alone do not say how a network pads, nor how its pictures were normalised. So the model must be named.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from nas.common.errors import explaining, import_extra, require

_KEPT = ("mean", "std", "license")


def timm_from_file(path: Path) -> nn.Module:
    timm, config = import_extra("timm", "timm"), path.with_name("config.json")
    with explaining(
        (SafetensorError, OSError, ValueError), f"--donor {path}, or the config.json beside it, is missing or damaged"
    ):
        weights, stated = load_file(path), json.loads(config.read_bytes()) if config.exists() else {}
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    biases = (weights[name] for name in ("classifier.bias", "fc.bias") if name in weights)
    options = {"num_classes": len(next(biases, ()))}

    def matches(name: str | None) -> bool:
        if name not in timm.list_models():
            return False
        with torch.device("meta"):
            return {key: each.shape for key, each in timm.create_model(name, **options).state_dict().items()} == shapes

    advice = (
        "Put its config.json beside it, or name it as timm does, such as mobilenetv3_small_100.lamb_in1k.safetensors"
    )
    name, _, tag = path.stem.partition(".")
    is_stated = matches(stated.get("architecture"))
    require(is_stated or matches(name), f"--donor {path} does not say which of timm's models it is. {advice}")
    name, own = (stated["architecture"], stated.get("pretrained_cfg", {})) if is_stated else (name, {})
    if not {"mean", "std"} <= own.keys():
        known = _published(timm, name, own.get("tag") or tag)
        ways = {(tuple(each["mean"]), tuple(each["std"])) for each in known}
        require(len(ways) == 1, f"--donor {path}: {name} has been trained with several normalisations. {advice}")
        own = known[0] | own
    model = timm.create_model(name, **options)
    model.load_state_dict(weights)
    model.pretrained_cfg |= {"license": None} | {key: own[key] for key in _KEPT if key in own}
    return model


def _published(timm: Any, name: str, tag: str) -> list[dict[str, Any]]:
    """The settings of that tag. Without a tag, those of each that timm has, less their licences."""
    names = timm.list_models(f"{name}.*", include_tags=True) or [name]
    if f"{name}.{tag}" in names:
        return [vars(timm.get_pretrained_cfg(f"{name}.{tag}"))]
    return [vars(timm.get_pretrained_cfg(each)) | {"license": None} for each in names]
