"""The one way in which a fit trains a model and adds it to the record."""

import math
import re
import shutil
from collections import ChainMap
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict

from nas.architecture.specs import ModelSpec, is_pretrained
from nas.architecture.value import Architecture
from nas.common.errors import UserError
from nas.common.files import write_csv
from nas.common.progress import duration, log
from nas.costs.timed import intervals_of
from nas.device.runtime import unless_out_of_memory
from nas.export.formats import write_verified
from nas.export.source import source_of
from nas.fitting.context import FitContext
from nas.models.build import licence_of, pretrained_timm
from nas.runs.fit_record import ONNX_FILE, SUSPECTS, FittedModel, Kind, Suspect
from nas.runs.model_record import CHECKPOINT, Inheritance, ModelRecord
from nas.runs.recipe import Recipe
from nas.timing.traced_counts import count_spec
from nas.training.config import TrainOptions
from nas.training.ranks import Ranks
from nas.training.recipe_files import read_recipe
from nas.training.run import Outcome, run_training
from nas.training.setup import Origins, set_up
from nas.training.step.distillation import Teacher
from nas.training.trained import ModelFolder
from nas.transfer.donor import Donor

_SUSPECTS_SHOWN = 48  # in the report
_MOST_EPOCHS = {"finetune": 60, "default": 200}
_PROBED = 2048  # the pictures that a fine-tune's own probe needs
_FIXED_SECONDS = 1.5  # to build, save, export and time a model
_FROZEN_STRIDE, _FEWEST_UNFROZEN_EPOCHS = 8, 12
_FROZEN_STEP = 0.7  # of a whole step's time
_FEATURE_MATCHING = {"ahead": 20, "behind": 3}  # its weight, by where the teacher stands
_BEHIND = 1.2  # times the errors of the best model from another donor


# A donor to cut, an earlier model of the same network, a timm name, or None for fresh weights.
Start = Donor | FittedModel | str | None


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


def train(
    fit: FitContext,
    name: str,
    kind: Kind,
    spec: ModelSpec,
    seconds: float,
    start: Start = None,
    teacher: FittedModel | None = None,
    probed: int = _PROBED,
) -> FittedModel | None:
    """Train within `seconds`, or only fit a probe to `probed` pictures. A model that fails is left out."""
    if found := fit.find(name):
        return found
    training = _Training(fit, name, kind, spec, start, teacher)
    try:
        with unless_out_of_memory("a batch of it does not fit in memory"):
            if math.isinf(fit.costs.step_ms(spec)):
                raise MemoryError("out of memory")
            model = training.run(seconds, probed)
    except UserError as error:  # the other models are still worth having
        shutil.rmtree(training.folder, ignore_errors=True)
        fit.progress.note(f"{name} is left out: {str(error).split('. ')[0]}.")  # the rest names flags of `train`
        return None
    finally:
        fit.runtime.release_memory()
    fit.progress.update(models=[*fit.record.models, model])
    latency = f", {model.latency_ms:.2f} ms" if model.latency_ms else ""
    left = duration(fit.progress.seconds_left)
    log.info("%s: %.1f%% at %d px%s  [%s left]", name, 100 * model.accuracy, model.resolution, latency, left)
    return model


