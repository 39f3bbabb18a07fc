"""The interface of a task. A network has one output for each class, label or numeric target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class Answer(NamedTuple):
    label: str
    probability: float | None
    values: dict[str, float] | None = None  # each label's probability, or each numeric target


class Task(ABC):
    name: str
    metric: str  # what its score A is called
    outputs: str  # what its outputs are called
    label_for: Callable[[np.ndarray, Sequence[str]], str]  # from outputs and their names. predict.py copies it
    probability_for: Callable[[np.ndarray], float | None]  # that this label is right. It is copied too
    no_label: float = np.nan  # the target of an unlabelled picture, which adds nothing to the loss

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor", smoothing: float) -> "Tensor":
        """For each picture."""

    def doubting_loss(self, outputs: "Tensor", targets: "Tensor", doubt: float) -> "Tensor":
        """For each picture, if each of its labels has this chance of being wrong."""
        return self.loss(outputs, targets, doubt)

    @abstractmethod
    def distillation_loss(self, outputs: "Tensor", taught: "Tensor", temperature: float) -> "Tensor": ...

    def output_scale(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """An offset and a factor for each output, with which an untrained network starts near the training targets."""
        return None

    def condense(self, outputs: "Tensor") -> "Tensor":
        """Reduce a batch's outputs to what scoring needs. score(), score_by_output() and metrics() take the result."""
        return outputs

    def score(self, outputs: np.ndarray, targets: np.ndarray, balanced: bool = False) -> float:
        """A, from 0 to 1."""
        return float(np.mean(list(self.score_by_output(outputs, targets).values()) or [0]))

    @abstractmethod
    def score_by_output(self, outputs: np.ndarray, targets: np.ndarray) -> dict[int, float]: ...

    @abstractmethod
    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]: ...

    def confidences(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Each answer's probability, and whether it is right. None if answers have no probability."""
        return None

    @abstractmethod
    def chance(self, targets: np.ndarray) -> float:
        """The score of a model that ignores the picture."""

    @abstractmethod
    def answer(self, outputs: np.ndarray, names: Sequence[str]) -> Answer:
        """For one picture's whole outputs."""

    def label_of(self, target: np.ndarray, names: Sequence[str]) -> str:
        """A picture's true label, written as an answer's is."""
        return self.label_for(target, names)
