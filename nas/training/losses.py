"""The losses of "Bag of Tricks"."""

import torch
from torch import Tensor
from torch.nn import functional as F

from nas.data.unlabelled import NO_LABEL


def smoothed_loss(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Per sample. The true class gets 1 − ε and the others ε/(K − 1) each, where PyTorch would spread ε over all K."""
    classes = logits.shape[1]
    smoothing = smoothing * classes / max(1, classes - 1)
    return F.cross_entropy(logits, labels, reduction="none", ignore_index=NO_LABEL, label_smoothing=smoothing)


def mixed_loss(logits: Tensor, labels: Tensor, others: Tensor, kept: Tensor, smoothing: float) -> Tensor:
    return torch.lerp(smoothed_loss(logits, others, smoothing), smoothed_loss(logits, labels, smoothing), kept)


def distillation_loss(logits: Tensor, taught: Tensor, temperature: float) -> Tensor:
    """The paper's T² × cross-entropy, less the teacher's own entropy: the same gradient, and 0 on agreement."""
    student, teacher = (F.log_softmax(values / temperature, dim=1) for values in (logits, taught))
    return temperature**2 * F.kl_div(student, teacher, reduction="batchmean", log_target=True)
