"""Making one of a fit's models: a probe, a fine-tune, a pruned network or one from scratch."""

import math
import shutil
import time
from collections import ChainMap
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypedDict

from nas.architecture.specs import ModelSpec, TimmModel, is_pretrained
from nas.architecture.value import Architecture
from nas.common.errors import UserError
from nas.fitting.baseline.earlier_fit import earlier_folder
from nas.fitting.baseline.own_model import load_own_model
from nas.fitting.context import FitContext
from nas.fitting.plan.constants import PROBED_FOR_TRAINING
from nas.models.build import build_model, licence_of, pretrained_timm
from nas.runs.fits.jobs import Train
from nas.runs.fits.record import FitRecord
from nas.runs.model_record import CHECKPOINT, Inheritance, ModelRecord
from nas.training.config import TrainOptions
from nas.training.distributed.ranks import Ranks
from nas.training.recipe_files import read_recipe
from nas.training.run import Outcome, run_training
from nas.training.setup import Origins, TrainingSetup, set_up
from nas.training.step.distillation import TeacherTargets
from nas.training.trained import ModelFolder

_SPARE_EPOCHS = 1.15  # the time limit cuts epochs short, but never adds any
# The early stages take much of a step's time, and change least in a short fine-tune.
_FROZEN_STRIDE, _FEWEST_UNFROZEN_EPOCHS = 8, 12
_FROZEN_STEP = 0.7  # of a whole step's time
_FEATURE_MATCHING = {"ahead": 10, "behind": 3}  # its weight, by where the teacher stands. 40 gained nothing
_BEHIND = 1.2  # times the errors of the best other model. Such a teacher's features still help a little
_CLEARLY_AHEAD = 0.8  # times them. Only then will the student end below it, and gain from following its outputs


class RecipeKeys(TypedDict, total=False):
    """Those that a fit sets. The others are the built-in recipe's."""

    epochs: int
    max_seconds: float
    batch_size: int
    balanced: bool
    flip: bool
    min_area: float
    frozen_stride: int
    cache_teacher: bool
    feature_matching: float


class _Start(NamedTuple):
    origins: Origins
    init: str | None = None  # the name of the model that stands as --init
    inheritance: Inheritance | None = None  # the pretrained weights that it came from


def fit_probe(fit: FitContext, record: FitRecord, name: str, network: ModelSpec, source: str, pictures: int) -> Outcome:
    """`source` names the weights. Of the user's own model the classifier is kept too, so nothing is fitted."""
    shutil.rmtree(folder := fit.folder_for(name), ignore_errors=True)
    values = read_recipe("finetune", _usual_keys(fit, record) | RecipeKeys(max_seconds=0, epochs=1))
    start = _start(fit, record, network, source)
    if record.is_update:  # labels may have been corrected, so the earlier classifier goes
        start = start._replace(origins=replace(start.origins, known_classes=()))
    setup, options = _set_up(fit, record, name, network, start, values)
    known = fit.known_features if source == record.wanted_teacher else None
    return run_training(replace(setup, most_probed=pictures, known_features=known), None, options, folder, resume=False)


def train(fit: FitContext, record: FitRecord, job: Train, targets: TeacherTargets | None, deadline: float) -> Outcome:
    """`deadline` is a time.perf_counter() by which the model must be finished and timed."""
    folder, network = fit.folder_for(job.name), job.network
    is_resumed = record.running == job and (folder / CHECKPOINT).exists()
    if not is_resumed:
        shutil.rmtree(folder, ignore_errors=True)
    if math.isinf(fit.measurements.step_ms(network)):
        raise UserError("a batch of it does not fit in memory")
    estimates, kept = fit.estimates(), _share_kept(fit, job)
    deadline -= math.sqrt(kept) * estimates.seconds_after_training(network)  # pruning saves some of that
    if is_resumed:
        values = ChainMap(vars(ModelRecord.load(folder).recipe))
    else:
        values = read_recipe(*_recipe(fit, record, job, targets, deadline - time.perf_counter()))
    setup, options = _set_up(
        fit, record, job.name, network, _start(fit, record, network, job.start), values, job.teacher
    )
    setup = replace(setup.pruned_to(fit.measurements.limits(job.limits)), deadline=deadline)
    if targets:
        follows_outputs = bool(record.unlabelled) or _teachers_errors(record, job) <= _CLEARLY_AHEAD
        targets = replace(targets, follows_outputs=follows_outputs)
    setup = replace(setup, most_probed=PROBED_FOR_TRAINING, keeps_checkpoint=True)
    return run_training(setup, targets, options, folder, is_resumed)


