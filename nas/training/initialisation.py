"""Starting a training from pretrained weights, fitted to some of the user's pictures."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nas.common.errors import require
from nas.data.augmentation.augment import as_float, resize
from nas.data.batches import Batches
from nas.data.examples import Examples
from nas.device.runtime import Runtime
from nas.models.build import Classifier
from nas.models.user_module import classifier_of
from nas.training.known_features import KnownFeatures
from nas.transfer.probe import classifier, features_of, fit_probe

_PIXELS = 128 * 128**2  # in all. Refitting a mobile network to them takes about half a second on one core
_FEWEST_PICTURES, _MOST_PICTURES = 16, 256


def first_pictures(training: Examples, device: torch.device, size: int | None = None) -> Tensor:
    """Enough of them to refit a network, or to measure its batch-norm statistics."""
    input = training.input.resized(size or training.shape.size)
    wanted = np.clip(_PIXELS // (input.height * input.width), _FEWEST_PICTURES, _MOST_PICTURES)
    pictures = torch.from_numpy(training.read(np.arange(min(wanted, len(training))))).permute(0, 3, 1, 2)
    return as_float(resize(pictures, size or training.shape.size).to(device))


@torch.no_grad()
def start_from_probe(
    model: Classifier,
    pictures: Batches,
    runtime: Runtime,
    balanced: bool,
    classes: Sequence[str],
    known: tuple[Classifier, Sequence[str]] | None,
    known_features: KnownFeatures | None = None,
) -> tuple[Tensor | None, Tensor | None]:
    """Fit the classifier. `known` is a model whose own rows are kept.

    If that needed a probe, it gives the features, and each picture's outputs as if it had been left out.
    """
    layer, features, left_out = classifier_of(model.network), None, None
    if layer is None or layer[1].out_features != len(classes):  # its last layer is not a linear one
        return None, None
    places = {name: place for place, name in enumerate(known[1] if known else ())}
    if not all(name in places for name in classes):
        if known_features:
            features = known_features.features(model, pictures.examples, runtime)
        else:
            features = features_of(model, pictures, runtime, pictures.examples.shape.size)
        is_applied_to_each_position = features.shape != (len(pictures), layer[1].in_features)
        if is_applied_to_each_position:
            return None, None
        left_out = fit_probe(model, features, pictures.labels, pictures.examples.task, balanced)
    if known and (kept := [row for row, name in enumerate(classes) if name in places]):
        own, theirs = layer[1], classifier(known[0])
        rows = [places[classes[row]] for row in kept]
        weight = theirs.weight[rows].to(own.weight)
        bias = weight.new_zeros(len(rows)) if theirs.bias is None else theirs.bias[rows].to(own.weight)
        bias = bias if known[0].output_offset is None else bias + known[0].output_offset[rows].to(bias.device)
        if model.output_factor is not None and model.output_offset is not None:  # theirs give the targets' own units
            weight = weight / model.output_factor[kept, None]
            bias = (bias - model.output_offset[kept]) / model.output_factor[kept]
        for tensor, values in ((own.weight, weight), (own.bias, bias)):
            if tensor is not None:
                if features is not None and pictures.labels.ndim == 1:  # only the differences between logits count
                    tensor += (values - tensor[kept]).mean(0)
                tensor[kept] = values.to(tensor)
    return features, left_out


def refuse_dropped_classes(before: list[str], now: list[str]) -> None:
    """With no class in common it is a new task, and nothing is lost that the user expects to keep."""
    dropped = [name for name in before if name not in now]
    names = ", ".join(dropped[:8]) + (f" and {len(dropped) - 8} more" if len(dropped) > 8 else "")
    require(
        len(dropped) in (0, len(before)),
        f"--init also knows {names}, which these pictures lack, so the new model would forget them. Add some pictures "
        "of each, or pass --drop-classes",
    )
