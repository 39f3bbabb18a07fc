"""From an architecture and pictures to a model folder."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nas.api.folders import default_folder, hold
from nas.api.models import TrainedModel, exact_runtime, load_model
from nas.api.pretrained import load_pretrained, take_over
from nas.api.reporting import report
from nas.api.resolving import Arch, at_resolution, resolve
from nas.architecture.file import save_architecture
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.data.batches import Batches
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import ImageData, load
from nas.data.decoding import Shape
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.runtime import Runtime, choose_runtime, unless_out_of_memory
from nas.errors import UserError, require
from nas.files import PathLike, replacing
from nas.models.build import Classifier, build_model
from nas.progress import log
from nas.runs import model_record
from nas.runs.conditions import Workload
from nas.runs.model_record import CHECKPOINT, SEEN, WEIGHTS, ModelRecord, Preprocessing, is_model, save_model_record
from nas.runs.recipe import Recipe
from nas.timing.memory import refuse_if_too_large
from nas.training.checkpoint import save_tensors
from nas.training.loop import Trainer
from nas.training.losses import Teacher
from nas.training.monitor import Monitor
from nas.training.progressive import plan_phases
from nas.training.recipe_files import read_recipe, settle_recipe
from nas.training.scoring import DivergedError, score


def train(
    arch: Arch,
    data: DataSource,
    *,
    out: PathLike | None = None,
    recipe: PathLike | None = None,
    resolution: int | None = None,
    init: PathLike | None = None,
    teacher: PathLike | None = None,
    seed: int = 0,
    device: str | None = None,
    precision: str | None = None,
    mode: str | None = None,
    tensorboard: bool = False,
    reading: DataOptions | None = None,
    command: str = "",
    overrides: Mapping[str, Any] | None = None,
    **recipe_keys: Any,
) -> TrainedModel:
    """Train, or resume the training in `out`. Further keywords, or `overrides`, set the recipe's keys: `epochs=10`."""
    require(seed >= 0, "--seed must be 0 or more")
    spec, reading = resolve(arch), reading or DataOptions()
    start = _starting_point(arch, spec, init, recipe)
    values = read_recipe(recipe or ("finetune" if start else "default"), {**(overrides or {}), **recipe_keys})
    folder = Path(out).expanduser() if out else default_folder("models", spec.name, source_name(data))
    with hold(folder, model_record.FILE_NAME, also_ours=("teacher",)):
        catalog = discover(data, reading)
        if resolution is None:
            resolution = resolve(start).resolution if start else min(spec.resolution, catalog.typical_size())
        spec = at_resolution(spec, resolution)
        fit = settle_recipe(values, spec, 10**9, False).fit  # which also checks the recipe before any decoding
        images = load(catalog, reading, Shape(resolution, fit))
        summary = summarise(images, source_name(data))
        announce(summary)
        runtime = choose_runtime(device, precision, mode)
        settled = settle_recipe(values, spec, summary.splits[TRAIN], runtime.on_gpu)
        runtime = runtime if settled.mixed_precision else replace(runtime, precision="fp32")
        model = _initial_model(spec, len(images.classes), settled, start, seed, runtime)
        record = ModelRecord(
            spec=spec,
            classes=images.classes,
            preprocessing=Preprocessing(
                resolution=resolution, fit=fit, mean=model.normalisation[0], std=model.normalisation[1]
            ),
            params=sum(weight.numel() for weight in model.parameters()),
            recipe=settled,
            seed=seed,
            init=start,
            teacher=os.fspath(teacher) if teacher else None,
            data=summary,
            conditions=runtime.conditions(),
            phases=plan_phases(settled, seed),
            command=command,
        )
        if is_model(folder) and (earlier := load_model(folder)).record.history:
            _refuse_changes(earlier.record, record, folder)
            if earlier.record.finished:
                log.info("%s is already trained", folder)
                return earlier
        if record.teacher and record.teacher.lower().startswith("timm:"):
            log.info("Fine-tuning the teacher first")
            shared = {"reading": reading, "device": device, "precision": precision, "fit": fit, "flip": settled.flip}
            epochs = min(settled.epochs, read_recipe("finetune", {})["epochs"])
            teacher = train(record.teacher, data, out=folder / "teacher", recipe="finetune", epochs=epochs, **shared)  # type: ignore[arg-type]
        advice = "a batch does not fit in memory. Lower --batch-size, and raise --accumulate to keep the update's size"
        with unless_out_of_memory(advice):
            record = _run(record, model, images, _teacher(teacher, record), folder, runtime, tensorboard)
        report(folder)
    return TrainedModel(folder, record)


