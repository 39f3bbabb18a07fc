"""Starting a training from pretrained weights, fitted to some of the user's pictures."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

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
    found = classifier_of(model.network)
    if found is None or found[1].out_features != len(classes):  # its last layer is not a linear one
        return None, None
    layer = found[1]
    known_rows = {name: row for row, name in enumerate(known[1] if known else ())}
    features, left_out = None, None
    if not all(name in known_rows for name in classes):
        if known_features:
            features = known_features.features(model, pictures.examples, runtime)
        else:
            features = features_of(model, pictures, runtime, pictures.examples.shape.size)
        is_applied_to_each_position = features.shape != (len(pictures), layer.in_features)
        if is_applied_to_each_position:
            return None, None
        left_out = fit_probe(model, features, pictures.labels, pictures.examples.task, balanced)
    kept = [row for row, name in enumerate(classes) if name in known_rows]
    if known and kept:
        their_rows = [known_rows[classes[row]] for row in kept]
        weight, bias = _rows_of(known[0], their_rows, layer)
        if model.output_factor is not None and model.output_offset is not None:  # theirs give the targets' own units
            weight = weight / model.output_factor[kept, None]
            bias = (bias - model.output_offset[kept]) / model.output_factor[kept]
        has_probed_classes = features is not None and pictures.labels.ndim == 1
        _set_rows(layer.weight, kept, weight, shift_others=has_probed_classes)
        if layer.bias is not None:
            _set_rows(layer.bias, kept, bias, shift_others=has_probed_classes)
    return features, left_out


def _rows_of(model: Classifier, rows: list[int], like: nn.Linear) -> tuple[Tensor, Tensor]:
    """The weights and biases of these outputs, on the device of `like`. The biases include the model's own offset."""
    layer = classifier(model)
    weight = layer.weight[rows].to(like.weight)
    bias = weight.new_zeros(len(rows)) if layer.bias is None else layer.bias[rows].to(like.weight)
    if model.output_offset is not None:
        bias = bias + model.output_offset[rows].to(bias.device)
    return weight, bias


def _set_rows(tensor: Tensor, rows: list[int], values: Tensor, shift_others: bool) -> None:
    if shift_others:  # only the differences between logits count, so the probe's rows move as far as these do
        tensor += (values - tensor[rows]).mean(0)
    tensor[rows] = values.to(tensor)


def refuse_dropped_classes(before: list[str], now: list[str]) -> None:
    """With no class in common it is a new task, and nothing is lost that the user expects to keep."""
    dropped = [name for name in before if name not in now]
    names = ", ".join(dropped[:8]) + (f" and {len(dropped) - 8} more" if len(dropped) > 8 else "")
    require(
        len(dropped) in (0, len(before)),
        f"--init also knows {names}, which these pictures lack, so the new model would forget them. Add some pictures "
        "of each, or pass --drop-classes",
    )
