"""Evaluating a trained model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nas.common.errors import UserError, explaining, require
from nas.common.progress import counted, log
from nas.data.catalog import TEST
from nas.data.dataset import Dataset, load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.pictures.cache import open_as
from nas.data.pictures.decoding import UnreadableError
from nas.data.seen import NO_MARKS
from nas.inference.exported import Results
from nas.inference.predictors import Predictor
from nas.runs.model_record import Evaluation
from nas.tasks import CLASSIFICATION, REGRESSION
from nas.training.scoring import Scores


@dataclass(frozen=True)
class HeldOut:
    """The pictures of a dataset on which models can fairly be scored."""

    images: Dataset
    split: str  # test or unseen
    indices: np.ndarray
    scored: list[str]  # the classes, labels or targets that all the models know

    def results(self, model: Predictor) -> Results:
        pictures = self.images.catalog.pictures
        read = partial(open_as, pictures, format=model.shape.pixels)
        with explaining(UnreadableError, "one of the models cannot take these pictures"):
            each = [found for _, found in model.results_for(read, self.indices.tolist(), pictures.origin is not None)]
        novelty = None if each[0].novelty is None else np.array([found.novelty for found in each])
        return Results(np.stack([found.outputs for found in each]), novelty)

    def scores(self, model: Predictor) -> Scores:
        """The dataset may have outputs that the model lacks, and in another order. Those are not scored."""
        names, targets = self.images.classes, self.images.targets[self.indices]
        outputs, novelty = self.results(model)
        if targets.ndim == 1:
            places = np.array([model.classes.index(name) if name in self.scored else -1 for name in names])
            targets = places[targets]
        elif names != model.classes or self.scored != names:
            outputs = outputs[:, list(map(model.classes.index, self.scored))]
            targets = targets[:, list(map(names.index, self.scored))]
        return Scores(targets, outputs, model.task, self.images.units[self.indices], novelty=novelty)


def shared_classes(models: Sequence[Predictor]) -> list[str]:
    if len({model.task.name for model in models}) > 1:
        return []
    return [name for name in models[0].classes if all(name in model.classes for model in models)]


def held_out(models: Sequence[Predictor], data: DataSource, options: DataOptions, all_new: bool = False) -> HeldOut:
    """DATA's own test split if it has one, or else all of it, less what any of the models has seen."""
    shared = shared_classes(models)
    every = list(dict.fromkeys(name for model in models for name in model.classes))
    images = _load_for(
        replace(models[0], classes=shared if models[0].task.name == REGRESSION else every), data, options
    )
    for entry in images.skipped[:5]:
        log.warning("skipped %s: %s", entry.path, entry.reason)
    has_test = len(images.splits[TEST]) > 0
    indices = images.splits[TEST] if has_test else np.concatenate(list(images.splits.values()))
    if images.task.name == CLASSIFICATION:
        indices = indices[np.isin(images.classes, shared)[images.labels[indices]]]
        require(len(indices) > 0, f"none of these pictures is of a class that all the models know, such as {shared[0]}")
    seen = np.concatenate([_seen_by(model, images, has_test or all_new) for model in models])
    unseen = images.unseen(indices, seen)
    require(
        len(unseen) > 0,
        "the model has seen all of these pictures or their groups, so they give no accuracy. Give others",
    )
    by_picture = np.count_nonzero(np.isin(images.digests[indices], seen[:, 0]))
    if has_test and by_picture:
        log.warning("%d test pictures are left out, since the model has seen them", by_picture)
    if related := len(indices) - len(unseen) - by_picture:
        groups = f", or others of their {images.catalog.group_column}" if images.catalog.groups else ""
        log.warning(
            "%s left out, since the model has seen near-copies%s",
            counted(related, "picture is", "pictures are"),
            groups,
        )
    return HeldOut(images, TEST if has_test else "unseen", unseen, shared)


def _load_for(model: Predictor, data: DataSource, options: DataOptions) -> Dataset:
    """With the model's own task and pixel format, and its label and group columns if the data has them."""
    pixels = model.shape.pixels
    require(options.task in (None, model.task.name), f"the model's task is {model.task.name}. Leave out --task")
    options, catalog = replace(options, task=model.task.name), None
    columns: dict[str, Any] = {"label_column": model.label_column, "group": model.group}
    for name, column in columns.items():
        if column and getattr(options, name) is None:
            with suppress(UserError):
                catalog, options = discover(data, tried := replace(options, **{name: column}), model.classes), tried
    catalog = catalog or discover(data, options, model.classes)
    for doubt in catalog.doubts:
        log.warning("%s", doubt)
    if options.channels:
        given = catalog.survey.pixels(options, catalog.holds_8_bits)
        require(
            (given.channels, given.bands) == (pixels.channels, pixels.bands),
            f"the model takes {pixels}. Leave out --channels",
        )
    return load(catalog, options, None, model.classes, pixels)


def _seen_by(model: Predictor, images: Dataset, is_declared_new: bool) -> np.ndarray:
    """An exported file may come from another machine. Then only its own training data can be recognised."""
    if (seen := model.seen()) is not None:
        return images.recognise(seen, model.shape.pixels)
    with suppress(UserError):
        if (split := load(images.catalog, images.options, pixels=images.pixels)).fingerprint == model.fingerprint:
            return split.seen.everything
    require(
        is_declared_new,
        "this machine has no record of the pictures that the model was trained on. Give data with a test split of its "
        "own, or pass --all-new to `nas evaluate` if it has seen none of these",
    )
    return NO_MARKS


def evaluate_model(model: Predictor, data: DataSource, options: DataOptions, all_new: bool) -> Evaluation:
    pictures = held_out([model], data, options, all_new)
    log.info("Evaluating %d %s pictures on %s", len(pictures.indices), pictures.split, model.device)
    return replace(
        pictures.scores(model).evaluation(pictures.split, model.classes, model.balanced),
        classes=model.classes,
        input=model.shape.input,
    )
