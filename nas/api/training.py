"""From an architecture and pictures to a model folder."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from nas.api.models import TrainedModel, load_model
from nas.api.reporting import report
from nas.api.resolving import Arch, at_resolution, resolve
from nas.api.settings import gather
from nas.api.starting.input import pixels_for, shape_for
from nas.api.starting.pruning import limits_of, prunable
from nas.api.starting.start import Start, name_of, origins_for, start_for
from nas.api.starting.teacher import load_teacher
from nas.architecture.input import PixelFormat
from nas.architecture.specs import UserModule, is_timm
from nas.common.files import PathLike
from nas.common.progress import log
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.pictures.survey import same_area
from nas.device.runtime import unless_out_of_memory
from nas.runs.fits.result import model_in
from nas.runs.folders import lock_folder, output_folder
from nas.runs.model_record import ModelRecord
from nas.timing.steps.long_runs import for_long_run
from nas.training.config import TrainOptions
from nas.training.distributed.ranks import Ranks, process_group
from nas.training.recipe_files import RECIPE_KEYS, read_recipe, resolve_recipe
from nas.training.resuming import check_flags_of_resumed, check_resumed, recipe_of_resumed
from nas.training.run import run_training
from nas.training.setup import TrainingSetup, set_up

_TOO_LARGE = "a batch does not fit in memory. Lower --resolution, or lower --batch-size and raise --accumulate"
_MANY_PICTURES = 10**9  # stands in for their number until they are read, so that no batch is cut to fit them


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
    given = _given(overrides, keywords)
    settings = gather(TrainOptions, config, [reading], given, {"arch": arch, "data": data}, RECIPE_KEYS)
    options = TrainOptions.merged(settings)
    data_options = DataOptions.merged(settings)
    options = _with_models_for_fits(options)
    arch, data = settings["arch"], settings["data"]
    folder = output_folder(options.out, "models", resolve(arch).name, source_name(data))

    if options.limits:
        arch, options = prunable(arch, options)
    start = start_for(arch, options, folder)
    keys = _recipe_keys(settings | options.given())
    values = read_recipe(options.recipe or _usual_recipe(options, start), keys)
    options = replace(options, init=name_of(start.init), teacher=name_of(start.teacher))

    with (
        process_group(options.device) as ranks,
        lock_folder(folder, ModelRecord, also_ours=("teacher",)) if ranks.is_main else nullcontext(),
    ):
        # Whatever can be refused without the pictures is refused first, since decoding them is slow.
        earlier = _earlier_training(folder, ranks)
        if earlier:
            values = recipe_of_resumed(earlier, values, keys)
        draft = resolve_recipe(values, at_resolution(start.spec, options.resolution), _MANY_PICTURES, on_gpu=False)
        if earlier:
            check_flags_of_resumed(earlier, options, keys, folder)
        if not (earlier and earlier.finished):
            start.require_reachable()
        trained = start.trained_models()
        taught_by = trained["teacher"].record if "teacher" in trained else None

        catalog = discover(data, data_options)
        framing = None if values["fit"] == "auto" else draft.fit
        shape = shape_for(start, catalog, options.resolution, framing, earlier)
        pixels = pixels_for(start, catalog, data_options, earlier or taught_by)
        images = load(catalog, data_options, shape, pixels=pixels)

        may_drop_classes = options.drop_classes or earlier is not None
        origins = origins_for(start, trained, catalog, images.classes, may_drop_classes)
        setup = set_up(start.spec, images, shape, options, values, ranks, origins, command)
        setup = setup.pruned_to(limits_of(setup, options))
        if earlier:
            check_resumed(earlier, setup.record, folder)
            if earlier.finished:
                return _already_trained(folder, earlier, setup)

        teacher = start.teacher
        if isinstance(teacher, nn.Module) or is_timm(teacher):
            teacher = _fine_tuned(teacher, data, data_options, options, setup.record, folder / "teacher")
        record = _run(setup, teacher, options, folder, resume=earlier is not None)
        if ranks.is_main:
            report(folder)
    return TrainedModel(folder, record)


def _given(overrides: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords take precedence. A key may be spelt as its flag is."""
    both = {**(overrides or {}), **keywords}
    return {key.lower().replace("-", "_"): value for key, value in both.items() if value is not None}


def _with_models_for_fits(options: TrainOptions) -> TrainOptions:
    """An option that names a fit stands for one of that fit's models."""
    models: dict[str, Any] = {role: model_in(getattr(options, role)) for role in ("init", "teacher", "donor")}
    return replace(options, **models)


def _recipe_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in RECIPE_KEYS and value is not None}


def _usual_recipe(options: TrainOptions, start: Start) -> str:
    if not start.has_weights:
        return "default"
    return "prune" if options.limits else "finetune"


def _earlier_training(folder: Path, ranks: Ranks) -> ModelRecord | None:
    """The one to resume. One that was stopped in its first epoch has nothing to keep, and begins again."""
    record = ranks.broadcast(load_model(folder).record if ranks.is_main and ModelRecord.is_in(folder) else None)
    return record if record and (record.history or record.finished) else None


def _already_trained(folder: Path, earlier: ModelRecord, setup: TrainingSetup) -> TrainedModel:
    log.info("%s is already trained", folder)
    if setup.ranks.is_main and not (folder / "report.html").exists():
        report(folder)
    # The new spec holds the user's module, which a stored one lacks. Only the stored one has the pruned widths.
    return TrainedModel(folder, earlier if earlier.pruning else replace(earlier, spec=setup.record.spec))


def _run(
    setup: TrainingSetup, teacher: PathLike | None, options: TrainOptions, folder: Path, resume: bool
) -> ModelRecord:
    record = setup.record
    may_compile = options.mode in (None, "auto") and setup.ranks.world_size == 1
    with unless_out_of_memory(_TOO_LARGE):
        runtime = for_long_run(
            setup.runtime, record.spec, setup.workload, record.phases, setup.epoch_steps, may_compile
        )
        setup = replace(setup, runtime=runtime, record=replace(record, conditions=runtime.conditions()))
        return run_training(setup, load_teacher(teacher, record), options, folder, resume).record


def _fine_tuned(
    teacher: Arch, data: DataSource, reading: DataOptions, options: TrainOptions, student: ModelRecord, out: Path
) -> TrainedModel:
    log.info("Fine-tuning the teacher first")
    epochs = min(student.recipe.epochs, read_recipe("finetune", {})["epochs"])
    recipe = {
        "recipe": "finetune",
        "epochs": epochs,
        "fit": student.recipe.fit,
        "flip": student.recipe.flip,
        "balanced": student.recipe.balanced,
    }
    own = resolve(teacher)
    size = student.spec.input.resized(same_area(own.resolution, student.spec.input.shape[1:])).resolution
    if replace(student.data.pixels, contrasting_ground=False) == PixelFormat():
        # They may be grey pictures, which were read as RGB for the student's sake.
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
