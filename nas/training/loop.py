"""Training a model through the phases of a recipe."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from torch import Tensor
from torch.optim import Optimizer

from nas.common.files import from_plain, to_plain
from nas.common.progress import bar, log
from nas.common.seeds import derive_seed
from nas.data.batches import Batches
from nas.device.runtime import Runtime, is_out_of_memory
from nas.models.build import Classifier
from nas.pruning.channel_pruning import ChannelPruning
from nas.runs.model_record import Epoch, Phase
from nas.runs.recipe import Recipe
from nas.training.checkpoint import PRUNING, restore_checkpoint, save_checkpoint
from nas.training.distributed.ranks import SINGLE_PROCESS, Ranks
from nas.training.progressive import augmentation_in, plan_phases
from nas.training.scoring import DivergedError, Scores, Scoring
from nas.training.step.batch_norm import set_batch_norm_statistics
from nas.training.step.distillation import CachedTeacher, Teacher
from nas.training.step.ema import WeightAverage
from nas.training.step.memory import FEWEST_IN_A_PASS
from nas.training.step.optimisation import Optimisation, learning_rate_at
from nas.training.step.training_step import TrainingStep

_PRECISE_BN_BATCHES = 32
_STEPS_AHEAD = 32  # of the device, at most, in a training with a time limit


def optimisation_of(recipe: Recipe, processes: int = 1) -> Optimisation:
    shared = (
        "optimizer",
        "momentum",
        "weight_decay",
        "no_bias_decay",
        "schedule",
        "label_smoothing",
        "accumulate",
        "relative_rates",
    )
    scale = recipe.batch_size * recipe.accumulate * processes / 256 if recipe.linear_scaling else 1
    return Optimisation(
        learning_rate=recipe.learning_rate * scale,
        warmup_share=recipe.warmup_epochs / recipe.epochs,
        **{name: getattr(recipe, name) for name in shared},
    )


class Trainer:
    """Each epoch's randomness comes from the seed and its number alone, so a resumed run equals an unbroken one."""

    def __init__(
        self,
        model: Classifier,
        recipe: Recipe,
        train: Batches,
        validation: Batches,
        runtime: Runtime,
        seed: int,
        teacher: Teacher | CachedTeacher | None = None,
        ranks: Ranks = SINGLE_PROCESS,
        passes: int = 1,
        prune: Callable[[Optimizer], ChannelPruning] | None = None,
        deadline: float = math.inf,
    ) -> None:
        """Each of the recipe's batches is split into `passes`, for memory's sake.

        `deadline` is a time.perf_counter() by which to end, if that comes before the recipe's own time limit.
        """
        self.phases = plan_phases(recipe, seed)
        self.history: list[Epoch] = []
        self._is_numbered = isinstance(teacher, CachedTeacher)
        self._scoring_seconds = self._paused_seconds = 0.0  # the latest, and in all between epochs
        model.freeze(recipe.frozen_stride)
        self._model, self._recipe, self._train, self._validation = model, recipe, train, validation
        self._runtime, self._seed, self._ranks, self._deadline = runtime, seed, ranks, deadline
        self._update_size = recipe.batch_size * recipe.accumulate * ranks.world_size
        self._steps_per_epoch = max(1, round(len(train) / self._update_size))
        self._steps = recipe.epochs * self._steps_per_epoch
        optimisation, augmentation = optimisation_of(recipe, ranks.world_size), augmentation_in(self.phases[0], recipe)
        self._own_size = self._update_size // ranks.world_size
        optimisation = replace(optimisation, accumulate=recipe.accumulate * passes)
        # Each cut would outdate a graph, a compiled step and an average, so those wait until pruning has finished.
        first = replace(runtime, mode="eager", cuda_graph=False) if prune else runtime
        self._step = TrainingStep(
            model, first, optimisation, augmentation, teacher, ranks.world_size > 1, task=train.examples.task
        )
        self._average: WeightAverage | None = None
        self._scoring: Scoring | None = None
        self.pruning = prune(self._step.optimizer) if prune else None
        if not self._is_pruning:
            self._settle_shapes()

    @property
    def _is_pruning(self) -> bool:
        return self.pruning is not None and not self.pruning.is_finished

    def _settle_shapes(self) -> None:
        """Start whatever needs the network to keep its shapes from now on."""
        if self.pruning:
            self._step.optimizer.zero_grad()
            self._step.run_as(self._runtime)
        self._average = WeightAverage(self._model, self._recipe.ema, self._steps) if self._recipe.ema else None
        self._scoring = None

    @property
    def result(self) -> Classifier:
        """The model to keep: the average, if there is one."""
        return self._average.model if self._average else self._model

    @property
    def runtime(self) -> Runtime:
        """As the step really runs, after any fallback."""
        return self._step.runtime

    def save(self, path: Path) -> None:
        history = list(map(to_plain, self.history))
        save_checkpoint(path, self._step, self.result if self._average else None, history, self.pruning)

    def restore(self, tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> None:
        if self.pruning:
            self.pruning.restore(tensors[PRUNING], notes[PRUNING])
            if not self._is_pruning:
                self._settle_shapes()
        history = restore_checkpoint(tensors, notes, self._step, self.result if self._average else None)
        self.history = [from_plain(Epoch, epoch, "the checkpoint") for epoch in history]

    def epochs(self) -> Iterator[Epoch]:
        """Train the epochs that are left, pausing after each."""
        for phase in self.phases:
            self._model.set_dropout(phase.dropout)
            self._step.reconfigure(augmentation_in(phase, self._recipe))
            self._scoring = None
            while len(self.history) < phase.last_epoch:
                self.history.append(self._epoch(len(self.history), phase))
                paused = time.perf_counter()
                yield self.history[-1]
                self._paused_seconds += time.perf_counter() - paused  # as the caller saves a checkpoint

    def seconds_left(self) -> float:
        """From the last epoch's time, taken to grow with the pixels."""
        last, done = self.history[-1], len(self.history)
        pixels = sum(max(0, p.last_epoch - max(done, p.first_epoch - 1)) * p.size**2 for p in self.phases)
        return min(last.seconds * pixels / last.size**2, self._seconds_allowed())

    def _seconds_allowed(self) -> float:
        limit = math.inf if self._recipe.max_seconds is None else self._recipe.max_seconds
        spent = sum(epoch.seconds for epoch in self.history) + self._paused_seconds
        return min(limit - spent, self._deadline - time.perf_counter())

    @property
    def _pass_size(self) -> int:
        return self._own_size // self._step.optimisation.accumulate

    def _update(self, pictures: Tensor, labels: Tensor, rate: float) -> None:
        """If the GPU's memory runs out after all, the same update is taken in twice as many passes."""
        step = self._step
        while True:
            try:
                return step(pictures, labels, rate)
            except RuntimeError as error:
                # Under torchrun, the other ranks may already be waiting for this one's gradients.
                can_split = self._pass_size >= 2 * FEWEST_IN_A_PASS and self._ranks.world_size == 1
                if not (is_out_of_memory(error) and self.runtime.on_gpu and can_split):
                    raise
            step.optimisation = replace(step.optimisation, accumulate=2 * step.optimisation.accumulate)
            log.warning("the GPU ran out of memory, so each update now takes %d passes", step.optimisation.accumulate)
            step.reconfigure(step.augmentation)

    def _prune(self, progress: float) -> None:
        if self.pruning and self._is_pruning:
            self.pruning.after_step(progress)
            if self.pruning.is_finished:
                self._settle_shapes()

    def _epoch(self, index: int, phase: Phase) -> Epoch:
        started = time.perf_counter()
        recipe = self._recipe
        seed = derive_seed(self._seed, index)
        ranks = self._ranks  # all draw the same batches, and each reads and augments its own share
        batches = self._train.shuffled(
            self._update_size,
            self._steps_per_epoch,
            seed,
            recipe.balanced,
            ranks.rank,
            ranks.world_size,
            self._is_numbered,
        )
        own_seed = seed if ranks.is_main else derive_seed(seed, ranks.rank)
        allowed = max(1e-3, self._seconds_allowed() / (recipe.epochs - index) - self._scoring_seconds)
        with self._runtime.seeded(own_seed), bar(f"Epoch {index + 1}", self._steps_per_epoch, "steps") as progress:
            for number, (pictures, labels) in enumerate(batches):
                if allowed < math.inf and number % _STEPS_AHEAD == 0:
                    self._runtime.synchronize()  # or the clock would say how many steps were queued, and not run
                # The schedule follows the steps or the clock, whichever is ahead.
                place = max(number, (time.perf_counter() - started) / allowed * self._steps_per_epoch) if number else 0
                if place >= self._steps_per_epoch:
                    break
                rate = learning_rate_at(index * self._steps_per_epoch + place, self._steps, self._step.optimisation)
                self._update(pictures, labels, rate)
                if self._average:
                    self._average.update(index * self._steps_per_epoch + number)
                self._prune((index * self._steps_per_epoch + place + 1) / self._steps)
                progress.update()
        if not math.isfinite(loss := fmean(ranks.gather(self._step.take_mean_loss()))):
            raise DivergedError(f"the loss was {loss} in epoch {index + 1}")
        if index == recipe.epochs - 1:
            self._finish(seed)
        ranks.broadcast_buffers(self.result)
        scores = self._validate(phase)
        return Epoch(
            epoch=index + 1,
            size=phase.size,
            learning_rate=rate,
            loss=loss,
            validation_accuracy=scores.accuracy(recipe.balanced),
            seconds=time.perf_counter() - started,
        )

    def _finish(self, seed: int) -> None:
        """After the last step: complete any pruning, and measure batch norm's statistics on unaugmented pictures."""
        if self.pruning and self._is_pruning:  # time ran short
            self.pruning.finish()
            self._settle_shapes()
        if self._recipe.precise_bn or self.pruning:
            steps = min(_PRECISE_BN_BATCHES, self._steps_per_epoch)
            plain = self._train.shuffled(self._pass_size, steps, seed, self._recipe.balanced)
            set_batch_norm_statistics(self.result, (pictures for pictures, _ in plain), self._runtime)

    def _validate(self, phase: Phase) -> Scores:
        started = time.perf_counter()
        if self._scoring is None or self._is_pruning:
            self._scoring = Scoring(self.result, self.runtime, None if phase is self.phases[-1] else phase.size)
        scores = self._scoring.queue(self._validation, self._pass_size).read(self._ranks)
        self._scoring_seconds = time.perf_counter() - started
        return scores
