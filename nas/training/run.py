"""Running a training to its end, and keeping its model folder up to date."""

import math
import time
from contextlib import closing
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
from nas.costs.counts import count
from nas.costs.timed import intervals_of
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import Dataset
from nas.data.seen import NOTHING
from nas.data.splits import stratified_subset
from nas.data.unlabelled import read_unlabelled
from nas.device.runtime import Runtime, exact_runtime
from nas.models.build import Classifier
from nas.models.features import FeatureReader
from nas.pruning.channel_pruning import ChannelPruning
from nas.runs.model_record import (
    ARCHITECTURE,
    CHECKPOINT,
    NOVELTY,
    PARENT,
    SEEN,
    TRAINED,
    WEIGHTS,
    ModelRecord,
)
from nas.training.checkpoint import load_tensors, save_tensors
from nas.training.confidence.novelty import NOVELTY_PICTURES, NoveltyMeasure, failed_frames, fit_novelty
from nas.training.confidence.temperature import fit_temperature
from nas.training.config import TrainOptions
from nas.training.distributed.ranks import Ranks
from nas.training.initialisation import first_pictures, start_from_probe
from nas.training.loop import Trainer
from nas.training.monitor import Monitor
from nas.training.pictures import training_pictures
from nas.training.scoring import DivergedError, Scores, infer, score
from nas.training.setup import TrainingSetup, write_config
from nas.training.step.batch_norm import adopt_batch_norm_statistics
from nas.training.step.distillation import CachedTeacher, Teacher, TeacherTargets
from nas.training.step.memory import TRAINING_SHARE, passes_for
from nas.training.step.training_step import prepare_model
from nas.training.trained import shape_of
from nas.transfer.probe import features_of

# Checkpoints are a second apart for each million parameters, or a large model on little data would mostly be saving.
_PARAMS_SAVED_A_SECOND = 1e6
_MOST_PROBED = 4096  # training pictures, or ten of each class if that is more


class Outcome(NamedTuple):
    record: ModelRecord
    validation: Scores
    test: Scores | None
    probe: "Probe | None"  # if one was fitted, and the weights are still its own


class Probe(NamedTuple):
    """What fitting a linear classifier to the starting weights showed."""

    rows: np.ndarray  # the training pictures that it was fitted to
    features: Tensor
    left_out: Scores  # each one's outputs from a fit that left it out


def run_training(
    setup: TrainingSetup, teacher: Teacher | TeacherTargets | None, options: TrainOptions, folder: Path, resume: bool
) -> Outcome:
    """Only rank 0 reads or writes the folder, so other machines need not see it."""
    record, model, images, runtime, ranks = setup.record, setup.model, setup.images, setup.runtime, setup.ranks
    recipe, validation, sample = record.recipe, _held_out(setup, VALIDATION, runtime), _Sample.of(setup)
    scores, probe = None, None
    prepare_model(model, runtime)
    if setup.origins.pretrained or setup.origins.donor:
        started, probe = time.perf_counter(), _fit_classifier(setup, sample)
        scores = _score(setup, model, validation, runtime)
        record = replace(
            record, probe_accuracy=scores.accuracy(recipe.balanced), probe_seconds=time.perf_counter() - started
        )
    if ranks.is_main:
        if not resume:
            record.save(folder)
        _start_folder(record, images, folder, resume)
        write_config(setup, options, folder)
    if recipe.max_seconds != 0:
        start = {name: tensor.to("cpu", copy=True) for name, tensor in model.network.state_dict().items()}
        trainer = _trainer(setup, teacher, validation, sample, probe)
        record, model = _train(trainer, record, ranks, folder, resume, options.tensorboard), trainer.result
        if replace(record, finished=True).kept_probe:
            log.info(
                "Training did not improve on the probe's %.1f%%, so that is kept", 100 * (record.probe_accuracy or 0)
            )
            model.network.load_state_dict(start)
        else:
            probe, scores = None, _score(setup, model, validation, runtime)
        del trainer  # the test needs the memory of its graphs
    assert scores is not None
    examples = first_pictures(sample.pictures.examples.part(slice(2)), runtime.device)
    record = replace(record, temperature=fit_temperature(model, examples, scores), finished=True)
    novelty = _novelty_measure(setup, model, sample, probe, scores)
    if test := _test_scores(setup, model, novelty):
        calibrated = replace(test, logits=test.logits / record.temperature)
        record = replace(record, test=calibrated.evaluation(TEST, record.classes, recipe.balanced))
    if ranks.is_main:
        if novelty:
            novelty.save(folder / NOVELTY)
        _save(record, model, folder)
        if not setup.keeps_checkpoint:
            (folder / CHECKPOINT).unlink(missing_ok=True)
    return Outcome(record, scores, test, probe)


