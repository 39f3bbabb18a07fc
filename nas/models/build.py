"""A ModelSpec as a module that takes pictures as its InputSpec describes them."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from nas.architecture.input import InputSpec
from nas.architecture.specs import ModelSpec, ResNet, TimmModel, UserModule
from nas.blocks import registry
from nas.blocks.block import Block
from nas.blocks.choices import MAX_PARAMS
from nas.common.errors import UserError, explaining, import_extra, require
from nas.common.progress import inform_once
from nas.costs.counts import count
from nas.models import hub, resnet
from nas.models.network import Network
from nas.models.transformer import TokenAndPatches
from nas.models.user_module import classifier_of, with_classes
from nas.runs.data_record import Statistics
from nas.tasks.regression import needs_float64

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Classifier(nn.Module):
    """A network with its input normalisation. It takes NCHW floats, and returns logits."""

    mean: Tensor
    std: Tensor
    output_offset: Tensor | None
    output_factor: Tensor | None

    def __init__(
        self, network: nn.Module, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
    ) -> None:
        super().__init__()
        self.network = network
        self._frozen: list[nn.Module] = []
        self.normalisation = (tuple(mean), tuple(std))
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)
        for name in ("output_offset", "output_factor"):
            self.register_buffer(name, None, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.scaled(self.network((images - self.mean) / self.std))

    def scaled(self, outputs: Tensor) -> Tensor:
        """The network's outputs in the targets' units."""
        outputs = outputs if self.output_factor is None else outputs * self.output_factor
        return outputs if self.output_offset is None else outputs + self.output_offset

    def for_data(self, statistics: Statistics) -> "Classifier":
        """The same network, with the scaling of inputs and outputs that a dataset needs, if it needs its own."""
        model = Classifier(
            self.network, *((statistics.mean, statistics.std) if statistics.mean else self.normalisation)
        )
        if statistics.output_factor:
            dtype = torch.float64 if needs_float64(statistics.output_offset, statistics.output_factor) else None
            model.output_offset = torch.tensor(statistics.output_offset, dtype=dtype)
            model.output_factor = torch.tensor(statistics.output_factor)
        return model

    @torch.no_grad()
    def fold_output_scale(self, temperature: float = 1) -> None:
        """Into the last linear layer, so that every export gives the targets in their own units.

        An offset that needs float64 stays outside it.
        """
        offset, factor, found = self.output_offset, self.output_factor, classifier_of(self.network)
        if offset is not None and factor is not None and found and found[1].bias is not None:
            found[1].weight.mul_(factor[:, None])
            found[1].bias.mul_(factor).add_(0 if offset.dtype == torch.float64 else offset)
            self.output_offset, self.output_factor = offset if offset.dtype == torch.float64 else None, None
        for weight in found[1].parameters() if found and temperature != 1 else ():
            weight.div_(temperature)

    def freeze(self, stride: int) -> None:
        """Stop training the stem and the stages down to this stride, but never the last stage."""
        if not (stride and isinstance(self.network, Network)):
            return
        parts, reached = [self.network.stem, *self.network.stages[:-1]], 1
        for part in parts:
            # A shortcut strides beside the branch, so it does not count.
            strides = (getattr(each, "stride", 1) for name, each in part.named_modules() if "shortcut" not in name)
            reached *= math.prod(each[0] if isinstance(each, tuple) else each for each in strides)
            if reached <= stride:
                self._frozen.append(part.requires_grad_(False).eval())

    def train(self, mode: bool = True) -> "Classifier":
        super().train(mode)
        for part in self._frozen:
            part.eval()
        return self

    def set_dropout(self, rate: float) -> None:
        """Set the dropout before the classifier."""
        if isinstance(self.network, Network | resnet.ResNet):
            self.network.dropout.p = rate
            return
        # timm's families keep it in one of these places.
        for name, module in self.network.named_modules():
            if isinstance(module, nn.Dropout) and name.startswith("head"):
                module.p = rate
        if hasattr(self.network, "drop_rate"):
            self.network.drop_rate = rate  # type: ignore[assignment]


def at_least_fp32(outputs: Tensor) -> Tensor:
    return outputs if outputs.dtype == torch.float64 else outputs.float()


def build_model(
    spec: ModelSpec,
    classes: int,
    *,
    stochastic_depth: float = 0.0,
    zero_gamma: bool = True,
    pretrained: bool = False,
) -> Classifier:
    """With fresh weights, unless it is `pretrained` or the user's own module."""
    if isinstance(spec, TimmModel):
        return _build_timm(spec, classes, zero_gamma, pretrained)
    network: nn.Module
    if isinstance(spec, UserModule):
        network = with_classes(spec, classes)
    elif isinstance(spec, ResNet):
        network = resnet.ResNet(
            spec.depth, spec.variant, classes, zero_gamma=zero_gamma, in_channels=spec.input.channels
        )
    else:
        params = count(spec, classes).params
        require(params <= MAX_PARAMS, f"{spec.name} has {params:,} parameters, over the limit of {MAX_PARAMS:,}")
        layout = (spec.ends, spec.blocks_by_stage(), build_block, classes)
        network = Network(*layout, stochastic_depth=stochastic_depth, zero_gamma=zero_gamma)
    return Classifier(network, *normalisation_for(spec.input))


