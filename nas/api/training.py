"""From an architecture and pictures to a model folder."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas.api.fitting import fit_model
from nas.api.folders import default_folder, hold
from nas.api.models import TrainedModel, load_model
from nas.api.pretrained import load_pretrained, take_over
from nas.api.resolving import Arch, at_resolution, resolve
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.data.catalog import TRAIN
from nas.data.dataset import load
from nas.data.decoding import Shape
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.runtime import Runtime, choose_runtime, unless_out_of_memory
from nas.errors import require
from nas.files import PathLike
from nas.models.build import Classifier, build_model
from nas.progress import log
from nas.runs import model_record
from nas.runs.conditions import Workload
from nas.runs.model_record import ModelRecord, Preprocessing, is_model
from nas.runs.recipe import Recipe
from nas.timing.long_runs import for_long_run
from nas.training.losses import Teacher
from nas.training.progressive import plan_phases
from nas.training.ranks import Ranks, joined
from nas.training.recipe_files import read_recipe, settle_recipe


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
    """Train, or resume the training in `out`. Further keywords, or `overrides`, set the recipe's keys: `epochs=10`.

    Under torchrun every process must make the same call, and they train one model together.
    """
    require(seed >= 0, "--seed must be 0 or more")
    spec, reading = resolve(arch), reading or DataOptions()
    start = _starting_point(arch, spec, init, recipe)
    values = read_recipe(recipe or ("finetune" if start else "default"), {**(overrides or {}), **recipe_keys})
    folder = Path(out).expanduser() if out else default_folder("models", spec.name, source_name(data))
    with (
        joined(device) as ranks,
        hold(folder, model_record.FILE_NAME, also_ours=("teacher",)) if ranks.leads else nullcontext(),
    ):
        catalog = discover(data, reading)
        if resolution is None:
            resolution = resolve(start).resolution if start else min(spec.resolution, catalog.typical_size())
        spec = at_resolution(spec, resolution)
        fit = settle_recipe(values, spec, 10**9, False).fit  # which also checks the recipe before any decoding
        images = load(catalog, reading, Shape(resolution, fit))
        summary = summarise(images, source_name(data))
        announce(summary)
        require(len(set(ranks.gather(summary.fingerprint))) == 1, "the processes of this training have different data")
        runtime = _runtime(ranks, precision, mode)
        settled = settle_recipe(values, spec, summary.splits[TRAIN], runtime.on_gpu, ranks.count)
        if not settled.mixed_precision and runtime.precision != "tf32":
            runtime = replace(runtime, precision="fp32")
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
            processes=ranks.count,
        )
        earlier = ranks.from_leader(load_model(folder).record if ranks.leads and is_model(folder) else None)
        if earlier and earlier.history:
            _refuse_changes(earlier, record, folder)
            if earlier.finished:
                log.info("%s is already trained", folder)
                return TrainedModel(folder, earlier)
        if record.teacher and record.teacher.lower().startswith("timm:"):
            log.info("Fine-tuning the teacher first")
            shared = {"reading": reading, "device": device, "precision": precision, "fit": fit, "flip": settled.flip}
            epochs = min(settled.epochs, read_recipe("finetune", {})["epochs"])
            teacher = train(record.teacher, data, out=folder / "teacher", recipe="finetune", epochs=epochs, **shared)  # type: ignore[arg-type]
        advice = "a batch does not fit in memory. Lower --batch-size, and raise --accumulate to keep the update's size"
        with unless_out_of_memory(advice):
            workload = Workload(resolution=settled.end_size, batch_size=settled.batch_size, classes=len(images.classes))
            epoch_steps = summary.splits[TRAIN] // (settled.batch_size * ranks.count)
            may_compile = mode in (None, "auto") and ranks.count == 1
            runtime = for_long_run(runtime, spec, workload, record.phases, epoch_steps, may_compile)
            record = replace(record, conditions=runtime.conditions())
            parts = (model, images, _teacher(teacher, record), folder, runtime, ranks)
            record = fit_model(record, *parts, resume=bool(earlier and earlier.history), tensorboard=tensorboard)
    return TrainedModel(folder, record)


def _runtime(ranks: Ranks, precision: str | None, mode: str | None) -> Runtime:
    if ranks.count == 1:
        return choose_runtime(ranks.device, precision, mode)
    require(mode != "graph", "--mode graph is for one process. Use eager or compile")
    runtime = choose_runtime(ranks.device, precision, "eager" if mode in (None, "auto") else mode)
    return replace(runtime, cuda_graph=False)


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
            **{name: getattr(record, name) for name in ("seed", "init", "teacher", "processes")},
            **vars(record.recipe),
        }

    old, new = settings(before), settings(now)
    changes = [f"{name} was {old[name]}, now {new[name]}" for name in old if old[name] != new[name]]
    require(not changes, f"{folder} holds another training: {'; '.join(changes[:3])}. Undo that, or pass another --out")
