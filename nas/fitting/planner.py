"""Deciding how each of a fit's models is trained, and recording it afterwards. Decisions are saved, for resuming."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nas.architecture.published import PUBLISHED
from nas.architecture.specs import ModelSpec, with_input
from nas.architecture.value import Architecture
from nas.costs.traced_counts import count_spec
from nas.data.catalog import TRAIN
from nas.data.dataset import Examples, ImageData
from nas.data.survey import Survey, same_area
from nas.data.unlabelled import read_unlabelled
from nas.device.runtime import Runtime
from nas.executors.pool import local_devices
from nas.fitting.config import STOCK, FitOptions
from nas.fitting.progress import FitProgress
from nas.fitting.tuning import FEWEST_EPOCHS, FORWARD_SHARE, Tuner, epochs_within, resolutions_for
from nas.models.build import Classifier, build_model, timm_spec
from nas.models.donor import load_donor
from nas.progress import duration
from nas.runs.conditions import DEFAULT_BATCH_SIZE
from nas.runs.fit_record import FittedModel, Kind, TrainingPlan
from nas.runs.search_record import Plan
from nas.training.inference import validation_scores
from nas.training.initialisation import start_from_donor
from nas.training.recipe_files import default_epochs
from nas.training.trained import TrainedModel

_SEARCH_SHARE = 0.2  # of the whole budget
_FAMILY_TUNING_SHARE = 0.15  # of the family's time; one rate serves all three sizes
_LARGEST_SHARE = 0.5  # of the family's time, roughly, that L takes
_SHORT_TRIAL = 5  # epochs
_EPOCHS_TO_DISTIL = 7  # in a shorter run, the teacher's time is better spent on more epochs
_TOLERATED_OVERRUN = 0.05  # of the budget. Within it, the sizes keep equal epochs, and so can be compared
_SEARCH_RESOLUTION = {"cpu": 96, "gpu": 160}  # at most; measured scaling may raise it


def search_settings(options: FitOptions, survey: Survey, budget_seconds: float) -> dict[str, Any]:
    """The options for a fit's search. Trials train at the target resolution, as pretrained weights depend on it."""
    device = "cpu" if local_devices(options.device, options.workers)[0] in ("cpu", "mps") else "gpu"
    size = options.resolution or (None if options.space else survey.shape(None, _SEARCH_RESOLUTION[device], None).size)
    return {
        "time": _SEARCH_SHARE * budget_seconds,
        "resolution": size,
        "proxy_resolution": options.proxy_resolution or size,
        "finalist_seeds": options.finalist_seeds or 1,
    }


class PlannedModel(NamedTuple):
    name: str
    kind: Kind
    tuner: Tuner
    settings: dict[str, Any]  # keywords for api.train()


