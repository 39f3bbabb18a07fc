"""A teacher's pass over the pictures, and the file in which its targets are kept."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from nas.common.errors import UserError
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.splits import stratified_subset
from nas.fitting.context import FitContext
from nas.fitting.plan.constants import USUAL_PATCHES
from nas.fitting.plan.estimates import TeacherSpeed
from nas.fitting.plan.teaching import sized
from nas.models.build import build_model, timm_spec
from nas.models.transformer import patch_size_of
from nas.runs.fits.record import FEATURES, TARGETS, FitRecord, FittedModel, Teaching
from nas.training.checkpoint import load_tensors, save_tensors
from nas.training.known_features import KnownFeatures
from nas.training.pictures import training_pictures
from nas.training.run import Outcome
from nas.training.scoring import infer
from nas.training.step.distillation import Teacher, TeacherTargets
from nas.training.step.training_step import prepare_model

_STRIDE_AS_PATCH = 16  # a convolutional teacher is sized as a transformer with such patches would be
_TIMED_PICTURES, _TIMED_ON_GPU = 8, 128


def time_teacher(fit: FitContext, name: str) -> TeacherSpeed:
    """Its weights are fetched too, so that being offline shows now."""
    network, pictures = timm_spec(name), fit.input_at(fit.shape.size)
    with torch.device("meta"):
        patch = patch_size_of(build_model(network, 1).network)
    network = replace(network, pools_patches=patch is not None)
    if patch is None and not network.fixed_size:
        patch = _STRIDE_AS_PATCH
    network = sized(network, pictures, patch, USUAL_PATCHES)
    model = prepare_model(build_model(network, 1, pretrained=True), fit.runtime)
    count = _TIMED_ON_GPU if fit.runtime.on_gpu else _TIMED_PICTURES
    batch, seconds = torch.zeros(count, *network.input.shape, device=fit.runtime.device), []
    for _ in range(2):  # the first is slower
        started = time.perf_counter()
        infer(model, batch, fit.runtime)
        fit.runtime.synchronize()
        seconds.append(time.perf_counter() - started)
    return TeacherSpeed(network, patch, min(seconds) / count)


def store_targets(fit: FitContext, record: FitRecord, model: FittedModel, pictures: int, unlabelled: int) -> Teaching:
    """For at least so many pictures. What the model gave when it was probed is not worked out again."""
    trained, labels = fit.open(model), fit.images.labels[fit.images.splits[TRAIN]]
    shown = training_pictures(fit.images, fit.shape_for(trained.record.spec), record.unlabelled)
    labelled = stratified_subset(np.arange(len(labels)), labels, pictures)
    rows = np.r_[labelled, np.arange(len(labels), len(shown.digests))[:unlabelled]]
    parts = [fit.targets[model.name]] if model.name in fit.targets else []
    if parts:
        rows = rows[parts[0].places_of(shown.digests[rows]) < 0]
    if len(rows):
        teacher = Teacher(trained.module(calibrated=False), model.resolution, trained.record.recipe.temperature)
        unseen = Batches(shown.examples.part(rows), fit.runtime.device, resident=False)
        parts.append(teacher.targets(unseen, shown.digests[rows], fit.runtime))
    targets = TeacherTargets(
        np.concatenate([part.digests for part in parts]),
        torch.cat([part.features.cpu() for part in parts]),
        torch.cat([part.logits.cpu() for part in parts]),
    )
    fit.targets = {model.name: targets}
    digests = torch.from_numpy(targets.digests.view(np.int64))
    save_tensors({"digests": digests, "features": targets.features, "logits": targets.logits}, trained.folder / TARGETS)
    is_taught = targets.places_of(shown.digests) >= 0
    return Teaching(model.name, int(is_taught[: len(labels)].sum()), int(is_taught[len(labels) :].sum()))


def store_held_out_features(fit: FitContext, record: FitRecord, name: str, outcome: Outcome) -> None:
    """For a later update, which then runs the teacher only on new pictures."""
    shape, digests, features = fit.shape_for(outcome.record.spec), [], []
    for split, scores in ((VALIDATION, outcome.validation), (TEST, outcome.test)):
        if scores and scores.features is not None:
            digests.append(fit.images.examples(split, shape, record.most_held_out).digests)
            features.append(scores.features)
    if features:
        known = KnownFeatures(np.concatenate(digests), torch.from_numpy(np.concatenate(features)))  # type: ignore[arg-type]
        known.save(fit.folder_for(name) / FEATURES)


def targets_of(fit: FitContext, record: FitRecord, name: str) -> TeacherTargets:
    """A file that is missing or damaged is made again."""
    model, teaching = record.find(name), record.teaching
    assert model is not None and teaching is not None
    if name not in fit.targets:
        with suppress(OSError, UserError, KeyError):
            fit.targets[name] = _read(fit.folder / model.folder / TARGETS)
    if name not in fit.targets:
        store_targets(fit, record, model, teaching.pictures, teaching.unlabelled)
    return fit.targets[name]


def _read(file: Path) -> TeacherTargets:
    tensors = load_tensors(file)[0]
    return TeacherTargets(tensors["digests"].numpy().view(np.uint64), tensors["features"], tensors["logits"])
