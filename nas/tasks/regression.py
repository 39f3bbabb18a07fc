"""One or more numbers for each picture.

A is 1 / (2 − R²), since the reward needs a positive score. It is 1 with no error and 0.5 for always guessing the
mean, and it is close to R² for a good model.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nas.tasks.task import Answer, Task

if TYPE_CHECKING:
    from torch import Tensor


def needs_float64(means: ArrayLike, spreads: ArrayLike) -> bool:
    """Whether any target, such as a Unix time, varies only in the last of float32's digits."""
    return bool((np.abs(means) > 1e4 * np.where(np.greater(spreads, 0), spreads, np.inf)).any())


def label_for(outputs: np.ndarray, names: Sequence[str]) -> str:
    return "|".join(f"{value:.{2 * value.itemsize - 1}g}" for value in outputs)


def probability_for(outputs: np.ndarray) -> None:
    return None


class Regression(Task):
    label_for, probability_for = staticmethod(label_for), staticmethod(probability_for)
    name, metric, outputs = "regression", "score", "numeric targets"

    def loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        from torch.nn.functional import huber_loss

        errors = (outputs - targets).where(targets.isfinite(), 0).float()
        return huber_loss(errors, errors.new_zeros(errors.shape), reduction="none").mean(1)

    def distillation_loss(self, outputs: "Tensor", taught: "Tensor", temperature: float) -> "Tensor":
        return self.loss(outputs, taught, 0).mean()

    def output_scale(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = targets.std(axis=0)
        return targets.mean(axis=0), np.where(spread > 0, spread, 1)

    def score(self, outputs: np.ndarray, targets: np.ndarray, balanced: bool = False) -> float:
        return float(1 / (2 - _r2(outputs, targets).mean()))

    def score_by_output(self, outputs: np.ndarray, targets: np.ndarray) -> dict[int, float]:
        return dict(enumerate((1 / (2 - _r2(outputs, targets))).tolist()))

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        errors = outputs.astype(float) - targets
        return {
            "score": self.score(outputs, targets),
            "r2": float(_r2(outputs, targets).mean()),
            "mae": float(np.abs(errors).mean()),
            "rmse": float(np.sqrt((errors**2).mean(axis=0)).mean()),
        }

    def chance(self, targets: np.ndarray) -> float:
        return 0.5

    def answer(self, outputs: np.ndarray, names: Sequence[str]) -> Answer:
        return Answer(label_for(outputs, names), None, dict(zip(names, outputs.tolist(), strict=True)))


def _r2(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each target. As in scikit-learn, one that never varies gets 1 if it is met exactly, and else 0."""
    error, variance = ((outputs.astype(float) - targets) ** 2).mean(axis=0), targets.astype(float).var(axis=0)
    return 1 - np.divide(error, variance, out=1.0 * (error > 0), where=variance > 0)
