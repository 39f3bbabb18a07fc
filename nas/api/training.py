"""From an architecture and pictures to a model folder."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

import nas
from nas.api.initial_weights import donor_for, init_for, is_timm, load_pretrained, name_of
from nas.api.models import load_model
from nas.api.reporting import report
from nas.api.resolving import Arch, at_resolution, resolve
from nas.api.settings import gather
from nas.costs.long_runs import for_long_run
from nas.costs.memory import refuse_if_too_large
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.device.runtime import unless_out_of_memory
from nas.errors import require
from nas.files import PathLike
from nas.progress import log
from nas.runs import model_record
from nas.runs.folders import default_folder, lock_folder
from nas.runs.model_record import ModelRecord, is_model
from nas.training.config import TrainOptions
from nas.training.distillation import Teacher
from nas.training.ranks import process_group
from nas.training.recipe_files import RECIPE_KEYS, read_recipe
from nas.training.run import run_training
from nas.training.setup import refuse_changes, set_up
from nas.training.trained import TrainedModel

_TOO_LARGE = "a batch does not fit in memory. Lower --batch-size, and raise --accumulate to keep the update's size"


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
    spec, data, teacher = resolve(settings["arch"]), settings["data"], options.teacher
    folder = Path(options.out).expanduser() if options.out else default_folder("models", spec.name, source_name(data))
    donor = donor_for(settings["arch"], options)
    start = init_for(settings["arch"], options, folder, donor)
    keys = {
        key: value for key, value in (settings | options.given()).items() if key in RECIPE_KEYS and value is not None
    }
    values = read_recipe(options.recipe or ("default" if start is None and donor is None else "finetune"), keys)
    options = replace(options, init=name_of(start), teacher=name_of(teacher))
    with (
        process_group(options.device) as ranks,
        lock_folder(folder, model_record.FILE_NAME, also_ours=("teacher",)) if ranks.is_main else nullcontext(),
    ):
        earlier = ranks.broadcast(load_model(folder).record if ranks.is_main and is_model(folder) else None)
        if earlier and earlier.history and earlier.conditions.versions["stepnas"] != nas.__version__:
            values = vars(earlier.recipe) | keys  # the defaults may have changed since it began
        catalog = discover(data, data_options)
        keeps_size = start is not None and not isinstance(start, nn.Module)  # use the pretrained resolution
        size = resolve(start).resolution if keeps_size else min(spec.resolution, catalog.typical_size())
        spec = at_resolution(spec, size if options.resolution is None else options.resolution)
        pretrained = None if start is None else partial(load_pretrained, start)
        setup = set_up(
            spec, catalog, source_name(data), data_options, options, values, ranks, pretrained, donor, command
        )
        record = setup.record
        if earlier and earlier.history:
            refuse_changes(earlier, record, folder)
            if earlier.finished:
                log.info("%s is already trained", folder)
                return TrainedModel(folder, replace(earlier, spec=spec))
        if isinstance(teacher, nn.Module) or is_timm(teacher):
            teacher = _fine_tuned(teacher, data, data_options, options, record, folder / "teacher")
        with unless_out_of_memory(_TOO_LARGE):
            workload, may_compile = setup.workload, options.mode in (None, "auto") and ranks.world_size == 1
            refuse_if_too_large(
                setup.model, spec.input.resized(workload.resolution), workload.batch_size, setup.runtime
            )
            runtime = for_long_run(setup.runtime, spec, workload, record.phases, setup.epoch_steps, may_compile)
            setup = replace(setup, runtime=runtime, record=replace(record, conditions=runtime.conditions()))
            record = run_training(setup, _teacher(teacher, record), options, folder, bool(earlier and earlier.history))
        if ranks.is_main:
            report(folder)
    return TrainedModel(folder, record)


def _fine_tuned(
    teacher: Arch, data: DataSource, reading: DataOptions, options: TrainOptions, student: ModelRecord, out: Path
) -> TrainedModel:
    log.info("Fine-tuning the teacher first")
    epochs = min(student.recipe.epochs, read_recipe("finetune", {})["epochs"])
    recipe = {"recipe": "finetune", "epochs": epochs, "fit": student.recipe.fit, "flip": student.recipe.flip}
    return train(
        teacher, data, reading=reading, out=out, device=options.device, precision=options.precision, overrides=recipe
    )


def _teacher(folder: PathLike | None, student: ModelRecord) -> Teacher | None:
    if folder is None:
        return None
    teacher = load_model(folder)
    odd = sorted(set(teacher.record.classes) ^ set(student.classes))
    require(not odd, f"the teacher was trained on other classes: only one of the two has {', '.join(odd[:5])}")
    return Teacher(teacher.module(), teacher.shape.size, student.recipe.temperature, student.recipe.feature_matching)
