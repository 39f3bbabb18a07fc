"""What every step of a fit works with."""

from dataclasses import dataclass, field
from functools import cache

from torch import Tensor

from nas.architecture.specs import Spec, with_input
from nas.data.catalog import TEST, TRAIN, VALIDATION
from nas.data.dataset import Dataset
from nas.data.pictures.pixels import Shape
from nas.device.runtime import Runtime
from nas.fitting.config import FitOptions
from nas.fitting.costs import Costs
from nas.fitting.progress import FitProgress
from nas.runs.fit_record import FitRecord, FittedModel
from nas.training.trained import ModelFolder
from nas.transfer.donor import Donor, load_donor


@dataclass
class FitContext:
    progress: FitProgress
    options: FitOptions
    images: Dataset
    shape: Shape  # that the pictures are cached at
    runtime: Runtime
    costs: Costs
    features: dict[str, Tensor] = field(default_factory=dict)  # of the training pictures, by model, for teaching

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
        return ModelFolder.open(self.progress.folder / model.folder)

    def as_donor(self, model: FittedModel) -> Donor:
        """It keeps the name of the pretrained weights that it came from, if any."""
        return self.open(model).as_donor(model.donor)

    def named(self, name: str) -> str:
        """A fit that is given more time makes another round of models, and the earlier ones keep their names."""
        return name if self.record.round == 1 else f"{name}-{self.record.round}"

    def find(self, name: str | None) -> FittedModel | None:
        return next((model for model in self.record.models if model.name == name), None)

    def teaching_seconds(self, teacher: FittedModel) -> float:
        is_known = len(self.features.get(teacher.name, ())) >= self.pictures
        return 0.0 if is_known else self.costs.seconds(self.open(teacher).record.spec, scored=self.pictures)
