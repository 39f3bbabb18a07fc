"""Running a training to its end, and keeping its model folder up to date."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.seen import NOTHING, Seen
from nas.data.unlabelled import read_unlabelled
from nas.errors import UserError
from nas.files import replacing
from nas.runs.model_record import (
    ARCHITECTURE,
    CHECKPOINT,
    SEEN,
    TRAINED,
    WEIGHTS,
    Epoch,
    ModelRecord,
    save_model_record,
)
from nas.training.checkpoint import load_tensors, save_tensors
from nas.training.config import TrainOptions
from nas.training.distillation import Teacher
from nas.training.inference import exact_runtime
from nas.training.loop import Trainer
from nas.training.monitor import Monitor
from nas.training.scoring import DivergedError, score
from nas.training.setup import TrainingSetup, write_config
from nas.training.trained import shape_of

# Checkpoints are a second apart for each million parameters, or a large model on little data would mostly be saving.
_PARAMS_SAVED_A_SECOND = 1e6


def run_training(
    setup: TrainingSetup, teacher: Teacher | None, options: TrainOptions, folder: Path, resume: bool
) -> ModelRecord:
    """Only rank 0 reads or writes the folder, so other machines need not see it."""
    record, model, images, runtime, ranks = setup.record, setup.model, setup.images, setup.runtime, setup.ranks
    recipe, shape = record.recipe, shape_of(record)
    teacher_size = min(teacher.resolution, record.data.picture_size) if teacher else 0
    training_shape = shape._replace(size=max(shape.size, teacher_size))
    examples, seen = images.examples(TRAIN, training_shape), images.seen
    if record.unlabelled:
        unlabelled = read_unlabelled(record.unlabelled, images, training_shape)
        examples, seen = unlabelled.added_to(examples), seen | replace(NOTHING, trained=unlabelled.digests)
    training = Batches(examples, runtime.device)
    validation = Batches(ranks.shard(images.examples(VALIDATION, shape)), runtime.device)
    trainer = Trainer(model, recipe, training, validation, runtime, record.seed, teacher, ranks)
    has_checkpoint = ranks.is_main and resume and (folder / CHECKPOINT).exists()
    if checkpoint := ranks.broadcast(load_tensors(folder / CHECKPOINT) if has_checkpoint else None):
        trainer.restore(*checkpoint)
    record, saved_at = replace(record, history=list(trainer.history)), -math.inf
    with Monitor(record, folder, options.tensorboard and ranks.is_main) as monitor:
        if ranks.is_main:
            _start_folder(record, seen, folder)
            write_config(setup, options, folder)
        for epoch in _epochs(trainer):
            record = replace(record, history=list(trainer.history), conditions=trainer.runtime.conditions())
            if ranks.is_main and time.monotonic() - saved_at >= record.params / _PARAMS_SAVED_A_SECOND:
                trainer.save(folder / CHECKPOINT)
                save_tensors(trainer.result.network.state_dict(), folder / WEIGHTS)
                save_model_record(record, folder)
                saved_at = time.monotonic()
            monitor.epoch_ended(epoch, trainer.seconds_left())
    if len(images.splits[TEST]):
        exact = exact_runtime(str(runtime.device))
        test = Batches(ranks.shard(images.examples(TEST, shape)), exact.device)
        scores = score(trainer.result, test, exact, recipe.batch_size, ranks=ranks)
        record = replace(record, test=scores.evaluation(TEST, record.classes))
    record = replace(record, finished=True)
    if ranks.is_main:
        save_tensors(trainer.result.network.state_dict(), folder / WEIGHTS)
        save_model_record(record, folder)
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return record


def _epochs(trainer: Trainer) -> Iterator[Epoch]:
    try:
        yield from trainer.epochs()
    except DivergedError as error:
        raise UserError(f"training diverged: {error}. Try a lower --learning-rate, or --precision fp32") from None


def _start_folder(record: ModelRecord, seen: Seen, folder: Path) -> None:
    save_model_record(record, folder)
    if isinstance(record.spec, Architecture):
        save_architecture(record.spec, folder / ARCHITECTURE)
    for name, digests in ((SEEN, seen.everything), (TRAINED, seen.trained)):
        with replacing(folder / name) as draft:
            np.save(draft, digests)
