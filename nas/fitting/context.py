"""What every step of a fit works with, and the one way in which a model is trained and joins the record."""

import math
import re
import shutil
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor

from nas.architecture.specs import ModelSpec, Spec, is_pretrained, with_input
from nas.architecture.value import Architecture
from nas.common.errors import UserError
from nas.common.files import write_csv
from nas.common.progress import duration, log
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import Dataset
from nas.data.pictures.pixels import Shape
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.export.formats import write_verified
from nas.export.source import source_of
from nas.fitting.config import FitOptions
from nas.fitting.costs import Costs
from nas.fitting.progress import FitProgress
from nas.models.build import build_model, licence_of, timm_spec
from nas.runs.fit_record import ONNX_FILE, SUSPECTS, FitRecord, FittedModel, Kind, Suspect
from nas.runs.model_record import CHECKPOINT, Inheritance, load_model_record
from nas.runs.recipe import Recipe
from nas.timing.traced_counts import count_spec
from nas.training.config import TrainOptions
from nas.training.ranks import Ranks
from nas.training.recipe_files import read_recipe
from nas.training.run import run_training
from nas.training.setup import Origins, set_up
from nas.training.step.distillation import Teacher
from nas.training.trained import ModelFolder
from nas.transfer.donor import Donor, load_donor

_SUSPECTS_SHOWN = 48  # in the report
_MOST_EPOCHS = {"finetune": 60, "default": 200}
_PROBED = 2048  # the pictures that a fine-tune's own probe needs
_FIXED_SECONDS = 1.5  # to build, save, export and time a model
_FROZEN_STRIDE, _FEWEST_UNFROZEN_EPOCHS = 8, 12
_FROZEN_STEP = 0.7  # of a whole step's time
_FEATURE_MATCHING = {"ahead": 20, "behind": 3}  # its weight, by where the teacher stands
_BEHIND = 1.2  # times the errors of the best model from another donor


