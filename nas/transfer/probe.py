"""A linear probe: the classifier that ridge regression fits to a frozen network's features."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.common.progress import bar
from nas.data.augmentation.augment import as_float, resize
from nas.data.batches import Batches
from nas.device.runtime import Runtime
from nas.models.build import Classifier
from nas.models.user_module import classifier_of
from nas.tasks.task import Task

_STRENGTHS = torch.logspace(-3, 1.5, 10).tolist()  # relative to the mean eigenvalue
_SMOOTHING = 0.1  # as in training, so that a fine-tune starts at the bottom of its loss
_CPU_PIXELS, _GPU_PIXELS = 2**19, 2**22  # of one batch. More would overflow a processor's cache, or a small GPU


@torch.no_grad()
def features_of(model: Classifier, pictures: Batches, runtime: Runtime, size: int) -> Tensor:
    """What the classifier is given for each picture. The model must be on the runtime's device."""
    found: list[Tensor] = []
    batch_size = min(128, max(8, (_GPU_PIXELS if runtime.on_gpu else _CPU_PIXELS) // size**2))
    keep = classifier(model).register_forward_pre_hook(lambda _, inputs: found.append(inputs[0].flatten(1).float()))
    with keep, runtime.cudnn_settings(), runtime.autocast(), bar("Features", len(pictures), "pictures") as progress:
        for batch, _ in pictures.in_order(batch_size):
            model.eval()(as_float(resize(batch, size)))
            progress.update(min(batch_size, len(pictures) - progress.n))
    return torch.cat(found)[: len(pictures)]


def classifier(model: Classifier) -> nn.Linear:
    found = classifier_of(model.network)
    assert found is not None
    return found[1]


def outputs_of(model: Classifier, features: Tensor) -> Tensor:
    return model.scaled(classifier(model)(features)).detach()


@torch.no_grad()
def fit_probe(model: Classifier, features: Tensor, labels: Tensor, task: Task, balanced: bool = False) -> Tensor:
    """Set the model's classifier, and give each picture's outputs from a fit that left it out.

    Its strength and temperature are those with which these are best.
    """
    layer, has_classes = classifier(model), labels.ndim == 1
    unit = 1.0 if model.output_factor is None else model.output_factor
    start = 0.0 if model.output_offset is None else model.output_offset / unit
    if labels.dtype == torch.float64:  # float32 holds such targets only once their offset is gone
        labels, start = (labels - model.output_offset).float(), 0.0  # type: ignore[operator]
    targets = F.one_hot(labels, layer.out_features).float() if has_classes else labels / unit
    shares = 1 / labels.bincount()[labels] if balanced else features.new_ones(len(features))
    shares = shares / shares.sum()
    centre, spread = shares @ features, features.std(0)
    spread = spread + spread.mean() + 1e-12  # halfway to standardising, which would blow up rarely active features
    root = shares.sqrt()[:, None]
    x, y = (features - centre) / spread * root, (targets - shares @ targets) * root
    weight, left_out = _ridge(x, y, shares)
    scale, bias = _fit_scale_and_bias(left_out / root, labels if has_classes else targets, shares, start, task)
    layer.weight.copy_((weight / spread[:, None] * scale).T)
    if layer.bias is not None:
        layer.bias.copy_(bias - layer.weight @ centre)
    return model.scaled(left_out / root * scale + bias)


def _ridge(x: Tensor, y: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The weights at the strength with the least leave-one-out error, and the leave-one-out predictions."""
    values, vectors = torch.linalg.eigh(
        (x.T @ x).to("cpu" if x.is_mps else x.device).double()
    )  # Apple's GPUs have no float64
    values, vectors = values.clamp_min(0).to(x), vectors.to(x)
    rotated = x @ vectors
    moments, squares = rotated.T @ y, rotated.square()

    def solve(strength: float) -> tuple[Tensor, Tensor]:
        inverse = 1 / (values + strength * values.mean() + 1e-12)
        weight, leverage = moments * inverse[:, None], shares + squares @ inverse
        return weight, (y - rotated @ weight) / (1 - leverage).clamp_min(1e-4)[:, None]

    weight, errors = min(map(solve, _STRENGTHS), key=lambda solved: float(solved[1].square().sum()))
    return vectors @ weight, y - errors


def _fit_scale_and_bias(
    outputs: Tensor, targets: Tensor, shares: Tensor, start: Tensor | float, task: Task
) -> list[Tensor]:
    """The scale and bias that minimise the task's loss. Classes compete, so they share one scale."""
    found = [outputs.new_ones(1 if targets.ndim == 1 else outputs.shape[1]), outputs.new_zeros(outputs.shape[1])]
    scale, bias = (each.requires_grad_() for each in found)
    optimizer = torch.optim.LBFGS(found, max_iter=25, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = shares @ task.loss(outputs * scale + bias + start, targets, _SMOOTHING)
        value = value + (1e-3 * (scale - 1).square().mean() + bias.square().mean()) / len(outputs)
        value.backward()
        return value

    optimizer.step(loss)
    return [scale.detach().clamp_min(1e-3), bias.detach()]
