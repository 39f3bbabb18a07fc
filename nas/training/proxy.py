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
from nas.data.dataset import ImageData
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


@dataclass
class ProxyTrainer:
    """Holds the data on the device for as many trainings as are asked of it."""

    data: ImageData
    proxy: Proxy
    runtime: Runtime

    def _batches(self, split: str, limit: int | None) -> Batches:
        return Batches(self.data.examples(split, Shape(self.proxy.resolution), limit), self.runtime.device)

    @cached_property
    def _train(self) -> Batches:
        return self._batches(TRAIN, self.proxy.subset)

    @cached_property
    def _validation(self) -> Batches:
        asked = self.data.options.validation is not None
        return self._batches(VALIDATION, self.proxy.subset // 4 if self.proxy.subset and not asked else None)

    @cached_property
    def _test(self) -> Batches:
        return self._batches(TEST, self.proxy.subset and min(self.proxy.subset, _MAX_HELD_OUT))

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
            model = build_model(architecture, len(self.data.classes))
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
        return self._accuracy(model, self._test) if len(self.data.splits[TEST]) else None

    def _accuracy(self, model: nn.Module, batches: Batches) -> float:
        return score(model, batches, self.runtime, 2 * self.proxy.batch_size).accuracy(self.proxy.balanced)