@dataclass(frozen=True)
class _Training:
    fit: FitContext
    name: str
    kind: Kind
    spec: ModelSpec
    start: Start
    teacher: FittedModel | None

    @property
    def folder(self) -> Path:
        return self.fit.progress.folder / "models" / re.sub(r"[^\w.-]+", "-", self.name.removeprefix("timm:"))

    def run(self, seconds: float, probed: int) -> FittedModel:
        fit, folder, teacher = self.fit, self.folder, self.teacher
        is_resumed = (folder / CHECKPOINT).exists() and (earlier := ModelRecord.load(folder)).spec == self.spec
        values = ChainMap(vars(earlier.recipe)) if is_resumed else read_recipe(*self._recipe(seconds))
        origins, init, inheritance = self._origins()
        options = TrainOptions(
            seed=fit.options.seed or 0,
            precision=fit.runtime.precision,
            mode=fit.runtime.mode,
            init=init,
            teacher=teacher and str(fit.progress.folder / teacher.folder),
            unlabelled=fit.options.unlabelled if teacher and self.kind == "searched" else None,
        )
        shape, ranks = fit.shape._replace(size=self.spec.resolution), Ranks(device=str(fit.runtime.device))
        named = replace(self.spec, name=self.name) if isinstance(self.spec, Architecture) else self.spec
        setup = set_up(named, fit.images, shape, options, values, ranks, origins, fit.record.command)
        record = replace(setup.record, inheritance=inheritance or setup.record.inheritance)
        setup = replace(setup, record=record, most_probed=probed, most_held_out=fit.record.most_held_out)
        taught = self._teacher(teacher, record.recipe) if teacher else None
        outcome = run_training(setup, taught, options, folder, is_resumed)
        if teacher and taught and taught.features is not None:
            fit.features[teacher.name] = taught.features
        if outcome.features is not None and len(outcome.features) == fit.pictures:
            fit.features[self.name] = outcome.features
        self._write_files(outcome)
        return self._as_fitted(outcome)

    def _recipe(self, seconds: float) -> tuple[str, RecipeKeys]:
        """A built-in recipe and its changes. The epochs are a few too many, since the time limit only cuts them."""
        fit, spec, start, teacher = self.fit, self.spec, self.start, self.teacher
        keys = RecipeKeys(balanced=fit.record.balanced, batch_size=fit.costs.workload.batch_size)
        if fit.options.flip is not None:
            keys["flip"] = fit.options.flip
        if self.kind == "probe":
            return "finetune", keys | RecipeKeys(max_seconds=0, epochs=1)
        is_from_donor = is_pretrained(start.name if isinstance(start, Donor) else getattr(start, "donor", start))
        recipe = "finetune" if is_from_donor or teacher else "default"
        scored = fit.held_out + 1.5 * min(_PROBED, fit.pictures) * bool(start)
        seconds -= _FIXED_SECONDS + fit.costs.seconds(spec, scored=scored)
        seconds = max(1.0, seconds - (fit.teaching_seconds(teacher) if teacher else 0))
        epochs = seconds / fit.costs.seconds(spec, trained=fit.pictures, scored=fit.held_out / 2)
        if recipe == "finetune":
            matching = _FEATURE_MATCHING["behind" if teacher and self._is_behind(teacher) else "ahead"]
            keys |= RecipeKeys(min_area=1, cache_teacher=True, feature_matching=matching)
        if is_from_donor and epochs < _FEWEST_UNFROZEN_EPOCHS and isinstance(spec, Architecture):
            # The early stages take much of a step's time, and change least in a short fine-tune.
            keys["frozen_stride"], epochs = _FROZEN_STRIDE, epochs / _FROZEN_STEP
        return recipe, keys | RecipeKeys(
            max_seconds=seconds, epochs=min(_MOST_EPOCHS[recipe], math.ceil(1.15 * epochs))
        )

    def _origins(self) -> tuple[Origins, str | None, Inheritance | None]:
        """With the name of the model that stands as --init, and the pretrained weights that it came from."""
        if isinstance(self.start, FittedModel):
            trained = self.fit.open(self.start)
            weights = cache(partial(trained.module, calibrated=False))
            origins = Origins(pretrained=weights, known_classes=self.fit.images.classes)
            return origins, str(trained.folder), trained.record.inheritance
        if isinstance(self.start, str):
            inheritance = Inheritance(donor=self.start, licence=licence_of(self.start), share=1.0)
            return Origins(pretrained=partial(pretrained_timm, self.start)), self.start, inheritance
        return Origins(donor=self.start), None, None

    def _is_behind(self, teacher: FittedModel) -> bool:
        """A larger network's features still help a more accurate student a little. Its outputs do not."""
        peers = (other.accuracy for other in self.fit.record.models if other.donor != teacher.donor)
        return 1 - teacher.accuracy > _BEHIND * (1 - max(peers, default=0))

    def _teacher(self, model: FittedModel, recipe: Recipe) -> Teacher:
        return Teacher(
            self.fit.open(model).module(calibrated=False),
            model.resolution,
            recipe.temperature,
            recipe.feature_matching,
            features=self.fit.features.get(model.name),
            follows_outputs=not self._is_behind(model),
        )

    def _write_files(self, outcome: Outcome) -> None:
        """Its ONNX file and, if it is the best probe so far, the suspect labels."""
        progress, suspects = self.fit.progress, outcome.suspects
        probes = [model.accuracy for model in progress.record.models if model.kind == "probe"]
        if self.kind == "probe" and suspects and outcome.record.validation_accuracy >= max(probes, default=0):
            write_csv(progress.folder / SUSPECTS, Suspect._fields[:-1], (each[:-1] for each in suspects))
            progress.update(suspects=[each for each in suspects[:_SUSPECTS_SHOWN] if each.predicted != each.label])
        if find_spec("onnx") and find_spec("onnxruntime"):
            try:
                write_verified(source_of(ModelFolder(self.folder, outcome.record)), "onnx", self.folder / ONNX_FILE)
            except UserError as error:
                progress.note(f"{self.name} has no ONNX file: {error}.")

    def _as_fitted(self, outcome: Outcome) -> FittedModel:
        record, spec, costs = outcome.record, self.spec, self.fit.costs
        origin = record.inheritance if record.inheritance and is_pretrained(record.inheritance.donor) else None
        return FittedModel(
            name=self.name,
            kind=self.kind,
            folder=self.folder.relative_to(self.fit.progress.folder).as_posix(),
            resolution=spec.resolution,
            accuracy=record.validation_accuracy,
            test_accuracy=record.test_accuracy,
            params=record.params,
            inherited=origin.share if origin else None,
            donor=origin.donor if origin else None,
            licence=origin.licence if origin else None,
            teacher=self.teacher.name if self.teacher else None,
            step_ms=costs.step_ms(spec),
            latency_ms=costs.latency_ms(spec),
            costs=costs.of(spec),
            intervals=intervals_of({"step_ms": costs.step_ms(spec), "latency_ms": costs.latency_ms(spec)}),
            seconds=record.seconds,
            macs=count_spec(spec, len(record.classes)).macs,
            ignored=[record.classes[label] for label in outcome.validation.ignored()],
            resampled=outcome.validation.resampled(record.recipe.balanced),
        )
