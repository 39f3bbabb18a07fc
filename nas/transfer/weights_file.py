"""A timm model from a file of its weights, such as the user's own fine-tune.

Shapes alone do not say how a network pads, nor how its pictures were normalised. So the model must be named.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from nas.common import units
from nas.common.errors import explaining, import_extra, located, require

_KEPT = ("mean", "std", "license")
_HEADS = ("classifier.bias", "fc.bias", "head.bias", "head.fc.bias")
_ADVICE = "Put its config.json beside it, or name it as timm does, such as mobilenetv3_small_100.lamb_in1k.safetensors"


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    timm_name: str
    model: Any
    is_fine_tuned: bool  # its classifier is not the one that was published
    stated_size: int | None  # by its config.json, as are the next
    stated_classes: list[str] | None

    def resolution(self, given: int | None) -> int:
        size = given or self.stated_size
        advice = "Pass that as --resolution, or put timm's config.json beside it"
        require(size is not None, f"{self.path} does not say what size of picture it takes. {advice}")
        return size or 0

    def classes(self, found: Collection[str]) -> list[str]:
        """The names of its outputs. If it states none, they are the data's own, in the order that loaders sort them."""
        if self.stated_classes:
            return self.stated_classes
        advice = "List them in order as label_names, in the config.json beside it"
        outputs, ordered = self.model.num_classes, sorted(found)
        require(len(ordered) == outputs, f"{self.path} does not name its {outputs} classes. {advice}")
        require(
            ordered == sorted(found, key=_as_timm_sorts), f"timm and torchvision sort these classes apart. {advice}"
        )
        return ordered


def _as_timm_sorts(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def read_weights_file(path: Path) -> WeightsFile:
    timm, config = import_extra("timm", "timm"), path.with_name("config.json")
    with explaining((SafetensorError, OSError, ValueError), f"{path}, or its config.json, is missing or damaged"):
        weights, stated = load_file(path), json.loads(config.read_bytes()) if config.exists() else {}
    outputs = len(next((weights[name] for name in _HEADS if name in weights), ()))
    name, _, tag = path.stem.partition(".")
    said = str(stated.get("architecture", "")).partition(".") if isinstance(stated, dict) else ("", "", "")
    if _has_these_shapes(timm, said[0], outputs, weights):
        name, _, tag = said
    else:  # any config.json is another model's
        cause = (
            f"does not have the tensors of an RGB {said[0]}" if said[0] else "does not say which of timm's models it is"
        )
        require(_has_these_shapes(timm, name, outputs, weights), f"{path} {cause}. {_ADVICE}")
        stated = {}
    own = stated.get("pretrained_cfg", {})
    published = _published(timm, name, own.get("tag") or tag)
    if not {"mean", "std"} <= own.keys():
        ways = {(tuple(each["mean"]), tuple(each["std"])) for each in published}
        require(len(ways) == 1, f"{path}: {name} has been trained with several normalisations. {_ADVICE}")
    model, settings = timm.create_model(name, num_classes=outputs), published[0] | own
    model.load_state_dict(weights)
    model.pretrained_cfg |= {key: settings[key] for key in _KEPT}
    with located(f"{config}:"):
        size, classes = _stated_size(own), _stated_classes(stated, outputs)
    is_fine_tuned = outputs not in (0, *(each["num_classes"] for each in published))
    return WeightsFile(path, name, model.eval(), is_fine_tuned, size, classes)


def _has_these_shapes(timm: Any, name: str | None, outputs: int, weights: dict[str, torch.Tensor]) -> bool:
    if name not in timm.list_models():
        return False
    with torch.device("meta"):
        expected = timm.create_model(name, num_classes=outputs).state_dict()
    return {key: each.shape for key, each in expected.items()} == {key: each.shape for key, each in weights.items()}


def _stated_size(settings: dict[str, Any]) -> int | None:
    size = settings.get("input_size")
    return units.resolution("x".join(map(str, units.listed(size)[-2:]))) if size else None


def _stated_classes(stated: dict[str, Any], outputs: int) -> list[str] | None:
    names = stated.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(number), "") for number in range(outputs)]
    if not names:
        return None
    require(len(set(map(str, names))) == len(names) == outputs, f"label_names must list {outputs} different classes")
    return list(map(str, names))


def _published(timm: Any, name: str, tag: str) -> list[dict[str, Any]]:
    """The settings of that tag. Without a tag, those of each that timm has, less their licences."""
    names = timm.list_models(f"{name}.*", include_tags=True) or [name]
    if f"{name}.{tag}" in names:
        return [vars(timm.get_pretrained_cfg(f"{name}.{tag}"))]
    return [vars(timm.get_pretrained_cfg(each)) | {"license": None} for each in names]