def _set_up(
    fit: FitContext,
    record: FitRecord,
    name: str,
    network: ModelSpec,
    start: _Start,
    values: ChainMap[str, Any],
    teacher: str | None = None,
) -> tuple[TrainingSetup, TrainOptions]:
    options = TrainOptions(
        seed=fit.options.seed or 0,
        precision=fit.runtime.precision,
        mode=fit.runtime.mode,
        init=start.init,
        teacher=teacher and str(fit.folder_for(teacher)),
        unlabelled=record.unlabelled if teacher else None,
    )
    named = replace(network, name=name) if isinstance(network, Architecture) else network
    shape, ranks = fit.shape_for(network), Ranks(device=str(fit.runtime.device))
    setup = set_up(named, fit.images, shape, options, values, ranks, start.origins, record.command)
    own = replace(setup.record, inheritance=start.inheritance or setup.record.inheritance)
    return replace(setup, record=own, most_held_out=record.most_held_out), options


def _start(fit: FitContext, record: FitRecord, network: ModelSpec, name: str | None) -> _Start:
    if name is None:
        return _Start(Origins())
    if trained := _trained_model(fit, record, name):
        # Its classifier is kept, unless another resolution has changed its features.
        known = trained.record.classes if trained.record.spec.resolution == network.resolution else ()
        origins = Origins(pretrained=cache(partial(trained.module, calibrated=False)), known_classes=known)
        return _Start(origins, str(trained.folder), trained.record.inheritance)
    if record.baseline and name == record.baseline.source:
        own = load_own_model(record.baseline)
        origins = Origins(pretrained=lambda: own.model, known_classes=record.baseline.classes)
        return _Start(origins, name, Inheritance(donor=own.name, licence=own.licence, share=1.0))
    if not isinstance(network, TimmModel):
        return _Start(Origins(donor=fit.donor(name)))
    load = partial(pretrained_timm, name)
    if network.pools_patches:
        load = partial(build_model, network, len(fit.images.classes), pretrained=True)
    return _Start(Origins(pretrained=load), name, Inheritance(donor=name, licence=licence_of(name), share=1.0))


def _trained_model(fit: FitContext, record: FitRecord, name: str) -> ModelFolder | None:
    """One of this fit's or, failing that, of the fit that it updates."""
    if model := record.find(name):
        return fit.open(model)
    is_earlier = any(each.name == name for each in record.predecessors)
    return ModelFolder.open(earlier_folder(fit.folder, name)) if is_earlier else None


def _usual_keys(fit: FitContext, record: FitRecord) -> RecipeKeys:
    keys = RecipeKeys(balanced=record.balanced, batch_size=fit.measurements.workload.batch_size)
    if fit.options.flip is not None:
        keys["flip"] = fit.options.flip
    return keys


def _share_kept(fit: FitContext, job: Train) -> float:
    if not isinstance(job.network, Architecture):
        return 1.0
    return min([1.0, *(most / fit.measurements.cost(name, job.network) for name, most in job.limits.items())])


def _recipe(
    fit: FitContext, record: FitRecord, job: Train, targets: TeacherTargets | None, seconds: float
) -> tuple[str, RecipeKeys]:
    """A built-in recipe, and its changes."""
    estimates, keys, kept = fit.estimates(), _usual_keys(fit, record), _share_kept(fit, job)
    taught_unlabelled = record.teaching.unlabelled if targets and record.teaching else 0
    steps_in_epoch = max(1, (estimates.pictures + taught_unlabelled) / estimates.batch_size)
    whole_job = seconds + estimates.seconds_after_training(job.network)
    epochs = max(0.0, estimates.steps_within(whole_job, job.network, kept)) / steps_in_epoch
    if targets:
        standing = "behind" if _teachers_errors(record, job) > _BEHIND else "ahead"
        keys |= RecipeKeys(cache_teacher=True, feature_matching=_FEATURE_MATCHING[standing])
    start = record.find(job.start)
    if job.limits or (job.step, job.kind) == ("update", "searched"):
        recipe = "prune"
    elif job.step == "update" or is_pretrained(start.donor if start else job.start):
        recipe = "finetune"
    else:
        recipe = "default"
    if targets or recipe != "default":  # a crop would not be the picture that the teacher saw
        keys["min_area"] = 1
    if recipe == "finetune" and epochs < _FEWEST_UNFROZEN_EPOCHS and isinstance(job.network, Architecture):
        keys["frozen_stride"], epochs = _FROZEN_STRIDE, epochs / _FROZEN_STEP
    epochs = min(job.most_epochs, max(1, math.ceil(_SPARE_EPOCHS * epochs)))
    return recipe, keys | RecipeKeys(epochs=epochs, max_seconds=max(1.0, seconds))


def _teachers_errors(record: FitRecord, job: Train) -> float:
    """As a share of the best other model's."""
    teacher = record.find(job.teacher)
    assert teacher is not None
    others = [model.accuracy for model in record.students if model is not teacher]
    best = max([*others, *(each.accuracy for each in record.predecessors)], default=0.0)
    return (1.001 - teacher.accuracy) / (1.001 - best)
