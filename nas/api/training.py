"""From an architecture and pictures to a model folder."""

from collections import ChainMap
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import nn

import nas
from nas.api.models import TrainedModel, load_model
from nas.api.reporting import report
from nas.api.resolving import Arch, at_resolution, resolve
from nas.api.settings import gather
from nas.api.starting.initial_weights import (
    donor_for,
    init_for,
    load_pretrained,
    name_of,
    pixels_for,
    shape_for,
)
from nas.api.starting.pruning import limits_of, prunable
from nas.architecture.input import PixelFormat
from nas.architecture.specs import UserModule, is_timm
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.progress import log
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.pictures.survey import same_area
from nas.device.runtime import unless_out_of_memory
from nas.models import hub
from nas.models.build import timm_spec
from nas.runs.fits.result import model_in
from nas.runs.folders import lock_folder, output_folder
from nas.runs.model_record import ModelRecord
from nas.timing.steps.long_runs import for_long_run
from nas.training.config import TrainOptions
from nas.training.distributed.ranks import process_group
from nas.training.initialisation import refuse_dropped_classes
from nas.training.recipe_files import RECIPE_KEYS, read_recipe, resolve_recipe
from nas.training.run import run_training
from nas.training.setup import Origins, check_flags_of_resumed, check_resumed, set_up
from nas.training.step.distillation import Teacher

_TOO_LARGE = "a batch does not fit in memory. Lower --resolution, or lower --batch-size and raise --accumulate"