class _Sample(NamedTuple):
    """Enough of the training pictures to fit a linear layer to."""

    rows: np.ndarray
    pictures: Batches

    @classmethod
    def of(cls, setup: TrainingSetup) -> "_Sample":
        images, labels = setup.images, setup.images.labels[setup.images.splits[TRAIN]]
        rows = np.arange(len(labels))
        is_known = np.zeros(len(labels), bool)
        if setup.known_features:  # those cost nothing, so they come on top
            is_known = np.isin(images.digests[images.splits[TRAIN]], setup.known_features.digests)
        rows = np.union1d(rows[is_known], stratified_subset(rows[~is_known], labels, setup.most_probed or _MOST_PROBED))
        examples = images.examples(TRAIN, shape_of(setup.record)).part(rows)
        return cls(rows, Batches(examples, setup.runtime.device, resident=False))


def _held_out(setup: TrainingSetup, split: str, runtime: Runtime) -> Batches:
    examples = setup.images.examples(split, shape_of(setup.record), setup.most_held_out)
    return Batches(setup.ranks.shard(examples), runtime.device)


def _score(setup: TrainingSetup, model: Classifier, pictures: Batches, runtime: Runtime) -> Scores:
    if setup.known_features:
        return setup.known_features.scores(model, pictures.examples, runtime)
    return score(model, pictures, runtime, setup.record.recipe.batch_size, ranks=setup.ranks)


def _fit_classifier(setup: TrainingSetup, sample: _Sample) -> Probe | None:
    origins, record, examples = setup.origins, setup.record, sample.pictures.examples
    known = (origins.pretrained(), origins.known_classes) if origins.pretrained and origins.known_classes else None
    features, left_out = start_from_probe(
        setup.model, sample.pictures, setup.runtime, record.recipe.balanced, record.classes, known, setup.known_features
    )
    if features is None or left_out is None:
        return None
    return Probe(sample.rows, features, Scores(examples.labels, left_out.cpu().numpy(), examples.task))


def _trainer(
    setup: TrainingSetup,
    teacher: Teacher | TeacherTargets | None,
    validation: Batches,
    sample: _Sample,
    probe: Probe | None,
) -> Trainer:
    record, model, runtime, recipe = setup.record, setup.model, setup.runtime, setup.record.recipe
    shape = shape_of(record)
    if (passes := passes_for(record.spec, setup.workload, runtime, TRAINING_SHARE)) > 1:
        log.info("Each batch takes %d passes, so that it fits in the GPU's memory at %d px", passes, recipe.end_size)
    if isinstance(teacher, Teacher) and recipe.cache_teacher:
        shown = training_pictures(setup.images, shape._replace(size=teacher.resolution), record.unlabelled)
        teacher = teacher.targets(Batches(shown.examples, runtime.device, resident=False), shown.digests, runtime)
    if isinstance(teacher, Teacher):  # it gets all the detail that the pictures have
        shape = shape._replace(size=max(shape.size, min(teacher.resolution, record.data.picture_size)))
    seen_by_teacher = teacher.digests if isinstance(teacher, TeacherTargets) else None
    pictures = training_pictures(setup.images, shape, record.unlabelled, seen_by_teacher)
    training = Batches(pictures.examples, runtime.device)
    taught: Teacher | CachedTeacher | None = teacher if isinstance(teacher, Teacher) else None
    if isinstance(teacher, TeacherTargets):
        taught = CachedTeacher(teacher, pictures.digests, training.labels, recipe)
        if recipe.feature_matching:
            features = probe.features if probe else features_of(model, sample.pictures, runtime, shape.size)
            taught.attach(model, features, sample.rows)
    if setup.origins.pretrained or setup.origins.donor:
        adopt_batch_norm_statistics(model, first_pictures(sample.pictures.examples, runtime.device), runtime)
    prune = None
    if record.pruning:
        prune = partial(ChannelPruning, model, record.pruning.parent, len(record.classes), limits=setup.limits)
    return Trainer(
        model, recipe, training, validation, runtime, record.seed, taught, setup.ranks, passes, prune, setup.deadline
    )


