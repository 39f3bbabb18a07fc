"""The losses of "Bag of Tricks"."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def smoothed_loss(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Per sample. The true class gets 1 − ε and the others ε/(K − 1) each, where PyTorch would spread ε over all K."""
    classes = logits.shape[1]
    return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing * classes / max(1, classes - 1))


def mixed_loss(logits: Tensor, labels: Tensor, others: Tensor, kept: Tensor, smoothing: float) -> Tensor:
    return torch.lerp(smoothed_loss(logits, others, smoothing), smoothed_loss(logits, labels, smoothing), kept)


def distillation_loss(logits: Tensor, taught: Tensor, temperature: float) -> Tensor:
    """The paper's T² × cross-entropy, less the teacher's own entropy: the same gradient, and 0 on agreement."""
    student, teacher = (F.log_softmax(values / temperature, dim=1) for values in (logits, taught))
    return temperature**2 * F.kl_div(student, teacher, reduction="batchmean", log_target=True)


@dataclass(frozen=True)
class Teacher:
    model: nn.Module
    resolution: int
    temperature: float

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        """For the student's augmented images, at the size that the teacher knows."""
        if images.shape[2] != self.resolution:
            images = F.interpolate(images, self.resolution, mode="bilinear", antialias=True)
        return self.model(images).float()
