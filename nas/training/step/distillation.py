"""Learning from a teacher's outputs and features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.data.augment import resize
from nas.data.batches import Batches
from nas.device.runtime import Runtime
from nas.models.build import Classifier, at_least_fp32
from nas.models.user_module import classifier_of
from nas.transfer.probe import features_of, outputs_of

_RIDGE = 0.3  # relative to the mean eigenvalue
Outputs = tuple[Tensor, Tensor]  # logits, and what the student's features are compared with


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
class CachedTeacher:
    """What a teacher gave for each training picture. The student's features learn to predict the teacher's."""

    labels: Tensor
    logits: Tensor
    features: Tensor
    centre: Tensor  # of the student's first features
    projection: nn.Parameter  # from those to the teacher's. It starts as the best linear map, and is trained too
    temperature: float
    feature_matching: float
    follows_outputs: bool

    def outputs(self, _: Tensor, rows: Tensor) -> Outputs:
        return self.logits[rows], self.features[rows]

    def compared(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.projection


@dataclass
class Teacher:
    """It sees the same augmented picture as the student (Beyer et al., arXiv 2106.05237)."""

    model: Classifier
    resolution: int
    temperature: float
    feature_matching: float = 0.0
    features: Tensor | None = None  # of every training picture, once they are known
    follows_outputs: bool = True  # or only the features

    def __post_init__(self) -> None:
        self.feature_matching *= classifier_of(self.model) is not None
        self._latest = Features(self.model) if self.feature_matching else None

    @torch.no_grad()
    def outputs(self, images: Tensor, _: Tensor) -> Outputs:
        logits = at_least_fp32(self.model(resize(images, self.resolution)))
        return logits, self.compared(self._latest.take()).float() if self._latest else logits.new_zeros(())

    def compared(self, features: Tensor) -> Tensor:
        """Cosines between pictures, which can be compared between networks of any width (Tung and Mori, 2019)."""
        centred = F.normalize(features - features.mean(0), dim=1)
        return centred @ centred.T

    @torch.no_grad()
    def cached(
        self, pictures: Callable[[], Batches], labels: Tensor, runtime: Runtime, student: Tensor, rows: np.ndarray
    ) -> CachedTeacher:
        """`student` holds the student's features for these `rows` of the training pictures."""
        self.model.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.features is None or len(self.features) != len(labels):
            self.features = features_of(self.model, pictures(), runtime, self.resolution)
        spread = self.features.std(0)
        wanted = (self.features - self.features.mean(0)) / (spread + spread.mean() + 1e-12)
        wanted, centre = wanted / wanted.std().clamp_min(1e-6), student.mean(0)
        gram = (student - centre).T @ (student - centre)
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
        projection = nn.Parameter(
            torch.linalg.solve(gram, (student - centre).T @ wanted[torch.from_numpy(rows)]).contiguous()
        )
        logits = outputs_of(self.model, self.features)
        return CachedTeacher(
            labels, logits, wanted, centre, projection, self.temperature, self.feature_matching, self.follows_outputs
        )
