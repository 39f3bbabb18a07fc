"""Running a settled training to its end, and keeping its model folder up to date."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from nas.api.models import exact_runtime
from nas.api.reporting import report
from nas.architecture.file import save_architecture
from nas.architecture.value import Architecture
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import ImageData
from nas.data.decoding import Shape
from nas.device.runtime import Runtime
from nas.errors import UserError
from nas.files import replacing
from nas.models.build import Classifier
from nas.runs.conditions import Workload
from nas.runs.model_record import CHECKPOINT, SEEN, WEIGHTS, Epoch, ModelRecord, save_model_record
from nas.timing.memory import refuse_if_too_large
from nas.training.checkpoint import load_tensors, save_tensors
from nas.training.loop import Trainer
from nas.training.losses import Teacher
from nas.training.monitor import Monitor
from nas.training.ranks import Ranks
from nas.training.scoring import DivergedError, score


def fit_model(
    record: ModelRecord,
    model: Classifier,
    images: ImageData,
    teacher: Teacher | None,
    folder: Path,
    runtime: Runtime,
    ranks: Ranks,
    *,
    resume: bool,
    tensorboard: bool,
) -> ModelRecord:
    """Only the leader reads or writes the folder, so other machines need not see it."""
    recipe, shape = record.recipe, Shape(record.preprocessing.resolution, record.preprocessing.fit)
    workload = Workload(resolution=recipe.end_size, batch_size=recipe.batch_size, classes=len(record.classes))
    refuse_if_too_large(model, workload, runtime)
    training = Batches(images.examples(TRAIN, shape), runtime.device)
    validation = Batches(ranks.shard(images.examples(VALIDATION, shape)), runtime.device)
    trainer = Trainer(model, recipe, training, validation, runtime, record.seed, teacher, ranks)
    has_checkpoint = ranks.leads and resume and (folder / CHECKPOINT).exists()
    if checkpoint := ranks.from_leader(load_tensors(folder / CHECKPOINT) if has_checkpoint else None):
        trainer.restore(*checkpoint)
    record = replace(record, history=list(trainer.history))
    with Monitor(record, folder, tensorboard and ranks.leads) as monitor:
        if ranks.leads:
            _start_folder(record, images, folder)
        for epoch in _epochs(trainer):
            record = replace(record, history=list(trainer.history), conditions=trainer.runtime.conditions())
            if ranks.leads:
                trainer.save(folder / CHECKPOINT)
                save_tensors(trainer.result.network.state_dict(), folder / WEIGHTS)
                save_model_record(record, folder)
            monitor.epoch_ended(epoch, trainer.seconds_left())
    if len(images.splits[TEST]):
        exact = exact_runtime(str(runtime.device))
        test = Batches(ranks.shard(images.examples(TEST, shape)), exact.device)
        scores = score(trainer.result, test, exact, recipe.batch_size, ranks=ranks)
        record = replace(record, test=scores.evaluation(TEST, record.classes))
    record = replace(record, finished=True)
    if ranks.leads:
        save_tensors(trainer.result.network.state_dict(), folder / WEIGHTS)
        save_model_record(record, folder)
        (folder / CHECKPOINT).unlink()
        report(folder)
    return record


def _epochs(trainer: Trainer) -> Iterator[Epoch]:
    try:
        yield from trainer.epochs()
    except DivergedError as error:
        raise UserError(f"training diverged: {error}. Try a lower --learning-rate, or --precision fp32") from None


def _start_folder(record: ModelRecord, images: ImageData, folder: Path) -> None:
    save_model_record(record, folder)
    if isinstance(record.spec, Architecture):
        save_architecture(record.spec, folder / "architecture.json")
    with replacing(folder / SEEN) as draft:
        np.save(draft, np.sort(images.digests[np.concatenate([images.splits[TRAIN], images.splits[VALIDATION]])]))