def build_block(block: Block) -> nn.Module:
    return registry.find(block.kind).build(block)


def normalisation_for(
    input: InputSpec, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> tuple[list[float], list[float]]:
    """Statistics of RGB values in 0..1, carried over to the input's own channels and range."""
    if input.channels != len(mean):
        mean, std = [fmean(mean)] * input.channels, [fmean(std)] * input.channels
    low, high = input.value_range
    return [low + (high - low) * value for value in mean], [(high - low) * value for value in std]


def pretrained_timm(name: str) -> Classifier:
    return build_model(timm_spec(name), 1000, pretrained=True)


def licence_of(name: str) -> str | None:
    return getattr(import_extra("timm", "timm").get_pretrained_cfg(timm_spec(name).timm_name), "license", None)


def timm_spec(given: str) -> TimmModel:
    """From timm:NAME."""
    timm, name = import_extra("timm", "timm"), given.partition(":")[2]
    # Only timm's own registry: its hf-hub: and local-dir: sources can point at pickles.
    if ":" in name or not timm.is_model(name):
        similar = ", ".join(timm.list_models(f"*{name[:6]}*")[:8]) or "none"
        raise UserError(f"timm has no model named {name!r}. Similar names: {similar}")
    with explaining(RuntimeError, f"timm:{name}"):
        config = timm.get_pretrained_cfg(name)
    size, fixed = (config.input_size[-1], config.fixed_input_size) if config else (224, False)
    return TimmModel(name=f"timm:{name}", timm_name=name, resolution=size, fixed_size=fixed)


def _build_timm(spec: TimmModel, classes: int, zero_gamma: bool, pretrained: bool) -> Classifier:
    timm = import_extra("timm", "timm")
    timm_spec(f"timm:{spec.timm_name}")  # which checks the name, since a file may have given it
    options: dict[str, Any] = {"img_size": spec.input.shape[1:]} if spec.fixed_size else {}
    options["in_chans"] = spec.input.channels
    if not zero_gamma and timm.models.is_model_in_modules(spec.timm_name, ["resnet"]):
        options["zero_init_last"] = False
    outputs = 0 if spec.pools_patches else classes
    if pretrained:
        inform_once(f"Loading the weights of {spec.name}, which are downloaded from Hugging Face the first time")
        hub.require_reachable(spec.timm_name)
        if cached := hub.cached_weights(spec.timm_name):  # or timm would ask the Hub whether they have changed
            options["pretrained_cfg_overlay"] = {"file": cached}
    try:
        network = timm.create_model(spec.timm_name, pretrained=pretrained, num_classes=outputs, **options)
    except SafetensorError as error:
        raise UserError(
            f"{Path(cached or spec.name).resolve()} is damaged ({error}). Delete it and try again"
        ) from None
    except Exception as error:  # the hub client raises many unrelated kinds
        raise UserError(f"timm could not {'fetch' if pretrained else 'build'} {spec.timm_name}: {error}") from error
    if spec.pools_patches:
        network = TokenAndPatches(network, classes)
    if classes != network.pretrained_cfg.get("num_classes") and (classifier := classifier_of(network)):
        classifier[1].reset_parameters()  # some of timm's rules give very large weights to a classifier of few classes
    return Classifier(
        network, *normalisation_for(spec.input, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    )
