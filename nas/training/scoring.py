"""Running a model over held-out pictures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nas.data.augment import as_float, resize
from nas.data.batches import Batches
from nas.device.runtime import Runtime
from nas.device.streams import CudaStream
from nas.models.build import at_least_fp32
from nas.runs.model_record import Evaluation
from nas.tasks import CLASSIFICATION, TASKS
from nas.tasks.task import Task
from nas.training.ranks import SINGLE_PROCESS, Ranks
from nas.training.step.graph import GraphedStep

_RESAMPLES = 300
_ENOUGH_OF_A_CLASS = 5


class DivergedError(ArithmeticError):
    """Training produced NaN or infinity."""


@dataclass(frozen=True)
class Scores:
    labels: np.ndarray
    outputs: np.ndarray  # as the task condenses them
    task: Task = TASKS[CLASSIFICATION]

    @classmethod
    def of(cls, labels: np.ndarray, outputs: np.ndarray, task: Task = TASKS[CLASSIFICATION]) -> "Scores":
        return cls(labels, task.condense(torch.from_numpy(outputs)).numpy(), task)

    def accuracy(self, balanced: bool = False) -> float:
        """The task's score A."""
        return self.task.score(self.outputs, self.labels, balanced)

    def ignored(self) -> list[int]:
        """The classes that are never predicted, although they have enough pictures for that to be no accident."""
        counts = np.bincount(self.labels) if self.labels.ndim == 1 else np.empty(0)
        return np.setdiff1d(np.flatnonzero(counts >= _ENOUGH_OF_A_CLASS), self.outputs[:, 0]).tolist()

    def resampled(self, balanced: bool = False) -> list[float]:
        """A on bootstrap samples of the pictures. Equally many pictures always give the same samples."""
        rng, count = np.random.default_rng(0), len(self.labels)
        samples = (rng.integers(count, size=count) for _ in range(_RESAMPLES))
        return [round(self.task.score(self.outputs[rows], self.labels[rows], balanced), 5) for rows in samples]

    def evaluation(self, split: str, classes: Sequence[str], balanced: bool = False) -> Evaluation:
        metrics, has_classes = self.task.metrics(self.outputs, self.labels), self.labels.ndim == 1
        pairs = Counter(zip(self.labels.tolist(), self.outputs[:, 0].tolist(), strict=True) if has_classes else ())
        return Evaluation(
            split=split,
            pictures=len(self.labels),
            accuracy=self.accuracy(balanced),
            top5=metrics.get("top5"),
            balanced_accuracy=metrics.get("balanced_accuracy"),
            per_class={classes[n]: score for n, score in self.task.score_by_output(self.outputs, self.labels).items()},
            confusion=[(*pair, number) for pair, number in sorted(pairs.items())],
            task=self.task.name,
            metrics=metrics,
            ignored=[classes[label] for label in self.ignored()],
        )


@torch.no_grad()
def infer(model: nn.Module, pictures: Tensor, runtime: Runtime) -> Tensor:
    if model.training:
        model.eval()
    with runtime.cudnn_settings(), runtime.autocast():
        return at_least_fp32(model(as_float(pictures)))


def score(
    model: nn.Module,
    batches: Batches,
    runtime: Runtime,
    batch_size: int,
    size: int | None = None,
    ranks: Ranks = SINGLE_PROCESS,
) -> Scores:
    """Under torchrun, `batches` is this rank's shard, and the scores cover all ranks."""
    ranked, finite = [], []
    for pictures, _ in batches.in_order(batch_size) if len(batches) else ():
        logits = infer(model, resize(pictures, size) if size else pictures, runtime)
        ranked.append(batches.examples.task.condense(logits))
        finite.append(logits.isfinite().all())
    own = (
        (batches.examples.labels, torch.cat(ranked)[: len(batches)].cpu().numpy(), bool(torch.stack(finite).all()))
        if ranked
        else ()
    )
    labels, choices, are_finite = zip(*filter(None, ranks.gather(own)), strict=True)
    if not all(are_finite):
        raise DivergedError("the network's outputs are not finite")
    return Scores(np.concatenate(labels), np.concatenate(choices), batches.examples.task)


class QueuedScoring:
    """Scoring that stays on the device, as a CUDA graph where the runtime uses them. Only read() waits."""

    def __init__(
        self, model: nn.Module, runtime: Runtime, task: Task, stream: CudaStream | None = None, size: int | None = None
    ) -> None:
        self._size = size
        self._model, self._runtime, self._task, self._graph = model, runtime, task, GraphedStep(runtime, stream)
        self._is_finite = torch.ones((), dtype=torch.bool, device=runtime.device)
        self._latest: Tensor | None = None  # a graph always writes to the same place
        self._outputs: list[Tensor] = []
        self._labels: np.ndarray = np.empty(0)

    def queue(self, batches: Batches, batch_size: int) -> None:
        self._outputs, self._labels = [], batches.examples.labels
        for pictures, _ in batches.in_order(batch_size):
            self._graph.run(self._score_batch, pictures)
            assert self._latest is not None
            self._outputs.append(self._latest.clone())

    def _score_batch(self, pictures: Tensor) -> None:
        logits = infer(self._model, resize(pictures, self._size) if self._size else pictures, self._runtime)
        condensed = self._task.condense(logits)
        self._latest = condensed.clone() if self._latest is None else self._latest.copy_(condensed)
        self._is_finite &= logits.isfinite().all()

    def read(self, balanced: bool) -> float:
        if not self._is_finite:
            raise DivergedError("the network's outputs are not finite")
        return self._task.score(torch.cat(self._outputs)[: len(self._labels)].cpu().numpy(), self._labels, balanced)