@dataclass
class Planner:
    progress: FitProgress
    images: ImageData
    plan: Plan  # of the search
    runtime: Runtime

    @property
    def _references(self) -> dict[str, Kind]:
        return {STOCK: "stock", **dict.fromkeys(self.progress.record.references, "finetuned")}

    def growth_settings(self) -> dict[str, Any]:
        """Keywords for api.scale().

        From scratch, a trial of an epoch or two cannot show what a larger network would learn. So growth goes on until
        L is large enough to use its time, and the trials only choose the direction.
        """
        later, pictures = list(self._references.values()), len(self.images.splits[TRAIN])
        settings = {"time": self.progress.seconds_for("growth", ["family", *later], 3 + len(later))}
        if self.progress.record.donor or self.plan.proxy.steps * self.plan.proxy.batch_size >= _SHORT_TRIAL * pictures:
            return settings
        seconds = _LARGEST_SHARE * self.progress.seconds_for("family", ["growth", *later], 3 + len(later))
        steps = default_epochs(pictures) * pictures / self.plan.target.batch_size
        return {**settings, "min_step_ms": 1000 * seconds / steps}

    def models_to_train(self) -> Iterator[PlannedModel]:
        """Each is planned only when it is asked for, from the time that is left then.

        The references go first, since one of them may teach the family.
        """
        later: list[str] = [*self._references.values(), "family"]
        for name, kind in self._references.items():
            later.remove(kind)
            tuner = self._tuner(PUBLISHED.get(name) or timm_spec(name[5:]), kind)
            if name in self.progress.record.plans or self._plan_reference(name, kind, tuner, later):
                yield from self._unless_trained(name, kind, tuner)
        family = self._plan_family()
        teacher, donor = self.progress.record.teacher, self.progress.record.donor
        order = sorted(family, key=lambda size: size != teacher)
        for place, size in enumerate(order):
            # The first size has only just been planned, and one that has begun must resume as it was planned.
            if place and not self._folder(size).exists():
                self._shorten_if_late({later: family[later] for later in order[place:]})
            more: dict[str, Any] = {"donor": donor or "none"}
            if teacher not in (None, size):
                more |= {"teacher": self._folder(str(teacher)), "unlabelled": self.progress.record.unlabelled}
            yield from self._unless_trained(size, "searched", family[size], **more)
            if self.progress.record.donor is None and teacher not in family:
                donor = str(self._folder(size))  # with no pretrained weights, each size grows from the one before

    def _plan_family(self) -> dict[str, Tuner]:
        """Plan S, M and L with equal epochs and a learning rate tuned on S. A duplicate size is left out."""
        progress, tuners = self.progress, dict[str, Tuner]()
        assert progress.record.growth is not None
        for size, step in progress.record.growth.sizes.items():
            if all(tuner.spec != step.architecture for tuner in tuners.values()):
                tuners[size] = self._tuner(step.architecture, "searched")
        if "S" not in progress.record.plans:
            for size in [size for size, t in tuners.items() if math.isinf(t.epoch_seconds(t.spec.resolution))]:
                progress.note(f"{size} is left out: a batch of it does not fit in memory.")
                del tuners[size]
        if "S" in tuners and "S" not in progress.record.plans:
            deadline = time.monotonic() + (seconds := progress.seconds_for("family", [], len(tuners)))
            small = tuners["S"]
            rate = small.plan([small.spec.resolution], seconds, _FAMILY_TUNING_SHARE * seconds).learning_rate
            costs = {size: tuner.epoch_seconds(tuner.spec.resolution) for size, tuner in tuners.items()}
            teacher, teaching = self._choose_teacher(costs, deadline - time.monotonic())
            epochs = epochs_within(
                deadline - time.monotonic(),
                lambda epochs: teaching + sum(t.epoch_seconds(t.spec.resolution, epochs) for t in tuners.values()),
            )
            # M and L keep more of a donor's weights than S does, and a raised rate undoes what those have learned.
            larger = min(rate, small.recipe(small.spec.resolution).learning_rate) if progress.record.donor else rate
            plans = {
                size: TrainingPlan(
                    resolution=tuner.spec.resolution, learning_rate=rate if size == "S" else larger, epochs=epochs
                )
                for size, tuner in tuners.items()
            }
            progress.update(plans={**progress.record.plans, **plans}, teacher=teacher)
            self._note_few_epochs("Each searched network", plans["S"])
        return {size: tuner for size, tuner in tuners.items() if size in progress.record.plans}

    def _shorten_if_late(self, waiting: dict[str, Tuner]) -> None:
        """Cut the epochs of the sizes that are still to be trained, if the models before them took too long."""
        progress, plans = self.progress, self.progress.record.plans
        needed = sum(
            plans[size].epochs * tuner.epoch_seconds(plans[size].resolution, plans[size].epochs)
            for size, tuner in waiting.items()
        )
        left = progress.seconds_for("family", [], len(waiting))
        if needed <= left + _TOLERATED_OVERRUN * progress.record.budget_seconds:
            return
        for size in waiting:
            if (epochs := max(1, round(plans[size].epochs * left / needed))) < plans[size].epochs:
                progress.note(f"{size} was cut from {plans[size].epochs} to {epochs} epoch(s), to keep to --time.")
                progress.update(plans={**progress.record.plans, size: replace(plans[size], epochs=epochs)})

    def _note_few_epochs(self, name: str, plan: TrainingPlan) -> None:
        if plan.epochs < FEWEST_EPOCHS:
            self.progress.note(
                f"{name} had time for only {plan.epochs} epoch(s), so it may be undertrained. Raise --time."
            )

    def _choose_teacher(self, costs: dict[str, float], seconds: float) -> tuple[str | None, float]:
        """The model to distil from, if that pays, and the seconds that it adds to an epoch of the whole family."""
        record, alone = self.progress.record, sum(costs.values())
        assert record.growth is not None
        pictures, reached = len(self.images.splits[TRAIN]), record.growth.sizes["L"].accuracy
        resolutions = [record.growth.sizes[size].architecture.resolution for size in costs]
        better = [model for model in record.models if model.kind == "finetuned" and model.accuracy > reached]
        if best := max(better, key=lambda model: model.accuracy, default=None):
            name, resolution, epoch = best.name, best.resolution, best.seconds / record.plans[best.name].epochs
        else:
            name, resolution, epoch = list(costs)[-1], resolutions[-1], list(costs.values())[-1]
        # On a CPU, sizes that see the same batches share the teacher's passes. Stochastic depth makes them differ.
        batch_sides = {max(own, min(resolution, self.plan.data.picture_size)) for own in resolutions}
        passes = len(batch_sides) if record.donor and not self.runtime.on_gpu else len(costs)
        teaching = passes * FORWARD_SHARE * epoch
        if record.unlabelled and (best or len(costs) > 1):
            more = len(read_unlabelled(record.unlabelled, self.images, None).rows) / pictures
            return name, teaching + more * (alone + teaching)
        if record.unlabelled:
            self.progress.note("--unlabelled is not used, since no model is better than S and could teach it.")
        return (name, teaching) if best and seconds / (alone + teaching) >= _EPOCHS_TO_DISTIL else (None, 0)

    def _plan_reference(self, name: str, kind: Kind, tuner: Tuner, later: list[str]) -> bool:
        """Tune a reference network and save its plan. Returns False if there is too little time to train it."""
        progress = self.progress
        seconds = progress.seconds_for(kind, later, 3 + len(later))
        sizes = resolutions_for(tuner.spec, self.plan.data.picture_size, kind == "finetuned")
        if (needed := tuner.epoch_seconds(sizes[0])) > 2 * seconds:
            progress.note(f"{name} is left out: an epoch takes {duration(needed)}, and it had {duration(seconds)}.")
            return False
        progress.update(plans={**progress.record.plans, name: (plan := tuner.plan(sizes, seconds))})
        self._note_few_epochs(name, plan)
        if plan.resolution < min(sizes[-1], self.plan.target.resolution):
            progress.note(f"{name} was trained at {plan.resolution} px, below the search's, which may cost accuracy.")
        return True

    def _tuner(self, spec: ModelSpec, kind: Kind) -> Tuner:
        input = self.plan.baseline_architecture.input
        spec = with_input(
            spec, input.resized(spec.resolution if kind == "searched" else same_area(spec.resolution, input.shape[1:]))
        )
        donor = load_donor(self.progress.record.donor) if kind == "searched" else None

        def build(spec: ModelSpec, training: Examples) -> Classifier:
            model = build_model(spec, len(self.images.classes), pretrained=kind == "finetuned")
            if donor and isinstance(spec, Architecture):
                return start_from_donor(model, spec, donor, training, self.images.statistics)[0]
            return model.for_data(self.images.statistics)

        recipe = "finetune" if donor or kind == "finetuned" else "default"
        keys = {"flip": self.plan.proxy.flip, "balanced": self.plan.proxy.balanced, "fit": self.plan.proxy.fit}
        keys |= {} if (batch_size := self.plan.target.batch_size) == DEFAULT_BATCH_SIZE else {"batch_size": batch_size}
        return Tuner(spec, build, recipe, keys, self.images, self.runtime, self.plan.seed)

    def _folder(self, name: str) -> Path:
        return self.progress.folder / "models" / re.sub(r"[^\w.-]+", "-", name.removeprefix("timm:"))

    def _unless_trained(self, name: str, kind: Kind, tuner: Tuner, **more: Any) -> Iterator[PlannedModel]:
        record = self.progress.record
        if all(model.name != name for model in record.models):
            settings = {
                "out": self._folder(name),
                "recipe": tuner.recipe_name,
                **more,
                "seed": self.plan.seed,
                "device": str(self.runtime.device),
                "precision": self.runtime.precision,
                "mode": self.runtime.mode,
            }
            settings["optimizer"] = tuner.recipe(record.plans[name].resolution).optimizer
            size = {"resolution": tuner.spec.input.resized(record.plans[name].resolution).resolution}
            yield PlannedModel(name, kind, tuner, {**settings, **vars(record.plans[name]), **size, **tuner.recipe_keys})

    def add_result(self, planned: PlannedModel, trained: TrainedModel) -> None:
        record = trained.record
        model = FittedModel(
            name=planned.name,
            kind=planned.kind,
            folder=trained.folder.relative_to(self.progress.folder).as_posix(),
            resolution=record.spec.resolution,
            accuracy=record.history[-1].validation_accuracy,
            test_accuracy=record.test_accuracy,
            params=record.params,
            inherited=record.inheritance.share if record.inheritance and self.progress.record.donor else None,
            step_ms=planned.tuner.step_ms(record.spec.resolution, self.plan.target.batch_size),
            seconds=record.seconds,
            macs=count_spec(record.spec, len(record.classes)).macs,
            resampled=validation_scores(trained, self.images, self.runtime).resampled(record.recipe.balanced),
        )
        order = ["S", "M", "L", *self._references]
        self.progress.update(models=sorted([*self.progress.record.models, model], key=lambda m: order.index(m.name)))
