"""One class for each picture. A is the share that are right."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nas.tasks.task import Answer, Task

if TYPE_CHECKING:
    from torch import Tensor


def label_for(outputs: np.ndarray, names: Sequence[str]) -> str:
    return names[int(outputs.argmax())]


def probability_for(outputs: np.ndarray) -> float:
    return float(1 / np.exp(outputs - outputs.max()).sum())


class Classification(Task):
    label_for, probability_for = staticmethod(label_for), staticmethod(probability_for)
    name, metric, outputs, no_label = "classification", "accuracy", "classes", -1

    def loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        """The true class gets 1 − ε and the others ε/(K − 1) each, where PyTorch would spread ε over all K."""
        from torch.nn.functional import cross_entropy

        smoothing *= outputs.shape[1] / max(1, outputs.shape[1] - 1)
        return cross_entropy(outputs, targets, reduction="none", ignore_index=-1, label_smoothing=smoothing)

    def distillation_loss(self, outputs: "Tensor", taught: "Tensor", temperature: float) -> "Tensor":
        """Hinton's T² × cross-entropy, less the teacher's own entropy: the same gradient, and 0 on agreement."""
        student, teacher = ((values / temperature).log_softmax(1) for values in (outputs, taught))
        return temperature**2 * (teacher.exp() * (teacher - student)).sum(1).mean()

    def condense(self, outputs: "Tensor") -> "Tensor":
        """Up to five classes, likeliest first."""
        return outputs.topk(min(5, outputs.shape[1])).indices

    def score(self, outputs: np.ndarray, targets: np.ndarray, balanced: bool = False) -> float:
        return super().score(outputs, targets) if balanced else float(np.mean(outputs[:, 0] == targets))

    def score_by_output(self, outputs: np.ndarray, targets: np.ndarray) -> dict[int, float]:
        total, right = np.bincount(targets), np.bincount(targets, outputs[:, 0] == targets)
        return {int(label): float(right[label] / total[label]) for label in np.flatnonzero(total)}

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        return {
            "accuracy": self.score(outputs, targets),
            "top5": float((outputs == targets[:, None]).any(axis=1).mean()),
            "balanced_accuracy": self.score(outputs, targets, balanced=True),
        }

    def confidences(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1), logits.argmax(1) == targets

    def chance(self, targets: np.ndarray) -> float:
        return float(np.bincount(targets).max() / len(targets))

    def answer(self, outputs: np.ndarray, names: Sequence[str]) -> Answer:
        return Answer(label_for(outputs, names), probability_for(outputs))

    def label_of(self, target: np.ndarray, names: Sequence[str]) -> str:
        return names[int(target)]
