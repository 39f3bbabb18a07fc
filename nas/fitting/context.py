"""What every job of a fit works with."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from nas.architecture.input import InputSpec
from nas.architecture.specs import ModelSpec
from nas.costs.built_in import STEP
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import Dataset
from nas.data.pictures.pixels import Shape
from nas.data.pictures.survey import same_area
from nas.data.unlabelled import read_unlabelled
from nas.device.runtime import Runtime
from nas.fitting.baseline.earlier_fit import earlier_teacher
from nas.fitting.config import FitOptions
from nas.fitting.measurements import Measurements
from nas.fitting.plan.estimates import EarlierTeacher, Estimates, TeacherSpeed
from nas.runs.fits.baseline import Baseline
from nas.runs.fits.record import FEATURES, TARGETS, FitRecord, FittedModel, folder_name
from nas.space.derived import RESOLUTIONS, resolutions_up_to
from nas.timing.latency.profile import LatencyProfile
from nas.training.known_features import KnownFeatures
from nas.training.step.distillation import TeacherTargets
from nas.training.trained import ModelFolder
from nas.transfer.donor import load_donor

_MOST_ENLARGED = 160  # px, that smaller pictures are scouted at
_LARGE_RESOLUTIONS = (320, 448, 672, 896)  # for details that vanish at the usual ones
_MOST_DECODED_BYTES = 4e9  # at one of those


@dataclass
class FitContext:
    folder: Path
    options: FitOptions
    images: Dataset
    shape: Shape  # that the pictures are cached at
    runtime: Runtime
    measurements: Measurements
    target: LatencyProfile | None
    baseline: Baseline | None
    networks: dict[str, ModelSpec] = field(default_factory=dict)  # of its models, and of those that it has loaded
    teacher_speed: TeacherSpeed | None = None
    targets: dict[str, TeacherTargets] = field(default_factory=dict)  # of the teacher, and of the best probe
    baseline_logits: np.ndarray | None = None  # on the test split

    def __post_init__(self) -> None:
        self.donor = cache(load_donor)

    @property
    def fixed_resolution(self) -> int | None:
        """With a baseline, --resolution gives only that one's size."""
        return None if self.baseline else self.options.resolution

    def catch_up_with(self, record: FitRecord) -> None:
        """Learn what an earlier process has made and measured."""
        for model in record.models:
            network = self.networks[model.name] = self.open(model).record.spec
            self.measurements.remember(network, model)
            if model.kind == "probe" and model.donor in record.donors:
                self.networks[model.donor] = network
        self.known_features, self._earlier_teacher = self._what_the_earlier_teacher_saw(record)
        self._held_out = sum(min(len(self.images.splits[split]), record.most_held_out) for split in (VALIDATION, TEST))
        self._unlabelled = len(read_unlabelled(record.unlabelled, self.images, None).rows) if record.unlabelled else 0
        self._reference, step_ms = self.measurements.timer.reference_step()
        self.measurements.measured[STEP][self._reference] = step_ms

    def _what_the_earlier_teacher_saw(self, record: FitRecord) -> tuple[KnownFeatures | None, EarlierTeacher | None]:
        """Deep pictures are normalised by each dataset's own statistics, so their features cannot be kept."""
        teacher = earlier_teacher(self.folder) if record.is_update else None
        if teacher is None or teacher.record.spec.name != record.wanted_teacher or self.images.pixels.full_depth:
            return None, None
        if (known := KnownFeatures.read(teacher.folder / name for name in (TARGETS, FEATURES))) is None:
            return None, None
        new = {
            split: int(np.isin(self.images.digests[indices], known.digests, invert=True).sum())
            for split, indices in self.images.splits.items()
        }
        held_out = sum(min(new[split], record.most_held_out) for split in (VALIDATION, TEST))
        return known, EarlierTeacher(teacher.record.spec, new[TRAIN], held_out)

    def estimates(self) -> Estimates:
        measurements, options = self.measurements, self.options
        return Estimates(
            pictures=len(self.images.splits[TRAIN]),
            unlabelled=self._unlabelled,
            held_out=self._held_out,
            classes=measurements.workload.classes,
            batch_size=measurements.workload.batch_size,
            picture_size=self.images.catalog.survey.size,
            input_at=self.input_at,
            resolutions=self.resolutions(),
            on_gpu=self.runtime.on_gpu,
            is_int8=measurements.is_int8,
            front_cost=measurements.front_cost,
            reference_step_ms=measurements.measured[STEP][self._reference],
            known=measurements.known,
            measured=measurements.measured,
            networks=self.networks,
            teacher=self.teacher_speed,
            earlier_teacher=self._earlier_teacher,
            trials=options.trials,
            seed=options.seed or 0,
            has_space=options.space is not None,
            fixed_resolution=self.fixed_resolution and int(self.fixed_resolution),
        )

    def resolutions(self) -> list[int]:
        """Those that the fit may use, ascending. Another machine's profile covers only its own."""
        if self.fixed_resolution:
            return [int(self.fixed_resolution)]
        if self.target:
            return sorted({network.resolution for network in self.target.networks})
        shape, own_size = self.shape, self.images.catalog.survey.size
        if self.baseline:
            return sorted({*resolutions_up_to(shape.size), shape.size})
        usual = [same_area(size, shape.aspect) for size in RESOLUTIONS]
        enlarged = [size for size in usual if 1.15 * shape.size < size <= _MOST_ENLARGED]
        large = {min(own_size, same_area(size, shape.aspect)) for size in _LARGE_RESOLUTIONS}
        fitting = [size for size in large if size > 1.15 * shape.size and self._bytes_at(size) <= _MOST_DECODED_BYTES]
        return sorted({*resolutions_up_to(shape.size), *enlarged, *fitting})

    def _bytes_at(self, size: int) -> int:
        return len(self.images.labels) * self.shape._replace(size=size, pixels=self.images.pixels).bytes

    def input_at(self, resolution: int) -> InputSpec:
        return self.images.input(self.shape._replace(size=resolution))

    def shape_for(self, network: ModelSpec) -> Shape:
        """A transformer's sides are multiples of its patches, so its aspect ratio may be its own."""
        shape = self.shape._replace(size=network.resolution)
        is_usual = self.images.input(shape) == network.input
        return shape if is_usual else shape._replace(aspect=network.input.shape[1:])

    def folder_for(self, name: str) -> Path:
        return self.folder / "models" / folder_name(name)

    def open(self, model: FittedModel) -> ModelFolder:
        return ModelFolder.open(self.folder / model.folder)
