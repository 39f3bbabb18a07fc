"""Running a model over held-out pictures."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor, nn

from nas.common.progress import bar
from nas.data.augmentation.augment import as_float, resize
from nas.data.batches import Batches
from nas.device.runtime import Runtime
from nas.device.streams import CudaStream
from nas.models.build import at_least_fp32
from nas.models.features import FeatureReader
from nas.models.user_module import classifier_of
from nas.runs.model_record import Answered, Evaluation
from nas.tasks import CLASSIFICATION, TASKS
from nas.tasks.task import Task
from nas.training.distributed.ranks import SINGLE_PROCESS, Ranks
from nas.training.step.graph import GraphedStep

_RESAMPLES = 300
_MOST_VALUES = 3 * 2**21  # in a batch's pictures. That is 41 photos of 224 px, which a small GPU has room for
_ENOUGH_OF_A_CLASS = 5
_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_CALIBRATION_BINS = 10


class DivergedError(ArithmeticError):
    """Training produced NaN or infinity."""


@dataclass(frozen=True)
class Scores:
    labels: np.ndarray
    logits: np.ndarray
    task: Task = TASKS[CLASSIFICATION]
    units: np.ndarray | None = None  # pictures that share one, as a patient's do, are not independent
    features: np.ndarray | None = None  # what the classifier was given, if that was asked for
    novelty: np.ndarray | None = None  # of each picture, if the model has a measure of it

    @cached_property
    def outputs(self) -> np.ndarray:
        return self.task.condense(torch.from_numpy(self.logits)).numpy()

    def loss(self, temperature: float = 1, doubt: float = 0) -> float:
        logits = torch.from_numpy(self.logits).double() / temperature
        labels = torch.tensor(self.labels, dtype=torch.float64 if self.labels.ndim > 1 else None)
        return float(self.task.doubting_loss(logits, labels, doubt).mean())

    def accuracy(self, balanced: bool = False) -> float:
        """The task's score A."""
        return self.task.score(self.outputs, self.labels, balanced)

    def ignored(self) -> list[int]:
        """The classes that are never predicted, although they have enough pictures for that to be no accident."""
        counts = np.bincount(self.labels) if self.labels.ndim == 1 else np.empty(0)
        return np.setdiff1d(np.flatnonzero(counts >= _ENOUGH_OF_A_CLASS), self.outputs[:, 0]).tolist()

    def resampled(self, balanced: bool = False) -> list[float]:
        """A on bootstrap samples of the units. The same pictures always give the same samples."""
        rng, members = np.random.default_rng(0), self._members
        if len(members) == len(self.labels) or len(members) == 1:
            samples = [rng.integers(len(self.labels), size=len(self.labels)) for _ in range(_RESAMPLES)]
        else:
            draws = (rng.integers(len(members), size=len(members)) for _ in range(_RESAMPLES))
            samples = [np.concatenate([members[unit] for unit in draw]) for draw in draws]
        scores = np.array([self.task.score(self.outputs[rows], self.labels[rows], balanced) for rows in samples])
        return (scores.mean() + self._widening * (scores - scores.mean())).round(5).tolist()

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """The rows of each unit."""
        units = np.arange(len(self.labels)) if self.units is None else self.units
        order = np.argsort(units, kind="stable")
        return np.split(order, 1 + np.flatnonzero(np.diff(units[order])))

    @property
    def independent(self) -> int:
        return len(self._members)

    @property
    def _widening(self) -> float:
        """A bootstrap of a few groups is too narrow. This brings 1.96 of its deviations to Student's interval."""
        count = len(self._members)
        if count == len(self.labels):
            return 1.0
        if count == 1:  # all its pictures say no more than one would
            return math.sqrt(len(self.labels))
        return math.sqrt(count / (count - 1)) * float(stdtrit(count - 1, 0.975)) / 1.96

    def evaluation(self, split: str, classes: Sequence[str], balanced: bool = False) -> Evaluation:
        metrics, has_classes = self.task.metrics(self.outputs, self.labels), self.labels.ndim == 1
        answered = []
        if found := self.task.confidences(self.logits, self.labels):
            confidence, is_right = found
            bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
            gaps = np.abs(np.bincount(bins, confidence - is_right))
            metrics |= {"log_loss": self.loss(), "calibration_error": float(gaps.sum() / len(bins))}
            above = {threshold: is_right[confidence >= threshold] for threshold in _THRESHOLDS}
            answered = [Answered(t, len(own) / len(bins), float(own.mean())) for t, own in above.items() if len(own)]
        pairs = Counter(zip(self.labels.tolist(), self.outputs[:, 0].tolist(), strict=True) if has_classes else ())
        return Evaluation(
            split=split,
            pictures=len(self.labels),
            independent=self.independent,
            accuracy=self.accuracy(balanced),
            top5=metrics.get("top5"),
            balanced_accuracy=metrics.get("balanced_accuracy"),
            per_class={classes[n]: score for n, score in self.task.score_by_output(self.outputs, self.labels).items()},
            confusion=[(*pair, number) for pair, number in sorted(pairs.items())],
            task=self.task.name,
            metrics=metrics,
            answered=answered,
            ignored=[classes[label] for label in self.ignored()],
            unknown=None if self.novelty is None else float(np.mean(self.novelty > 1)),
        )


