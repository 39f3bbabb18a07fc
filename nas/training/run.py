"""Running a training to its end, and keeping its model folder up to date."""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.common.errors import explaining
from nas.common.files import replacing
from nas.common.progress import log
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.seen import NOTHING, Seen
from nas.data.splits import stratified_subset
from nas.data.unlabelled import read_unlabelled
from nas.device.runtime import Runtime, exact_runtime
from nas.runs.fit_record import Suspect
from nas.runs.model_record import (
    ARCHITECTURE,
    CHECKPOINT,
    SEEN,
    TRAINED,
    WEIGHTS,
    ModelRecord,
)
from nas.training.checkpoint import load_tensors, save_tensors
from nas.training.config import TrainOptions
from nas.training.initialisation import first_pictures, start_from_probe
from nas.training.loop import Trainer
from nas.training.monitor import Monitor
from nas.training.ranks import Ranks
from nas.training.scoring import DivergedError, Scores, score
from nas.training.setup import TrainingSetup, write_config
from nas.training.step.batch_norm import adopt_batch_norm_statistics
from nas.training.step.distillation import CachedTeacher, Teacher
from nas.training.step.memory import TRAINING_SHARE, passes_for
from nas.training.step.training_step import prepare_model
from nas.training.temperature import fit_temperature
from nas.training.trained import shape_of
from nas.transfer.probe import features_of
from nas.transfer.suspects import find_suspects

# Checkpoints are a second apart for each million parameters, or a large model on little data would mostly be saving.
_PARAMS_SAVED_A_SECOND = 1e6
_MOST_PROBED = 4096  # training pictures, or ten of each class if that is more


class Outcome(NamedTuple):
    record: ModelRecord
    validation: Scores
    features: Tensor | None  # of the first training pictures, if the weights are still those that gave them
    suspects: list[Suspect]  # if a probe was fitted


