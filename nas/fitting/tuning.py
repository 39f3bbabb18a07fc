"""Choosing a model's resolution, learning rate and epochs within a time. The references are tuned as ours are."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import fmean

from nas.architecture.specs import ModelSpec
from nas.costs.benchmark_step import BenchmarkStep
from nas.costs.timer import elapsed_ms
from nas.data.augment import Augmentation
from nas.data.batches import Batches
from nas.data.catalog import TRAIN, VALIDATION
from nas.data.dataset import Examples, ImageData
from nas.data.pixels import Shape
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.models.build import Classifier
from nas.progress import log
from nas.runs.conditions import Workload
from nas.runs.fit_record import TrainingPlan
from nas.runs.recipe import Recipe
from nas.training.batch_norm import set_batch_norm_statistics
from nas.training.loop import Trainer
from nas.training.progressive import augmentation_in, plan_phases
from nas.training.recipe_files import read_recipe, resolve_recipe
from nas.training.scoring import DivergedError

_TUNING_SHARE = 0.25
_RATE_FACTOR = 3  # between the learning rates that are tried
_FEWEST_TUNING_STEPS = 12  # shorter trials say less than the defaults do
FEWEST_EPOCHS = 3  # a larger resolution is tried only if there is time for this many epochs at it
_MOST_EPOCHS = 200
_TIMING_MS, _MOST_TIMED_STEPS = 300, 20
FORWARD_SHARE = 0.3  # a forward pass takes about this share of a training step's time


@dataclass(eq=False)
class Tuner:
    spec: ModelSpec
    build: Callable[[ModelSpec, Examples], Classifier]  # with its initial weights, for these training pictures
    recipe_name: str
    recipe_keys: dict[str, object]
    images: ImageData
    runtime: Runtime
    seed: int

    def __post_init__(self) -> None:
        self.step_ms = cache(self._step_ms)

    def recipe(self, resolution: int, **keys: object) -> Recipe:
        values = read_recipe(self.recipe_name, {**self.recipe_keys, **keys})
        spec = replace(self.spec, resolution=resolution)
        return resolve_recipe(values, spec, len(self.images.splits[TRAIN]), self.runtime.on_gpu)

    def _step_ms(
        self, resolution: int, batch_size: int, optimizer: str = "adamw", augmentation: Augmentation | None = None
    ) -> float:
        workload = Workload(resolution=resolution, batch_size=batch_size, classes=len(self.images.classes))
        spec = replace(self.spec, resolution=resolution)
        with unless_out_of_memory():
            step = BenchmarkStep(spec, workload, self.runtime, optimizer, augmentation)
            repeats = math.ceil(_TIMING_MS / elapsed_ms(step, self.runtime))
            return elapsed_ms(step, self.runtime, min(repeats, _MOST_TIMED_STEPS))
        return math.inf

    def epoch_seconds(self, resolution: int, epochs: int = 1) -> float:
        """The mean epoch in a run of this length. It depends on the length, since a longer run augments more."""
        splits, recipe = self.images.splits, self.recipe(resolution, epochs=epochs)
        phases = plan_phases(recipe, self.seed)
        step_ms = fmean(
            self.step_ms(resolution, recipe.batch_size, recipe.optimizer, augmentation_in(phase, recipe))
            for phase in (phases[0], phases[-1])
        )
        return (len(splits[TRAIN]) + FORWARD_SHARE * len(splits[VALIDATION])) / recipe.batch_size * step_ms / 1000

    def plan(self, resolutions: Sequence[int], seconds: float, tuning_seconds: float | None = None) -> TrainingPlan:
        """Choose a resolution, learning rate and epochs so that tuning and training together take `seconds`.

        `resolutions` is in ascending order. The two largest that leave time for FEWEST_EPOCHS are tried.
        """
        started, smallest = time.monotonic(), resolutions[0]
        tuning_seconds = _TUNING_SHARE * seconds if tuning_seconds is None else tuning_seconds
        # Time is assumed to grow with the pixel count, since timing a large model at every size takes too long.
        largest = smallest * math.sqrt((seconds - tuning_seconds) / FEWEST_EPOCHS / self.epoch_seconds(smallest))
        sizes = [size for size in resolutions if size <= largest][-2:] or [smallest]
        size, rate = self._best(sizes, tuning_seconds)
        epochs = epochs_within(seconds - (time.monotonic() - started), partial(self.epoch_seconds, size))
        return TrainingPlan(resolution=size, learning_rate=rate, epochs=epochs)

    def _best(self, sizes: Sequence[int], seconds: float) -> tuple[int, float]:
        """First the size, at the recipe's rate, and then the rate. Every trial takes the same share of the data."""
        default = self.recipe(sizes[-1])
        whole = sum(map(self.epoch_seconds, [*sizes, sizes[-1], sizes[-1]]))
        share = min(1.0, seconds / whole / 1.5)  # a trial scores more pictures than its share of an epoch would
        if share * len(self.images.splits[TRAIN]) < _FEWEST_TUNING_STEPS * default.batch_size:
            return sizes[-1], default.learning_rate
        scores = {(size, default.learning_rate): self._accuracy(size, default.learning_rate, share) for size in sizes}
        size, rate = max(scores, key=scores.__getitem__)
        lower = rate / _RATE_FACTOR
        scores[size, lower] = self._accuracy(size, lower, share)
        # The last trial goes on in whichever direction is better.
        last = lower / _RATE_FACTOR if scores[size, lower] > scores[size, rate] else rate * _RATE_FACTOR
        scores[size, last] = self._accuracy(size, last, share)
        return max(scores, key=scores.__getitem__)

    def _accuracy(self, size: int, learning_rate: float, share: float) -> float:
        shape, splits, device = (
            Shape(size, str(self.recipe_keys["fit"]), self.spec.input.shape[1:]),
            self.images.splits,
            self.runtime.device,
        )
        train, validation = (
            Batches(self.images.examples(split, shape, max(1, round(part * len(splits[split])))), device)
            for split, part in ((TRAIN, share), (VALIDATION, max(0.5, share)))
        )
        with self.runtime.seeded(self.seed):
            model = self.build(replace(self.spec, resolution=size), train.examples)
        recipe, accuracy = replace(self.recipe(size, epochs=1), learning_rate=learning_rate), 0.0
        with suppress(DivergedError):
            trainer = Trainer(model, recipe, train, validation, self.runtime, self.seed)
            set_batch_norm_statistics(model, [next(train.in_order(recipe.batch_size))[0]], self.runtime)
            (epoch,) = trainer.epochs()
            accuracy = epoch.validation_accuracy
        log.info("tuning %s: %5.1f%% at %d px with a rate of %.2g", self.spec.name, 100 * accuracy, size, learning_rate)
        return accuracy


def epochs_within(seconds: float, epoch_seconds: Callable[[int], float]) -> int:
    """An epoch's time depends on the length of its run, so a first estimate is corrected once."""
    epochs = 1
    for _ in range(2):
        epochs = min(_MOST_EPOCHS, max(1, round(seconds / epoch_seconds(epochs))))
    return epochs


def resolutions_for(spec: ModelSpec, picture_size: int, is_pretrained: bool) -> list[int]:
    """A pretrained model often gains from enlarged pictures, which come nearer the size that it was trained on."""
    if getattr(spec, "fixed_size", False):
        return [spec.resolution]
    largest = min(spec.resolution, max(64, 2 * picture_size) if is_pretrained else picture_size)
    smallest = min(64, picture_size, largest)
    return sorted({smallest, largest, *(size for size in (48, 64, 96, 128, 160, 224) if smallest < size < largest)})
