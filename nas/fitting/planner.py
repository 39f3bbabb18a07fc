"""Deciding how each of a fit's models is trained, and recording it afterwards. Decisions are saved, for resuming."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nas.architecture.published import PUBLISHED
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.data.dataset import ImageData
from nas.device.runtime import Runtime
from nas.executors.pool import local_devices
from nas.fitting.config import STOCK, FitOptions
from nas.fitting.progress import FitProgress
from nas.fitting.tuning import FEWEST_EPOCHS, Tuner, resolutions_for
from nas.models.build import Classifier, build_model, timm_spec
from nas.models.donor import load_donor
from nas.models.inheritance import inherit
from nas.progress import duration
from nas.runs.fit_record import FittedModel, Kind
from nas.runs.search_record import Plan
from nas.training.inference import validation_mistakes
from nas.training.trained import TrainedModel

_SEARCH_SHARE = 0.25  # of the whole budget
_FAMILY_TUNING_SHARE = 0.15  # of the family's time; one rate serves all three sizes
_SEARCH_RESOLUTION = {"cpu": 96, "gpu": 160}  # at most; measured scaling may raise it


def search_settings(options: FitOptions, picture_size: int, budget_seconds: float) -> dict[str, Any]:
    """Proxies see the pictures at the size that is scored, since pretrained weights are sensitive to it."""
    device = "cpu" if local_devices(options.device, options.workers)[0] in ("cpu", "mps") else "gpu"
    size = options.resolution or (None if options.space else min(picture_size, _SEARCH_RESOLUTION[device]))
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

    def growth_seconds(self) -> float:
        return self.progress.seconds_for("growth", ["family", *self._references.values()], 3 + len(self._references))

    def models_to_train(self) -> Iterator[PlannedModel]:
        """Each is planned only when it is asked for, from the time that is left then."""
        later: list[str] = list(self._references.values())
        for size, tuner in self._plan_family(later).items():
            yield from self._unless_trained(size, "searched", tuner)
        for name, kind in self._references.items():
            later.remove(kind)
            tuner = self._tuner(PUBLISHED.get(name) or timm_spec(name[5:]), kind)
            if name in self.progress.record.plans or self._plan_reference(name, kind, tuner, later):
                yield from self._unless_trained(name, kind, tuner)

    def _plan_family(self, later: list[str]) -> dict[str, Tuner]:
        """With one learning rate, tuned on S, and equal epochs. A size that equals a smaller one is left out."""
        progress, tuners = self.progress, dict[str, Tuner]()
        assert progress.record.growth is not None
        for size, step in progress.record.growth.sizes.items():
            if all(tuner.spec != step.architecture for tuner in tuners.values()):
                tuners[size] = self._tuner(step.architecture, "searched")
        if "S" not in progress.record.plans:
            deadline = time.monotonic() + (seconds := progress.seconds_for("family", later, len(tuners) + len(later)))
            rate = (
                tuners["S"].plan([tuners["S"].spec.resolution], seconds, _FAMILY_TUNING_SHARE * seconds).learning_rate
            )
            costs = {size: tuner.epoch_seconds(tuner.spec.resolution) for size, tuner in tuners.items()}
            epochs = (deadline - time.monotonic()) / sum(costs.values())
            plans = {size: t.fitted_to(t.spec.resolution, rate, epochs * costs[size]) for size, t in tuners.items()}
            progress.update(plans=plans)
        return tuners

    def _plan_reference(self, name: str, kind: Kind, tuner: Tuner, later: list[str]) -> bool:
        """Whether there is time for it."""
        progress = self.progress
        seconds = progress.seconds_for(kind, later, 1 + len(later))
        sizes = resolutions_for(tuner.spec, self.plan.data.picture_size, kind == "finetuned")
        if (needed := tuner.epoch_seconds(sizes[0])) > 2 * seconds:
            progress.note(f"{name} is left out: an epoch takes {duration(needed)}, and it had {duration(seconds)}.")
            return False
        progress.update(plans={**progress.record.plans, name: (plan := tuner.plan(sizes, seconds))})
        if plan.epochs < FEWEST_EPOCHS:
            progress.note(f"{name} had time for only {plan.epochs} epoch(s), so this understates it. Raise --time.")
        elif plan.resolution < min(sizes[-1], progress.record.plans["S"].resolution):
            progress.note(f"{name} was trained at {plan.resolution} px, less than ours, which may understate it.")
        return True

    def _tuner(self, spec: ModelSpec, kind: Kind) -> Tuner:
        donor = load_donor(self.progress.record.donor) if kind == "searched" else None

        def build(spec: ModelSpec) -> Classifier:
            model = build_model(spec, len(self.images.classes), pretrained=kind == "finetuned")
            return inherit(model, spec, donor)[0] if donor and isinstance(spec, Architecture) else model

        recipe = "finetune" if donor or kind == "finetuned" else "default"
        keys = {"flip": self.plan.proxy.flip, "balanced": self.plan.proxy.balanced}
        return Tuner(spec, build, recipe, keys, self.images, self.runtime, self.plan.seed)

    def _unless_trained(self, name: str, kind: Kind, tuner: Tuner) -> Iterator[PlannedModel]:
        record = self.progress.record
        if all(model.name != name for model in record.models):
            settings = {
                "out": self.progress.folder / "models" / re.sub(r"[^\w.-]+", "-", name.removeprefix("timm:")),
                "recipe": tuner.recipe_name,
                "donor": record.donor if kind == "searched" else None,
                "seed": self.plan.seed,
                "device": str(self.runtime.device),
                "precision": self.runtime.precision,
            }
            yield PlannedModel(name, kind, tuner, {**settings, **vars(record.plans[name]), **tuner.recipe_keys})

    def add_result(self, planned: PlannedModel, trained: TrainedModel, latency_ms: float | None) -> None:
        record = trained.record
        model = FittedModel(
            name=planned.name,
            kind=planned.kind,
            folder=trained.folder.relative_to(self.progress.folder).as_posix(),
            resolution=record.spec.resolution,
            accuracy=record.history[-1].validation_accuracy,
            test_accuracy=record.test_accuracy,
            params=record.params,
            inherited=record.inheritance.share if record.inheritance else None,
            step_ms=planned.tuner.step_ms(record.spec.resolution, self.plan.target.batch_size),
            latency_ms=latency_ms,
            seconds=record.seconds,
            mistakes=validation_mistakes(trained, self.images, self.runtime),
        )
        self.progress.update(models=[*self.progress.record.models, model])
