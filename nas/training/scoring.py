"""Running a model over held-out pictures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nas.data.augment import resize
from nas.data.batches import Batches
from nas.device.runtime import Runtime
from nas.device.streams import CudaStream
from nas.runs.model_record import Evaluation
from nas.training.graph import GraphedStep
from nas.training.ranks import SINGLE_PROCESS, Ranks

_RESAMPLES = 300


class DivergedError(ArithmeticError):
    """Training produced NaN or infinity."""


@dataclass(frozen=True)
class Scores:
    labels: np.ndarray
    ranked: np.ndarray  # for each picture, up to five classes, likeliest first

    @classmethod
    def of(cls, labels: np.ndarray, outputs: np.ndarray) -> "Scores":
        return cls(labels, np.argsort(-outputs, axis=1, kind="stable")[:, :5])

    def resampled(self, balanced: bool = False) -> list[float]:
        """The accuracy on bootstrap samples of the pictures. Equally many pictures always give the same samples."""
        rng, count = np.random.default_rng(0), len(self.labels)
        samples = (rng.integers(count, size=count) for _ in range(_RESAMPLES))
        return [round(Scores(self.labels[rows], self.ranked[rows]).accuracy(balanced), 5) for rows in samples]

    def accuracy(self, balanced: bool = False) -> float:
        return float(np.mean(list(self.per_class().values()) if balanced else self.ranked[:, 0] == self.labels))

    def top5(self) -> float:
        return float((self.ranked == self.labels[:, None]).any(axis=1).mean())

    def per_class(self) -> dict[int, float]:
        """For the classes that have pictures."""
        total, right = np.bincount(self.labels), np.bincount(self.labels, self.ranked[:, 0] == self.labels)
        return {int(label): float(right[label] / total[label]) for label in np.flatnonzero(total)}

    def evaluation(self, split: str, classes: Sequence[str]) -> Evaluation:
        pairs = Counter(zip(self.labels.tolist(), self.ranked[:, 0].tolist(), strict=True))
        return Evaluation(
            split=split,
            pictures=len(self.labels),
            accuracy=self.accuracy(),
            top5=self.top5(),
            balanced_accuracy=self.accuracy(balanced=True),
            per_class={classes[label]: accuracy for label, accuracy in self.per_class().items()},
            confusion=[(*pair, number) for pair, number in sorted(pairs.items())],
        )


@torch.no_grad()
def infer(model: nn.Module, pictures: Tensor, runtime: Runtime) -> Tensor:
    """Logits for uint8 pictures."""
    if model.training:
        model.eval()
    with runtime.cudnn_settings(), runtime.autocast():
        return model(pictures.float().div_(255)).float()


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
        ranked.append(logits.topk(min(5, logits.shape[1])).indices)
        finite.append(logits.isfinite().all())
    own = (
        (batches.examples.labels, torch.cat(ranked)[: len(batches)].cpu().numpy(), bool(torch.stack(finite).all()))
        if ranked
        else ()
    )
    labels, choices, are_finite = zip(*filter(None, ranks.gather(own)), strict=True)
    if not all(are_finite):
        raise DivergedError("the network's outputs are not finite")
    return Scores(np.concatenate(labels), np.concatenate(choices))


class AccuracyCounter:
    """Counts right answers on the device, as a CUDA graph where the runtime uses them. Only read() waits."""

    def __init__(self, model: nn.Module, runtime: Runtime, classes: int, stream: CudaStream | None = None) -> None:
        self._model, self._runtime, self._graph = model, runtime, GraphedStep(runtime, stream)
        self._right = torch.zeros(classes, device=runtime.device)
        self._is_finite = torch.ones((), dtype=torch.bool, device=runtime.device)
        self._totals: np.ndarray = np.zeros(classes)

    def count(self, batches: Batches, batch_size: int) -> None:
        self._right.zero_()
        self._totals = np.bincount(batches.examples.labels, minlength=len(self._right))
        for batch in batches.in_order(batch_size):
            self._graph.run(self._count_batch, *batch)

    def _count_batch(self, pictures: Tensor, labels: Tensor) -> None:
        logits = infer(self._model, pictures, self._runtime)
        # Padding has a negative label, which no prediction equals.
        self._right.index_add_(0, labels.clamp(min=0), (logits.argmax(1) == labels).float())
        self._is_finite &= logits.isfinite().all()

    def read(self, balanced: bool) -> float:
        if not self._is_finite:
            raise DivergedError("the network's outputs are not finite")
        right, present = np.array(self._right.tolist()), self._totals > 0
        return float(np.mean(right[present] / self._totals[present]) if balanced else right.sum() / self._totals.sum())