def train(
    arch: Arch | None = None,
    data: DataSource = None,
    *,
    config: PathLike | None = None,
    reading: DataOptions | None = None,
    command: str = "",
    overrides: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> TrainedModel:
    """Train, or resume the training in `out`. Under torchrun every process must make the same call.

    The keywords are the fields of TrainOptions and DataOptions, and the recipe's keys, which `overrides` takes too.
    """
    given = {
        key.lower().replace("-", "_"): value
        for key, value in {**(overrides or {}), **keywords}.items()
        if value is not None
    }
    settings = gather(TrainOptions, config, [reading], given, {"arch": arch, "data": data}, RECIPE_KEYS)
    options, data_options = TrainOptions.merged(settings), DataOptions.merged(settings)
    origins_given: dict[str, Any] = {role: model_in(getattr(options, role)) for role in ("init", "teacher", "donor")}
    options = replace(options, **origins_given)
    arch, data, teacher = settings["arch"], settings["data"], options.teacher
    folder = output_folder(options.out, "models", resolve(arch).name, source_name(data))
    if options.limits:
        arch, options = prunable(arch, options)
    spec, donor = resolve(arch), donor_for(arch, options)
    start = init_for(arch, options, folder, donor)
    keys = {
        key: value for key, value in (settings | options.given()).items() if key in RECIPE_KEYS and value is not None
    }
    values = read_recipe(options.recipe or _usual_recipe(options, start is not None or donor is not None), keys)
    options = replace(options, init=name_of(start), teacher=name_of(teacher))
    with (
        process_group(options.device) as ranks,
        lock_folder(folder, ModelRecord, also_ours=("teacher",)) if ranks.is_main else nullcontext(),
    ):
        earlier = ranks.broadcast(load_model(folder).record if ranks.is_main and ModelRecord.is_in(folder) else None)
        if earlier and earlier.history and earlier.conditions.versions["stepnas"] != nas.__version__:
            values = ChainMap(vars(earlier.recipe) | keys)  # the defaults may have changed since it began
        # A mistake in the recipe shows now, before any decoding.
        fit = resolve_recipe(values, at_resolution(spec, options.resolution), 10**9, False).fit
        earlier = earlier if earlier and (earlier.history or earlier.finished) else None
        if earlier:
            check_flags_of_resumed(earlier, options, keys, folder)
        for name in filter(is_timm, () if earlier and earlier.finished else (start, teacher)):
            hub.require_reachable(timm_spec(name).timm_name)
        roles: dict[str, Any] = {"init": start, "teacher": teacher, "donor": donor and donor.name}
        models = {role: load_model(each) for role, each in roles.items() if ModelRecord.is_in(each)}
        taught_by = models["teacher"].record if "teacher" in models else None
        catalog = discover(data, data_options)
        # A network that was searched with this donor keeps its size, even if that enlarges the pictures.
        is_searched = donor is not None and getattr(spec, "donor", None) is not None
        size = options.resolution or ((earlier.spec if earlier else spec).input.resolution if is_searched else None)
        shape = shape_for(spec, catalog, size, None if values["fit"] == "auto" else fit, start, earlier)
        pixels = pixels_for(
            catalog, data_options, earlier or taught_by, (getattr(spec, "module", None), start, teacher)
        )
        images = load(catalog, data_options, shape, pixels=pixels)
        known = models["init"].record if "init" in models else None
        if known and known.data.task == catalog.task and not (options.drop_classes or earlier):
            refuse_dropped_classes(known.classes, images.classes)
        origins = Origins(
            pretrained=None if start is None else cache(partial(load_pretrained, start)),
            known_classes=known.classes if known and known.data.task == catalog.task else (),
            donor=donor,
            models=list(models.values()),
        )
        setup = set_up(spec, images, shape, options, values, ranks, origins, command)
        setup = setup.pruned_to(limits_of(setup, options))
        record = setup.record
        if earlier:
            check_resumed(earlier, record, folder)
            if earlier.finished:
                log.info("%s is already trained", folder)
                if ranks.is_main and not (folder / "report.html").exists():
                    report(folder)
                return TrainedModel(folder, earlier if earlier.pruning else replace(earlier, spec=record.spec))
        if isinstance(teacher, nn.Module) or is_timm(teacher):
            teacher = _fine_tuned(teacher, data, data_options, options, record, folder / "teacher")
        with unless_out_of_memory(_TOO_LARGE):
            workload, may_compile = setup.workload, options.mode in (None, "auto") and ranks.world_size == 1
            runtime = for_long_run(setup.runtime, record.spec, workload, record.phases, setup.epoch_steps, may_compile)
            setup = replace(setup, runtime=runtime, record=replace(record, conditions=runtime.conditions()))
            record = run_training(setup, _teacher(teacher, record), options, folder, earlier is not None).record
        if ranks.is_main:
            report(folder)
    return TrainedModel(folder, record)


def _usual_recipe(options: TrainOptions, has_weights: bool) -> str:
    if not has_weights:
        return "default"
    return "prune" if options.limits else "finetune"


def _fine_tuned(
    teacher: Arch, data: DataSource, reading: DataOptions, options: TrainOptions, student: ModelRecord, out: Path
) -> TrainedModel:
    log.info("Fine-tuning the teacher first")
    epochs = min(student.recipe.epochs, read_recipe("finetune", {})["epochs"])
    recipe = {"recipe": "finetune", "epochs": epochs, "fit": student.recipe.fit, "flip": student.recipe.flip}
    recipe["balanced"] = student.recipe.balanced
    own = resolve(teacher)
    size = student.spec.input.resized(same_area(own.resolution, student.spec.input.shape[1:])).resolution
    if (
        replace(student.data.pixels, contrasting_ground=False) == PixelFormat()
    ):  # it may be grey pictures, read as RGB for the student's sake
        reading = replace(reading, channels="rgb")
    return train(
        teacher,
        data,
        reading=reading,
        out=out,
        resolution=None if isinstance(own, UserModule) else size,
        device=options.device,
        precision=options.precision,
        overrides=recipe,
    )


def _teacher(folder: PathLike | None, student: ModelRecord) -> Teacher | None:
    if folder is None:
        return None
    teacher = load_model(folder)
    odd = sorted(set(teacher.record.classes) ^ set(student.classes))
    require(not odd, f"the teacher was trained on other classes: only one of the two has {', '.join(odd[:5])}")
    for what, theirs, own in (
        ("pixels", teacher.record.data.pixels, student.data.pixels),
        ("task", teacher.record.data.task, student.data.task),
    ):
        require(theirs == own, f"the teacher's {what} is {theirs}, and the student's is {own}")
    return Teacher(
        teacher.module(calibrated=False),
        teacher.shape.size,
        student.recipe.temperature,
        student.recipe.feature_matching,
    )