def run_training(
    setup: TrainingSetup, teacher: Teacher | None, options: TrainOptions, folder: Path, resume: bool
) -> Outcome:
    """Only rank 0 reads or writes the folder, so other machines need not see it."""
    record, model, images, runtime, ranks = setup.record, setup.model, setup.images, setup.runtime, setup.ranks
    recipe, shape, seen = record.recipe, shape_of(record), images.seen

    def training_pictures(size: int) -> Batches:
        examples = images.examples(TRAIN, shape._replace(size=size))
        if record.unlabelled:
            examples = read_unlabelled(record.unlabelled, images, examples.shape).added_to(examples)
        return Batches(examples, runtime.device)

    def held_out(split: str, runtime: Runtime) -> Batches:
        return Batches(ranks.shard(images.examples(split, shape, setup.most_held_out)), runtime.device)

    if record.unlabelled:
        seen |= replace(NOTHING, trained=read_unlabelled(record.unlabelled, images, None).digests)
    validation, probed, features, suspects = held_out(VALIDATION, runtime), None, None, []
    rows = stratified_subset(
        np.arange(len(images.splits[TRAIN])), images.labels[images.splits[TRAIN]], setup.most_probed or _MOST_PROBED
    )
    sample = Batches(images.examples(TRAIN, shape).part(rows), runtime.device, resident=False)
    prepare_model(model, runtime)
    if (origins := setup.origins).pretrained or origins.donor:
        known = (origins.pretrained(), origins.known_classes) if origins.pretrained and origins.known_classes else None
        features, left_out = start_from_probe(model, sample, runtime, recipe.balanced, record.classes, known)
        suspects = [] if left_out is None else find_suspects(images, images.splits[TRAIN][rows], left_out.cpu().numpy())
        probed = score(model, validation, runtime, recipe.batch_size, ranks=ranks)
        record = replace(record, probe_accuracy=probed.accuracy(recipe.balanced))
    scores = probed
    if ranks.is_main:
        if not resume:
            record.save(folder)
        _start_folder(record, seen, folder)
        write_config(setup, options, folder)
    if recipe.max_seconds != 0:
        if (passes := passes_for(record.spec, setup.workload, runtime, TRAINING_SHARE)) > 1:
            log.info(
                "Each batch takes %d passes, so that it fits in the GPU's memory at %d px", passes, recipe.end_size
            )
        start = {name: tensor.to("cpu", copy=True) for name, tensor in model.network.state_dict().items()}
        taught: Teacher | CachedTeacher | None = teacher
        size = min(teacher.resolution, record.data.picture_size) if teacher and not recipe.cache_teacher else 0
        training = training_pictures(max(shape.size, size))
        if teacher and recipe.cache_teacher:
            own = features_of(model, sample, runtime, shape.size) if features is None else features
            taught = teacher.cached(partial(training_pictures, teacher.resolution), training.labels, runtime, own, rows)
        if probed:
            adopt_batch_norm_statistics(model, first_pictures(sample.examples, runtime.device), runtime)
        trainer = Trainer(model, recipe, training, validation, runtime, record.seed, taught, ranks, passes)
        record, model = _train(trainer, record, ranks, folder, resume, options.tensorboard), trainer.result
        if replace(record, finished=True).kept_probe:
            log.info(
                "Training did not improve on the probe's %.1f%%, so that is kept", 100 * (record.probe_accuracy or 0)
            )
            model.network.load_state_dict(start)
        else:
            features, scores = None, trainer.scores or score(model, validation, runtime, recipe.batch_size, ranks=ranks)
        del trainer  # the test needs the memory of its graphs
    assert scores is not None
    examples = first_pictures(sample.examples.part(slice(2)), runtime.device)
    record = replace(record, temperature=fit_temperature(model, examples, scores))
    if len(images.unleaked(TEST)):
        exact = exact_runtime(str(runtime.device))
        tested = score(model, held_out(TEST, exact), exact, recipe.batch_size, ranks=ranks)
        tested = replace(tested, logits=tested.logits / record.temperature)
        record = replace(record, test=tested.evaluation(TEST, record.classes, recipe.balanced))
    record = replace(record, finished=True)
    if ranks.is_main:
        save_tensors(model.network.state_dict(), folder / WEIGHTS)
        record.save(folder)
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return Outcome(record, scores, features, suspects)


def _train(
    trainer: Trainer, record: ModelRecord, ranks: Ranks, folder: Path, resume: bool, tensorboard: bool
) -> ModelRecord:
    has_checkpoint = ranks.is_main and resume and (folder / CHECKPOINT).exists()
    if checkpoint := ranks.broadcast(load_tensors(folder / CHECKPOINT) if has_checkpoint else None):
        trainer.restore(*checkpoint)
    record, saved_at = replace(record, history=list(trainer.history)), -math.inf
    with (
        Monitor(record, folder, tensorboard and ranks.is_main) as monitor,
        explaining(DivergedError, "training diverged", "Try a lower --learning-rate, or --precision fp32"),
    ):
        for epoch in trainer.epochs():
            record = replace(record, history=list(trainer.history), conditions=trainer.runtime.conditions())
            if ranks.is_main and time.perf_counter() - saved_at >= record.params / _PARAMS_SAVED_A_SECOND:
                trainer.save(folder / CHECKPOINT)
                save_tensors(trainer.result.network.state_dict(), folder / WEIGHTS)
                record.save(folder)
                saved_at = time.perf_counter()
            monitor.epoch_ended(epoch, trainer.seconds_left())
    return record


def _start_folder(record: ModelRecord, seen: Seen, folder: Path) -> None:
    if isinstance(record.spec, Architecture):
        save_architecture(record.spec, folder / ARCHITECTURE)
    for name, digests in ((SEEN, seen.everything), (TRAINED, seen.trained)):
        with replacing(folder / name) as draft:
            np.save(draft, digests)