def _novelty_measure(
    setup: TrainingSetup, model: Classifier, sample: _Sample, probe: Probe | None, validation: Scores
) -> NoveltyMeasure | None:
    """None for a network that does not end in a linear layer."""
    if validation.features is None:
        return None
    examples, runtime = sample.pictures.examples, setup.runtime
    if probe:
        features = probe.features
    else:
        strata = setup.images.labels[setup.images.splits[TRAIN]][sample.rows]
        examples = examples.part(stratified_subset(np.arange(len(strata)), strata, NOVELTY_PICTURES))
        features = features_of(model, Batches(examples, runtime.device, resident=False), runtime, examples.shape.size)
    with closing(FeatureReader(model)) as reader:
        infer(model, failed_frames(setup.record.spec.input).to(runtime.device), runtime)
        failed = reader.take()
    assert failed is not None
    return fit_novelty(features.cpu().numpy(), examples.labels, validation.features, failed.cpu().numpy())


def _test_scores(setup: TrainingSetup, model: Classifier, novelty: NoveltyMeasure | None) -> Scores | None:
    if not len(setup.images.unleaked(TEST)):
        return None
    exact = exact_runtime(str(setup.runtime.device))
    scores = _score(setup, model, _held_out(setup, TEST, exact), exact)
    return replace(scores, novelty=novelty(scores.features)) if novelty and scores.features is not None else scores


def _train(
    trainer: Trainer, record: ModelRecord, ranks: Ranks, folder: Path, resume: bool, tensorboard: bool
) -> ModelRecord:
    has_checkpoint = ranks.is_main and resume and (folder / CHECKPOINT).exists()
    if checkpoint := ranks.broadcast(load_tensors(folder / CHECKPOINT) if has_checkpoint else None):
        trainer.restore(*checkpoint)
    record, saved_at = _caught_up(record, trainer), -math.inf
    with (
        Monitor(record, folder, tensorboard and ranks.is_main) as monitor,
        explaining(DivergedError, "training diverged", "Try a lower --learning-rate, or --precision fp32"),
    ):
        for epoch in trainer.epochs():
            record = replace(_caught_up(record, trainer), conditions=trainer.runtime.conditions())
            if ranks.is_main and time.perf_counter() - saved_at >= record.params / _PARAMS_SAVED_A_SECOND:
                trainer.save(folder / CHECKPOINT)
                _save(record, trainer.result, folder)
                saved_at = time.perf_counter()
            monitor.epoch_ended(epoch, trainer.seconds_left())
    return record


def _caught_up(record: ModelRecord, trainer: Trainer) -> ModelRecord:
    record = replace(record, history=list(trainer.history))
    if not (record.pruning and trainer.pruning):
        return record
    network, costs = trainer.pruning.architecture, trainer.pruning.costs
    pruning = replace(record.pruning, costs=costs, intervals=intervals_of(costs))
    return replace(record, spec=network, params=count(network, len(record.classes)).params, pruning=pruning)


def _save(record: ModelRecord, model: Classifier, folder: Path) -> None:
    save_tensors(model.network.state_dict(), folder / WEIGHTS)
    if record.pruning and isinstance(record.spec, Architecture):
        save_architecture(record.spec, folder / ARCHITECTURE)
    record.save(folder)


def _start_folder(record: ModelRecord, images: Dataset, folder: Path, resume: bool) -> None:
    if record.pruning:
        save_architecture(record.pruning.parent, folder / PARENT)
    if isinstance(record.spec, Architecture) and not (record.pruning and resume):
        save_architecture(record.spec, folder / ARCHITECTURE)
    seen = images.seen
    if record.unlabelled:
        seen |= replace(NOTHING, trained=read_unlabelled(record.unlabelled, images, None).marks)
    for name, digests in ((SEEN, seen.everything), (TRAINED, seen.trained)):
        with replacing(folder / name) as draft:
            np.save(draft, digests)