@torch.no_grad()
def infer(model: nn.Module, pictures: Tensor, runtime: Runtime) -> Tensor:
    if model.training:
        model.eval()
    with runtime.cudnn_settings(), runtime.autocast():
        return at_least_fp32(model(as_float(pictures)))


class Scoring:
    """It stays on the device, as a CUDA graph where the runtime uses them. Only read() waits."""

    def __init__(
        self,
        model: nn.Module,
        runtime: Runtime,
        size: int | None = None,
        stream: CudaStream | None = None,
        reader: FeatureReader | None = None,
    ) -> None:
        self._reader = reader
        self._model, self._runtime, self._size, self._graph = model, runtime, size, GraphedStep(runtime, stream)
        self._latest: Tensor | None = None  # a graph always writes to the same place

    def queue(self, batches: Batches, batch_size: int) -> "Scoring":
        self._logits, self._features, self._examples = list[Tensor](), list[Tensor](), batches.examples
        batch_size = max(1, min(batch_size, _MOST_VALUES // batches.examples.input.values))
        with bar("Scoring", len(batches), "pictures") as progress:
            for pictures, _ in batches.in_order(batch_size) if len(batches) else ():
                self._graph.run(self._score_batch, pictures)
                assert self._latest is not None
                self._logits.append(self._latest.clone())
                if self._reader and (features := self._reader.take()) is not None:
                    self._features.append(features.cpu())
                progress.update(min(batch_size, len(batches) - progress.n))
        return self

    def _score_batch(self, pictures: Tensor) -> None:
        logits = infer(self._model, resize(pictures, self._size) if self._size else pictures, self._runtime)
        self._latest = logits if self._latest is None else self._latest.copy_(logits)

    def read(self, ranks: Ranks = SINGLE_PROCESS) -> Scores:
        """Under torchrun, the batches were this rank's shard, and the scores cover all ranks."""
        examples = self._examples
        units = np.empty(0, int) if examples.units is None else examples.units
        own: tuple[np.ndarray, ...] = ()
        if self._logits:
            features = torch.cat(self._features or [torch.empty(0)])[: len(examples)].numpy()
            own = (examples.labels, torch.cat(self._logits)[: len(examples)].cpu().numpy(), units, features)
        labels, logits, units, features = map(np.concatenate, zip(*filter(None, ranks.gather(own)), strict=True))
        if not np.isfinite(logits).all():
            raise DivergedError("the network's outputs are not finite")
        return Scores(labels, logits, examples.task, units if len(units) else None, features if len(features) else None)


def score(
    model: nn.Module, batches: Batches, runtime: Runtime, batch_size: int, ranks: Ranks = SINGLE_PROCESS
) -> Scores:
    """With the features, if the model ends in a linear layer. A single pass would not repay capturing a graph."""
    with closing(FeatureReader(model)) if classifier_of(model) else nullcontext() as reader:
        return Scoring(model, replace(runtime, cuda_graph=False), reader=reader).queue(batches, batch_size).read(ranks)
