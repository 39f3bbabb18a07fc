"""Learning from a teacher's outputs and features."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.data.augmentation.augment import resize
from nas.data.batches import Batches
from nas.device.runtime import Runtime
from nas.models.build import Classifier, at_least_fp32
from nas.models.user_module import classifier_of
from nas.runs.recipe import Recipe
from nas.transfer.probe import features_of, outputs_of

_RIDGE = 0.3  # relative to the mean eigenvalue


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor  # what the student's are compared with
    is_known: Tensor | None = None  # for each picture, unless the teacher has seen them all

    def or_own(self, taught: Tensor, own: Tensor) -> Tensor:
        """Where the teacher has not seen a picture, the student's own values stand in, which gives no gradient."""
        return taught if self.is_known is None else torch.where(self.is_known, taught, own.detach())


class Features:
    """Holds what a model's classifier was last given."""

    latest: Tensor

    def __init__(self, model: nn.Module) -> None:
        found = classifier_of(model)
        assert found is not None
        found[1].register_forward_pre_hook(lambda _, inputs: setattr(self, "latest", inputs[0]))

    def take(self) -> Tensor:
        features = self.latest.flatten(1).float()
        del self.latest
        return features


@dataclass(frozen=True)
class TeacherTargets:
    """What a teacher gave for some pictures, each seen once and without augmentation."""

    digests: np.ndarray  # of those pictures
    features: Tensor
    logits: Tensor
    follows_outputs: bool = True  # or the student learns only from the features

    @classmethod
    def of(cls, model: Classifier, digests: np.ndarray, features: Tensor) -> "TeacherTargets":
        return cls(digests, features, outputs_of(model, features))

    def places_of(self, digests: np.ndarray) -> np.ndarray:
        """Each picture's row here, or -1 if the teacher has not seen it."""
        rows = {digest: row for row, digest in enumerate(self.digests.tolist())}
        return np.array([rows.get(digest, -1) for digest in digests.tolist()], np.int64)


class CachedTeacher:
    """Teaches from stored targets. The student's features learn to predict the teacher's, through a linear map."""

    def __init__(self, targets: TeacherTargets, digests: np.ndarray, labels: Tensor, recipe: Recipe) -> None:
        """The digests and labels are those of the student's training pictures."""
        self.labels, self.follows_outputs = labels, targets.follows_outputs
        self.temperature, self.feature_matching = recipe.temperature, recipe.feature_matching
        self._places = targets.places_of(digests)
        self._device_places = torch.from_numpy(self._places).to(labels.device)
        features = targets.features.to(labels.device).float()
        spread = features.std(0)
        features = (features - features.mean(0)) / (spread + spread.mean() + 1e-12)
        self._features, self._logits = features / features.std().clamp_min(1e-6), targets.logits.to(labels.device)

    @torch.no_grad()
    def attach(self, student: Classifier, features: Tensor, rows: np.ndarray) -> None:
        """Start the map as the best for the student's `features` of these training pictures.

        The student holds it, so that it is optimised, checkpointed and pruned with the student's own weights.
        """
        taught = np.flatnonzero(self._places[rows] >= 0)
        own, wanted = features[torch.from_numpy(taught)], self._features[torch.from_numpy(self._places[rows][taught])]
        centre = features.mean(0)
        gram = (own - centre).T @ (own - centre)
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
        student.projection = nn.Parameter(torch.linalg.solve(gram, (own - centre).T @ wanted).contiguous())
        student.register_buffer("centre", centre)
        self._student: Any = student

    def outputs(self, _: Tensor, rows: Tensor) -> Outputs:
        places = self._device_places[rows]
        return Outputs(self._logits[places], self._features[places], is_known=places[:, None] >= 0)

    def compared(self, features: Tensor) -> Tensor:
        return (features - self._student.centre) @ self._student.projection


@dataclass
class Teacher:
    """It sees the same augmented picture as the student (Beyer et al., arXiv 2106.05237)."""

    model: Classifier
    resolution: int
    temperature: float
    feature_matching: float = 0.0
    follows_outputs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.feature_matching *= classifier_of(self.model) is not None
        self._latest = Features(self.model) if self.feature_matching else None

    @torch.no_grad()
    def outputs(self, images: Tensor, _: Tensor) -> Outputs:
        logits = at_least_fp32(self.model(resize(images, self.resolution)))
        return Outputs(logits, self.compared(self._latest.take()).float() if self._latest else logits.new_zeros(()))

    def compared(self, features: Tensor) -> Tensor:
        """Cosines between pictures, which can be compared between networks of any width (Tung and Mori, 2019)."""
        centred = F.normalize(features - features.mean(0), dim=1)
        return centred @ centred.T

    def targets(self, pictures: Batches, digests: np.ndarray, runtime: Runtime) -> TeacherTargets:
        self.model.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return TeacherTargets.of(self.model, digests, features_of(self.model, pictures, runtime, self.resolution))
