"""Getting a training run ready: its data, runtime, recipe, initial model and record."""

import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from nas.architecture.specs import ModelSpec, UserModule, with_input
from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.common import config
from nas.common.errors import UserError, require
from nas.common.files import to_plain
from nas.common.progress import log
from nas.data.augmentation.invariance import keys_for
from nas.data.catalog import TRAIN
from nas.data.dataset import Dataset
from nas.data.pictures.pixels import Shape
from nas.data.summary import announce, summarise
from nas.device.runtime import Runtime, choose_runtime
from nas.device.selection import NO_FLOAT64, without_mps
from nas.models.build import Classifier, build_model
from nas.models.pretrained import refuse_other_function, transfer_weights
from nas.pruning.limits import Limits
from nas.runs.conditions import Workload
from nas.runs.model_record import ARCHITECTURE, PARENT, Inheritance, ModelRecord, Preprocessing, Pruning
from nas.runs.recipe import Recipe
from nas.tasks import CLASSIFICATION
from nas.training.config import TrainOptions
from nas.training.distributed.ranks import Ranks
from nas.training.initialisation import first_pictures
from nas.training.known_features import KnownFeatures
from nas.training.progressive import plan_phases
from nas.training.recipe_files import resolve_recipe
from nas.training.trained import ModelFolder
from nas.transfer.donor import Donor
from nas.transfer.inheritance import inherit


@dataclass(frozen=True)
class TrainingSetup:
    record: ModelRecord
    model: Classifier
    images: Dataset
    runtime: Runtime
    ranks: Ranks
    origins: "Origins"
    limits: Limits = field(default_factory=dict)  # that the network is pruned to
    deadline: float = math.inf  # a time.perf_counter() by which the last epoch must end
    most_probed: int | None = None  # training pictures. The default is enough for a fine-tune to start from
    most_held_out: int | None = None  # of the validation split, and of the test split
    keeps_checkpoint: bool = False  # for a caller that has more to do before the model is safe
    known_features: KnownFeatures | None = None  # for a network that stays frozen

    def pruned_to(self, limits: Limits) -> "TrainingSetup":
        if not limits:
            return self
        parent, recipe = self.record.spec, self.record.recipe
        assert isinstance(parent, Architecture)
        require(
            self.ranks.world_size == 1, "a limit needs channel pruning, which is for one process. Leave out torchrun"
        )
        require(not recipe.frozen_stride, "a frozen stage cannot be pruned. Leave out frozen_stride")
        require(recipe.max_seconds != 0, "channel pruning needs some training. Raise max_seconds")
        pruning = Pruning(parent=parent, limits={name: limit.most for name, limit in limits.items()})
        return replace(self, limits=limits, record=replace(self.record, pruning=pruning))

    @property
    def workload(self) -> Workload:
        recipe = self.record.recipe
        return Workload(resolution=recipe.end_size, batch_size=recipe.batch_size, classes=len(self.record.classes))

    @property
    def epoch_steps(self) -> int:
        return len(self.images.splits[TRAIN]) // (self.record.recipe.batch_size * self.ranks.world_size)


@dataclass(frozen=True, kw_only=True)
class Origins:
    """The other models that a training draws on."""

    pretrained: Callable[[], Classifier] | None = None  # --init
    known_classes: Sequence[str] = ()  # those that --init's classifier has rows for
    donor: Donor | None = None
    models: Sequence[ModelFolder] = ()  # those among them, and the teacher, that were trained on the user's pictures


def set_up(
    spec: ModelSpec,
    images: Dataset,
    shape: Shape,
    options: TrainOptions,
    recipe_values: ChainMap[str, Any],
    ranks: Ranks,
    origins: Origins,
    command: str,
) -> TrainingSetup:
    """`options.init` and `options.teacher` are names here, for the record."""
    seen = (model.seen_for(images) for model in origins.models)
    images = replace(images, seen_before=reduce(or_, seen, images.seen_before))
    spec = with_input(spec, images.input(shape))
    if isinstance(spec, Architecture):
        spec = replace(spec, classes=len(images.classes), donor=None)
    summary = summarise(images, shape)
    announce(summary)
    require(len(set(ranks.gather(summary.fingerprint))) == 1, "the processes of this training have different data")
    if images.needs_float64:
        ranks = replace(ranks, device=without_mps(ranks.device, NO_FLOAT64))
    runtime = _runtime(ranks, options.precision, options.mode)
    values = _with_values_from_data(recipe_values, images, shape, ranks)
    recipe = resolve_recipe(values, spec, summary.splits[TRAIN], runtime.on_gpu, ranks.world_size)
    _refuse_unusable(recipe, summary.task, ranks, origins)
    if not recipe.mixed_precision and runtime.precision != "tf32":
        runtime = replace(runtime, precision="fp32")
    with runtime.seeded(options.seed):
        model = build_model(
            spec, len(images.classes), stochastic_depth=recipe.stochastic_depth, zero_gamma=recipe.zero_gamma
        )
        if origins.pretrained:
            model = _from_pretrained(model, spec, origins.pretrained(), f"{spec.name} and --init {options.init}")
    inheritance: Inheritance | None = None
    if origins.donor:
        model, inheritance = _from_donor(model, spec, origins.donor, images, shape, runtime)
    model = model.for_data(images.statistics)
    mean, std = model.normalisation
    record = ModelRecord(
        spec=spec,
        classes=images.classes,
        preprocessing=Preprocessing(resolution=spec.resolution, fit=shape.framing, mean=mean, std=std),
        params=sum(weight.numel() for weight in model.parameters()),
        recipe=recipe,
        seed=options.seed,
        init=options.init,
        teacher=options.teacher,
        unlabelled=str(options.unlabelled) if options.unlabelled else None,
        data=summary,
        conditions=runtime.conditions(),
        phases=plan_phases(recipe, options.seed),
        inheritance=inheritance,
        command=command,
        processes=ranks.world_size,
    )
    return TrainingSetup(record, model, images, runtime, ranks, origins)


