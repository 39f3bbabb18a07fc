"""Any number of labels for each picture. A is the mean average precision, over the labels that some picture has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nas.tasks.task import Answer, Task

if TYPE_CHECKING:
    from torch import Tensor


def label_for(outputs: np.ndarray, names: Sequence[str]) -> str:
    return "|".join(names[place] for place in np.flatnonzero(outputs > 0).tolist())


def probability_for(outputs: np.ndarray) -> float:
    return float(np.exp(-np.logaddexp(0, -np.abs(outputs)).sum()))


class Multilabel(Task):
    label_for, probability_for = staticmethod(label_for), staticmethod(probability_for)
    name, metric, outputs = "multilabel", "mean average precision", "labels"

    def loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits as entropy

        return (entropy(outputs, targets.nan_to_num(), reduction="none") * targets.isfinite()).mean(1)

    def doubting_loss(self, outputs: "Tensor", targets: "Tensor", doubt: float) -> "Tensor":
        return self.loss(outputs, targets + doubt * (1 - 2 * targets), 0)

    def distillation_loss(self, outputs: "Tensor", taught: "Tensor", temperature: float) -> "Tensor":
        return temperature**2 * self.loss(outputs / temperature, (taught / temperature).sigmoid(), 0).mean()

    def output_scale(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share = (targets.sum(axis=0) + 1) / (len(targets) + 2)
        return np.log(share / (1 - share)), np.ones_like(share)

    def score_by_output(self, outputs: np.ndarray, targets: np.ndarray) -> dict[int, float]:
        return {int(n): _average_precision(outputs[:, n], targets[:, n]) for n in np.flatnonzero(targets.any(axis=0))}

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        said, true = outputs > 0, targets > 0
        return {
            "mean_average_precision": self.score(outputs, targets),
            "micro_f1": float(2 * (said & true).sum() / max(1, said.sum() + true.sum())),
            "exact_match": float((said == true).all(axis=1).mean()),
        }

    def confidences(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(-np.logaddexp(0, -np.abs(logits)).sum(1)), ((logits > 0) == (targets > 0)).all(1)

    def chance(self, targets: np.ndarray) -> float:
        return float(targets.mean())

    def answer(self, outputs: np.ndarray, names: Sequence[str]) -> Answer:
        """The labels that are likelier than not, and the probability that exactly those apply."""
        chances = np.exp(-np.logaddexp(0, -outputs))
        return Answer(
            label_for(outputs, names),
            probability_for(outputs),
            dict(zip(names, chances.tolist(), strict=True)),
        )


def _average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """The mean, over the pictures that have the label, of the precision among those that score at least as high."""
    everyone, positives = np.sort(scores), np.sort(scores[truth > 0])
    return float(
        np.mean((len(positives) - positives.searchsorted(positives)) / (len(scores) - everyone.searchsorted(positives)))
    )
