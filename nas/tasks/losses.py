"""The tasks' losses. A picture without a label adds nothing to them."""

from torch import Tensor
from torch.nn import functional as F


def smoothed_loss(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Per sample. The true class gets 1 − ε and the others ε/(K − 1) each, where PyTorch would spread ε over all K."""
    classes = logits.shape[1]
    smoothing = smoothing * classes / max(1, classes - 1)
    return F.cross_entropy(logits, labels, reduction="none", ignore_index=-1, label_smoothing=smoothing)


def binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none")
    return (losses * targets.isfinite()).mean(1)


def huber_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return (F.huber_loss(outputs, targets.nan_to_num(), reduction="none") * targets.isfinite()).mean(1)


def distillation_loss(logits: Tensor, taught: Tensor, temperature: float) -> Tensor:
    """Hinton's T² × cross-entropy, less the teacher's own entropy: the same gradient, and 0 on agreement."""
    student, teacher = (F.log_softmax(values / temperature, dim=1) for values in (logits, taught))
    return temperature**2 * F.kl_div(student, teacher, reduction="batchmean", log_target=True)