@dataclass
class FitContext:
    progress: FitProgress
    options: FitOptions
    images: Dataset
    shape: Shape  # that the pictures are cached at
    runtime: Runtime
    costs: Costs
    _features: dict[str, Tensor] = field(default_factory=dict)  # of the training pictures, by model, for teaching

    def __post_init__(self) -> None:
        self.donor = cache(load_donor)
        self.pictures = len(self.images.splits[TRAIN])
        self.held_out = sum(min(len(self.images.splits[s]), self.record.most_held_out) for s in (VALIDATION, TEST))

    @property
    def record(self) -> FitRecord:
        return self.progress.record

    def at(self, spec: Spec, resolution: int) -> Spec:
        """For these pictures, at this size."""
        return with_input(spec, self.images.input(self.shape._replace(size=resolution)))

    def open(self, model: FittedModel) -> ModelFolder:
        return ModelFolder(self.progress.folder / model.folder, load_model_record(self.progress.folder / model.folder))

    def as_donor(self, model: FittedModel) -> Donor:
        """It keeps the name of the pretrained weights that it came from, if any."""
        trained = self.open(model)
        assert isinstance(trained.record.spec, Architecture)
        return Donor(
            model.donor or str(trained.folder), model.licence, trained.record.spec, trained.module(calibrated=False)
        )

    def named(self, name: str) -> str:
        """A fit that is given more time makes another round of models, and the earlier ones keep their names."""
        return name if self.record.round == 1 else f"{name}-{self.record.round}"

    def find(self, name: str | None) -> FittedModel | None:
        return next((model for model in self.record.models if model.name == name), None)

    def teaching_seconds(self, teacher: FittedModel) -> float:
        is_known = len(self._features.get(teacher.name, ())) >= self.pictures
        return 0.0 if is_known else self.costs.seconds(self.open(teacher).record.spec, scored=self.pictures)

    def train(
        self,
        name: str,
        kind: Kind,
        spec: ModelSpec,
        seconds: float,
        start: Donor | FittedModel | str | None = None,
        teacher: FittedModel | None = None,
        probed: int = _PROBED,
    ) -> FittedModel | None:
        """Train within `seconds`, or only fit a probe, and add the model to the record. One that fails is left out.

        `start` is a donor to cut, an earlier model of the same network, or a timm name.
        """
        if found := self.find(name):
            return found
        folder = self.progress.folder / "models" / re.sub(r"[^\w.-]+", "-", name.removeprefix("timm:"))
        try:
            with unless_out_of_memory("a batch of it does not fit in memory"):
                if math.isinf(self.costs.step_ms(spec)):
                    raise MemoryError("out of memory")
                keys = (
                    {"max_seconds": 0, "epochs": 1}
                    if kind == "probe"
                    else self._schedule(spec, seconds, start, teacher)
                )
                model = self._run(name, kind, spec, folder, keys, start, teacher, probed)
        except UserError as error:  # the other models are still worth having
            shutil.rmtree(folder, ignore_errors=True)
            self.progress.note(f"{name} is left out: {str(error).split('. ')[0]}.")  # the rest names flags of `train`
            return None
        finally:
            self.runtime.release_memory()
        self.progress.update(models=[*self.record.models, model])
        latency = f", {model.latency_ms:.2f} ms" if model.latency_ms else ""
        left = duration(self.progress.seconds_left)
        log.info("%s: %.1f%% at %d px%s  [%s left]", name, 100 * model.accuracy, model.resolution, latency, left)
        return model

    def _schedule(self, spec: ModelSpec, seconds: float, start: object, teacher: FittedModel | None) -> dict[str, Any]:
        """The recipe's keys. The epochs are a few too many, since the time limit cuts them short but never adds any."""
        is_from_donor = is_pretrained(start.name if isinstance(start, Donor) else getattr(start, "donor", start))
        is_fine_tune = is_from_donor or teacher is not None
        seconds -= _FIXED_SECONDS + self.costs.seconds(
            spec, scored=self.held_out + 1.5 * min(_PROBED, self.pictures) * bool(start)
        )
        seconds = max(1.0, seconds - (self.teaching_seconds(teacher) if teacher else 0))
        epochs = seconds / self.costs.seconds(spec, trained=self.pictures, scored=self.held_out / 2)
        keys: dict[str, Any] = {"max_seconds": seconds, "recipe": "finetune" if is_fine_tune else "default"}
        if is_fine_tune:
            matching = _FEATURE_MATCHING["behind" if teacher and self._is_behind(teacher) else "ahead"]
            keys |= {"min_area": 1, "cache_teacher": True, "feature_matching": matching}
        if is_from_donor and epochs < _FEWEST_UNFROZEN_EPOCHS and isinstance(spec, Architecture):
            # The early stages take much of a step's time, and change least in a short fine-tune.
            keys["frozen_stride"], epochs = _FROZEN_STRIDE, epochs / _FROZEN_STEP
        return keys | {"epochs": min(_MOST_EPOCHS[keys["recipe"]], math.ceil(1.15 * epochs))}

    def _run(
        self,
        name: str,
        kind: Kind,
        spec: ModelSpec,
        folder: Path,
        keys: Mapping[str, Any],
        start: Donor | FittedModel | str | None,
        teacher: FittedModel | None,
        probed: int,
    ) -> FittedModel:
        given, runtime = self.options, self.runtime
        own = {"balanced": self.record.balanced, **({} if given.flip is None else {"flip": given.flip}), **keys}
        values = read_recipe(own.pop("recipe", "finetune"), own | {"batch_size": self.costs.workload.batch_size})
        is_resumed = (folder / CHECKPOINT).exists() and (earlier := load_model_record(folder)).spec == spec
        values = ChainMap(vars(earlier.recipe)) if is_resumed else values
        origins, init = self._origins(start)
        options = TrainOptions(
            seed=given.seed or 0,
            precision=runtime.precision,
            mode=runtime.mode,
            init=init,
            teacher=teacher and str(self.progress.folder / teacher.folder),
            unlabelled=given.unlabelled if teacher and kind == "searched" else None,
        )
        shape, ranks = self.shape._replace(size=spec.resolution), Ranks(device=str(runtime.device))
        named = replace(spec, name=name) if isinstance(spec, Architecture) else spec
        setup = set_up(named, self.images, shape, options, values, ranks, origins, self.record.command)
        record = setup.record
        if isinstance(start, FittedModel):
            record = replace(record, inheritance=self.open(start).record.inheritance)
        elif isinstance(start, str):
            record = replace(record, inheritance=Inheritance(donor=start, licence=licence_of(start[5:]), share=1.0))
        setup = replace(setup, record=record, most_probed=probed, most_held_out=self.record.most_held_out)
        taught = self._teacher(teacher, record.recipe) if teacher else None
        record, scores, features, suspects = run_training(setup, taught, options, folder, is_resumed)
        probes = [model.accuracy for model in self.record.models if model.kind == "probe"]
        if kind == "probe" and suspects and record.validation_accuracy >= max(probes, default=0):
            write_csv(self.progress.folder / SUSPECTS, Suspect._fields[:-1], (each[:-1] for each in suspects))
            self.progress.update(suspects=[each for each in suspects[:_SUSPECTS_SHOWN] if each.predicted != each.label])
        if teacher and taught and taught.features is not None:
            self._features[teacher.name] = taught.features
        if features is not None and len(features) == self.pictures:
            self._features[name] = features
        if find_spec("onnx") and find_spec("onnxruntime"):
            try:
                write_verified(source_of(ModelFolder(folder, record)), "onnx", folder / ONNX_FILE)
            except UserError as error:
                self.progress.note(f"{name} has no ONNX file: {error}.")
        origin = record.inheritance if record.inheritance and is_pretrained(record.inheritance.donor) else None
        return FittedModel(
            name=name,
            kind=kind,
            folder=folder.relative_to(self.progress.folder).as_posix(),
            resolution=spec.resolution,
            accuracy=record.validation_accuracy,
            test_accuracy=record.test_accuracy,
            params=record.params,
            inherited=origin.share if origin else None,
            donor=origin.donor if origin else None,
            licence=origin.licence if origin else None,
            teacher=teacher.name if teacher else None,
            step_ms=self.costs.step_ms(spec),
            latency_ms=self.costs.latency_ms(spec),
            costs=self.costs.of(spec),
            seconds=record.seconds,
            macs=count_spec(spec, len(record.classes)).macs,
            ignored=[record.classes[label] for label in scores.ignored()],
            resampled=scores.resampled(record.recipe.balanced),
        )

    def _origins(self, start: Donor | FittedModel | str | None) -> tuple[Origins, str | None]:
        """With the name of the model that stands as --init."""
        if isinstance(start, FittedModel):
            trained = self.open(start)
            return Origins(
                pretrained=cache(lambda: trained.module(calibrated=False)), known_classes=self.images.classes
            ), str(trained.folder)
        if isinstance(start, str):
            return Origins(pretrained=lambda: build_model(timm_spec(start[5:]), 1000, pretrained=True)), start
        return Origins(donor=start), None

    def _is_behind(self, teacher: FittedModel) -> bool:
        """A larger network's features still help a more accurate student a little. Its outputs do not."""
        peers = (other.accuracy for other in self.record.models if other.donor != teacher.donor)
        return 1 - teacher.accuracy > _BEHIND * (1 - max(peers, default=0))

    def _teacher(self, model: FittedModel, recipe: Recipe) -> Teacher:
        known, settings = self._features.get(model.name), (recipe.temperature, recipe.feature_matching)
        return Teacher(
            self.open(model).module(calibrated=False), model.resolution, *settings, known, not self._is_behind(model)
        )