def _starting_point(arch: Arch, spec: ModelSpec, init: PathLike | None, recipe: PathLike | None) -> str | None:
    """Under the finetune recipe, an ARCH that has weights is its own --init."""
    if init is not None or recipe != "finetune":
        return os.fspath(init) if init else None
    if isinstance(arch, str | os.PathLike) and is_model(arch):
        return os.fspath(arch)
    require(
        spec.name.startswith("timm:"), "--recipe finetune needs weights to start from. Pass --init MODEL or timm:NAME"
    )
    return spec.name


def _initial_model(
    spec: ModelSpec, classes: int, recipe: Recipe, start: str | None, seed: int, runtime: Runtime
) -> Classifier:
    with runtime.seeded(seed):
        model = build_model(spec, classes, stochastic_depth=recipe.stochastic_depth, zero_gamma=recipe.zero_gamma)
        return take_over(model, load_pretrained(start), f"{spec.name} and --init {start}") if start else model


def _teacher(folder: PathLike | None, student: ModelRecord) -> Teacher | None:
    if folder is None:
        return None
    teacher = load_model(folder)
    odd = sorted(set(teacher.record.classes) ^ set(student.classes))
    require(not odd, f"the teacher was trained on other classes: only one of the two has {', '.join(odd[:5])}")
    return Teacher(teacher.module(), teacher.shape.size, student.recipe.temperature)


def _refuse_changes(before: ModelRecord, now: ModelRecord, folder: Path) -> None:
    def settings(record: ModelRecord) -> Mapping[str, object]:
        spec = record.spec
        return {
            "the network": spec.id if isinstance(spec, Architecture) else spec.name,
            "resolution": spec.resolution,
            "the data": record.data.fingerprint,
            **{name: getattr(record, name) for name in ("seed", "init", "teacher")},
            **vars(record.recipe),
        }

    old, new = settings(before), settings(now)
    changes = [f"{name} was {old[name]}, now {new[name]}" for name in old if old[name] != new[name]]
    require(not changes, f"{folder} holds another training: {'; '.join(changes[:3])}. Undo that, or pass another --out")


def _run(
    record: ModelRecord,
    model: Classifier,
    images: ImageData,
    teacher: Teacher | None,
    folder: Path,
    runtime: Runtime,
    tensorboard: bool,
) -> ModelRecord:
    recipe, shape = record.recipe, Shape(record.preprocessing.resolution, record.preprocessing.fit)
    workload = Workload(resolution=recipe.end_size, batch_size=recipe.batch_size, classes=len(record.classes))
    refuse_if_too_large(model, workload, runtime)
    training, validation = (Batches(images.examples(split, shape), runtime.device) for split in (TRAIN, VALIDATION))
    trainer = Trainer(model, recipe, training, validation, runtime, record.seed, teacher)
    if is_model(folder) and load_model(folder).record.history and (folder / CHECKPOINT).exists():
        trainer.restore(folder / CHECKPOINT)
    record = replace(record, history=list(trainer.history))
    with Monitor(record, folder, tensorboard) as monitor:
        _start_folder(record, images, folder)
        try:
            for epoch in trainer.epochs():
                trainer.save(folder / CHECKPOINT)
                save_tensors(trainer.result.network.state_dict(), folder / WEIGHTS)
                record = replace(record, history=list(trainer.history))
                save_model_record(record, folder)
                monitor.epoch_ended(epoch, trainer.seconds_left())
        except DivergedError as error:
            raise UserError(f"training diverged: {error}. Try a lower --learning-rate, or --precision fp32") from None
    save_tensors(trainer.result.network.state_dict(), folder / WEIGHTS)
    if len(images.splits[TEST]):
        exact = exact_runtime(str(runtime.device))
        scores = score(trainer.result, Batches(images.examples(TEST, shape), exact.device), exact, recipe.batch_size)
        record = replace(record, test=scores.evaluation(TEST, record.classes))
    record = replace(record, finished=True)
    save_model_record(record, folder)
    (folder / CHECKPOINT).unlink()
    return record


def _start_folder(record: ModelRecord, images: ImageData, folder: Path) -> None:
    save_model_record(record, folder)
    if isinstance(record.spec, Architecture):
        save_architecture(record.spec, folder / "architecture.json")
    with replacing(folder / SEEN) as draft:
        np.save(draft, np.sort(images.digests[np.concatenate([images.splits[TRAIN], images.splits[VALIDATION]])]))
