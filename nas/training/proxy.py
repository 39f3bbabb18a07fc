"""The short training that scores a candidate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from torch import nn

from nas.architecture.value import Architecture
from nas.data.augment import Augmentation
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import Examples, ImageData
from nas.data.decoding import Shape
from nas.device.runtime import Runtime
from nas.models.build import build_model
from nas.runs.search_record import Checkpoint, Proxy
from nas.training.optimisation import Optimisation, learning_rate_at
from nas.training.scoring import DivergedError, score
from nas.training.step import TrainingStep

_MAX_HELD_OUT = 25_000
_EPOCHS_BEFORE_SHIFTING = 10  # in a shorter run, shifts only slow the fit down


def proxy_optimisation(batch_size: int) -> Optimisation:
    return Optimisation(learning_rate=0.008 * math.sqrt(min(batch_size, 256) / 64))


@dataclass(frozen=True)
class ProxyData:
    """The pictures that a proxy uses, at its size."""

    classes: int
    splits: dict[str, Examples]  # those that have pictures

    @classmethod
    def of(cls, data: ImageData, proxy: Proxy) -> "ProxyData":
        limits = {
            TRAIN: proxy.subset,
            VALIDATION: proxy.subset // 4 if proxy.subset and data.options.validation is None else None,
            TEST: proxy.subset and min(proxy.subset, _MAX_HELD_OUT),
        }
        shape, present = Shape(proxy.resolution), [split for split in limits if len(data.splits[split])]
        return cls(len(data.classes), {split: data.examples(split, shape, limits[split]) for split in present})

    @property
    def bytes(self) -> int:
        return sum(3 * len(examples) * examples.size**2 for examples in self.splits.values())

    def map(self, change: Callable[[Examples], Examples]) -> "ProxyData":
        return ProxyData(self.classes, {split: change(examples) for split, examples in self.splits.items()})


@dataclass
class ProxyTrainer:
    """Holds the data on the device for as many trainings as are asked of it."""

    data: ProxyData
    proxy: Proxy
    runtime: Runtime

    @cached_property
    def _train(self) -> Batches:
        return Batches(self.data.splits[TRAIN], self.runtime.device)

    @cached_property
    def _validation(self) -> Batches:
        return Batches(self.data.splits[VALIDATION], self.runtime.device)

    @cached_property
    def _test(self) -> Batches:
        return Batches(self.data.splits[TEST], self.runtime.device)

    def train(
        self,
        architecture: Architecture,
        steps: int,
        seed: int,
        pauses: Sequence[int] = (),
        should_stop: Callable[[list[Checkpoint]], bool] = lambda _: False,
    ) -> tuple[nn.Module, list[Checkpoint]]:
        """Train, with a checkpoint at each of the `pauses`, where it may be stopped, and one at the end."""
        proxy, optimisation = self.proxy, proxy_optimisation(self.proxy.batch_size)
        with self.runtime.seeded(seed):
            model = build_model(architecture, self.data.classes)
            step = TrainingStep(model, self.runtime, optimisation, self.augmentation(steps))
            batches = enumerate(self._train.shuffled(proxy.batch_size, steps, seed, proxy.balanced))
            curve: list[Checkpoint] = []
            for end in (*pauses, steps):
                start = curve[-1].step if curve else 0
                for number, batch in islice(batches, end - start):
                    if number == (start + end) // 2:
                        step.forget_loss()  # the later half says more
                    step(*batch, learning_rate_at(number, steps, optimisation))
                if not math.isfinite(loss := step.take_mean_loss()):
                    raise DivergedError(f"the loss was {loss} by step {end}")
                curve.append(Checkpoint(end, loss, self._accuracy(model, self._validation)))
                if end < steps and should_stop(curve):
                    break
        return model, curve

    def augmentation(self, steps: int) -> Augmentation:
        is_long = steps * self.proxy.batch_size > _EPOCHS_BEFORE_SHIFTING * len(self._train)
        return Augmentation(size=self.proxy.resolution, flip=self.proxy.flip, shift=0.0625 if is_long else 0.0)

    def test_accuracy(self, model: nn.Module) -> float | None:
        return self._accuracy(model, self._test) if TEST in self.data.splits else None

    def _accuracy(self, model: nn.Module, batches: Batches) -> float:
        return score(model, batches, self.runtime, 2 * self.proxy.batch_size).accuracy(self.proxy.balanced)