def _with_values_from_data(
    values: ChainMap[str, Any], images: Dataset, shape: Shape, ranks: Ranks
) -> ChainMap[str, Any]:
    """What the pictures call for overrules the built-in recipes, and settles the user's own values only if `auto`."""
    own, *built_in = values.maps
    found = ranks.broadcast({"fit": shape.framing, **keys_for(images, shape)}) if built_in else {}
    own = {key: value for key, value in own.items() if value != "auto" or key not in found}
    return ChainMap(own, found, *built_in)


def _refuse_unusable(recipe: Recipe, task: str, ranks: Ranks, origins: Origins) -> None:
    require(not recipe.balanced or task == CLASSIFICATION, "--balanced is for classification only")
    require(recipe.max_seconds is None or ranks.world_size == 1, "max_seconds is for one process")
    if not (origins.donor or origins.pretrained):
        require(recipe.max_seconds != 0, "max_seconds=0 leaves only the probe, so it needs --init or --donor")
        require(not recipe.frozen_stride, "frozen_stride needs trained weights, from --init or --donor")


def _from_donor(
    model: Classifier, spec: ModelSpec, donor: Donor, images: Dataset, shape: Shape, runtime: Runtime
) -> tuple[Classifier, Inheritance]:
    if not isinstance(spec, Architecture):
        raise UserError(f"--donor needs a network made of stepnas's stages, which {spec.name} is not. Use --init")
    pictures = first_pictures(images.examples(TRAIN, shape), runtime.device)
    model, share = inherit(model, spec, donor, pictures, images.statistics)
    log.info("%.0f%% of the parameters start from %s", 100 * share, donor.name)
    return model, Inheritance(donor=donor.name, licence=donor.licence, share=share)


def _from_pretrained(model: Classifier, spec: ModelSpec, source: Classifier, names: str) -> Classifier:
    model = twin = transfer_weights(model, source, names)
    input = replace(spec.input, channels=len(source.mean))
    if input != spec.input and isinstance(spec, UserModule):
        return model
    if input != spec.input:  # the comparison needs a network that takes the source's channels
        twin = transfer_weights(build_model(with_input(spec, input), 2), source, names)
    refuse_other_function(twin, source, input, names)
    return model


def _runtime(ranks: Ranks, precision: str | None, mode: str | None) -> Runtime:
    if ranks.world_size == 1:
        return choose_runtime(ranks.device, precision, mode)
    require(mode != "graph", "--mode graph is for one process. Use eager or compile")
    runtime = choose_runtime(ranks.device, precision, "eager" if mode in (None, "auto") else mode)
    return replace(runtime, cuda_graph=False)


def write_config(setup: TrainingSetup, options: TrainOptions, folder: Path) -> None:
    """With every recipe key at its final value."""
    record, spec = setup.record, setup.record.spec
    data_options = setup.images.options
    stages = spec.stages if isinstance(spec, Architecture) else ()
    architecture_file = PARENT if record.pruning else ARCHITECTURE
    settings = {
        "arch": architecture_file if stages else spec.name,
        "data": config.absolute(record.data.source),
        **data_options.for_config_file(),
        "labels": config.absolute(data_options.labels),
        **options.for_config_file(),
        "profile": config.absolute(options.profile),
        "init": config.absolute(record.init),
        "donor": config.absolute(record.inheritance.donor) if record.inheritance else None,
        "teacher": config.absolute(record.teacher),
        "unlabelled": config.absolute(record.unlabelled),
        "resolution": spec.input.resolution.text,
        "precision": record.conditions.precision,
        **to_plain(record.recipe),
    }
    config.write_config(
        folder, "train", settings, plugins=any(stage.block not in registry.BUILT_IN for stage in stages)
    )
