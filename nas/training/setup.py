"""Getting a training run ready: its data, runtime, recipe, initial model and record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nas import config
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.data.catalog import TRAIN, Catalog
from nas.data.dataset import ImageData, load
from nas.data.decoding import Shape
from nas.data.options import DataOptions
from nas.data.summary import announce, summarise
from nas.device.runtime import Runtime, choose_runtime
from nas.errors import UserError, require
from nas.files import to_plain
from nas.models.build import Classifier, build_model
from nas.models.donor import Donor
from nas.models.inheritance import inherit
from nas.models.pretrained import refuse_other_function, transfer_weights
from nas.progress import log
from nas.runs.conditions import Workload
from nas.runs.model_record import ARCHITECTURE, Inheritance, ModelRecord, Preprocessing
from nas.training.config import TrainOptions
from nas.training.progressive import plan_phases
from nas.training.ranks import Ranks
from nas.training.recipe_files import resolve_recipe


@dataclass(frozen=True)
class TrainingSetup:
    record: ModelRecord
    model: Classifier
    images: ImageData
    runtime: Runtime
    ranks: Ranks

    @property
    def workload(self) -> Workload:
        recipe = self.record.recipe
        return Workload(resolution=recipe.end_size, batch_size=recipe.batch_size, classes=len(self.record.classes))

    @property
    def epoch_steps(self) -> int:
        return len(self.images.splits[TRAIN]) // (self.record.recipe.batch_size * self.ranks.world_size)


def set_up(
    spec: ModelSpec,
    catalog: Catalog,
    source: str,
    data_options: DataOptions,
    options: TrainOptions,
    recipe_values: Mapping[str, Any],
    ranks: Ranks,
    pretrained: Callable[[], Classifier] | None,
    donor: Donor | None,
    command: str,
) -> TrainingSetup:
    """`spec` has its final resolution. `options.init` and `options.teacher` are names here, for the record."""
    # The recipe is resolved once with a stand-in for the data's size, so that a mistake shows before any decoding.
    shape = Shape(spec.resolution, resolve_recipe(recipe_values, spec, 10**9, False).fit)
    require(spec.input == shape.input, f"{spec.name} takes {spec.input}, but pictures are read as square {shape.input}")
    images = load(catalog, data_options, shape)
    announce(summary := summarise(images, source))
    require(len(set(ranks.gather(summary.fingerprint))) == 1, "the processes of this training have different data")
    runtime = _runtime(ranks, options.precision, options.mode)
    recipe = resolve_recipe(recipe_values, spec, summary.splits[TRAIN], runtime.on_gpu, ranks.world_size)
    if not recipe.mixed_precision and runtime.precision != "tf32":
        runtime = replace(runtime, precision="fp32")
    with runtime.seeded(options.seed):
        model = build_model(
            spec, len(images.classes), stochastic_depth=recipe.stochastic_depth, zero_gamma=recipe.zero_gamma
        )
        if pretrained:
            names = f"{spec.name} and --init {options.init}"
            model = transfer_weights(model, source_model := pretrained(), names)
            refuse_other_function(model, source_model, spec.input, names)
    inheritance = None
    if donor:
        if not isinstance(spec, Architecture):
            raise UserError(f"--donor needs a network made of stepnas's stages, which {spec.name} is not. Use --init")
        model, share = inherit(model, spec, donor)
        inheritance = Inheritance(donor=donor.name, licence=donor.licence, share=share)
        log.info("%.0f%% of the parameters start from %s", 100 * share, donor.name)
    mean, std = model.normalisation
    record = ModelRecord(
        spec=spec,
        classes=images.classes,
        preprocessing=Preprocessing(resolution=spec.resolution, fit=shape.fit, mean=mean, std=std),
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
    return TrainingSetup(record, model, images, runtime, ranks)


def _runtime(ranks: Ranks, precision: str | None, mode: str | None) -> Runtime:
    if ranks.world_size == 1:
        return choose_runtime(ranks.device, precision, mode)
    require(mode != "graph", "--mode graph is for one process. Use eager or compile")
    runtime = choose_runtime(ranks.device, precision, "eager" if mode in (None, "auto") else mode)
    return replace(runtime, cuda_graph=False)


def refuse_changes(before: ModelRecord, now: ModelRecord, folder: Path) -> None:
    def settings(record: ModelRecord) -> Mapping[str, object]:
        spec = record.spec
        return {
            "the network": spec.id if isinstance(spec, Architecture) else spec.name,
            "the module": getattr(spec, "module_digest", None),
            "donor": record.inheritance and record.inheritance.donor,
            "resolution": spec.resolution,
            "the data": record.data.fingerprint,
            **{name: getattr(record, name) for name in ("seed", "init", "teacher", "unlabelled", "processes")},
            **vars(record.recipe),
        }

    old, new = settings(before), settings(now)
    changes = [f"{name} was {old[name]}, now {new[name]}" for name in old if old[name] != new[name]]
    require(not changes, f"{folder} holds another training: {'; '.join(changes[:3])}. Undo that, or pass another --out")


def write_config(setup: TrainingSetup, options: TrainOptions, folder: Path) -> None:
    """With every recipe key at its final value."""
    record, spec, data_options = setup.record, setup.record.spec, setup.images.options
    stages = spec.stages if isinstance(spec, Architecture) else ()
    settings = {
        "arch": ARCHITECTURE if stages else spec.name,
        "data": config.absolute(record.data.source),
        **data_options.for_config_file(),
        "labels": config.absolute(data_options.labels),
        **options.for_config_file(),
        "init": config.absolute(record.init),
        "donor": config.absolute(record.inheritance.donor) if record.inheritance else None,
        "teacher": config.absolute(record.teacher),
        "unlabelled": config.absolute(record.unlabelled),
        "resolution": spec.resolution,
        "precision": record.conditions.precision,
        **to_plain(record.recipe),
    }
    config.write_config(
        folder, "train", settings, plugins=any(stage.block not in registry.BUILT_IN for stage in stages)
    )
