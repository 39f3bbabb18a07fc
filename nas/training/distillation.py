"""Learning from a teacher that sees the same augmented picture as the student (Beyer et al., arXiv 2106.05237)."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.data.augment import resize
from nas.models.user_module import classifier_of

_MOST_REMEMBERED_BYTES = 2**29
Outputs = tuple[Tensor, Tensor]  # logits, and the similarities between the batch's pictures


class Features:
    """Holds what a model's classifier was last given."""

    latest: Tensor

    def __init__(self, model: nn.Module) -> None:
        found = classifier_of(model)
        assert found is not None
        found[1].register_forward_pre_hook(lambda _, inputs: setattr(self, "latest", inputs[0]))

    def take_similarities(self) -> Tensor:
        """Cosines between pictures, which can be compared between networks of any width (Tung and Mori, 2019)."""
        features = self.latest.flatten(1).float()
        del self.latest
        centred = F.normalize(features - features.mean(0), dim=1)
        return centred @ centred.T


@lru_cache(maxsize=1)
def _outputs_of(_weights: bytes, _with_features: bool) -> dict[bytes, Outputs]:
    """The latest teacher's outputs by batch. Students with one seed get equal batches, and so share its passes."""
    return {}


@dataclass
class Teacher:
    model: nn.Module
    resolution: int
    temperature: float
    feature_matching: float = 0.0

    def __post_init__(self) -> None:
        self.feature_matching *= classifier_of(self.model) is not None
        self._features = Features(self.model) if self.feature_matching else None
        self._remembered = _outputs_of(_digest(*self.model.state_dict().values()), bool(self.feature_matching))

    @torch.no_grad()
    def outputs(self, images: Tensor) -> Outputs:
        if not images.is_cpu:  # looking a batch up would make the host wait for the device
            return self._run(images)
        key = _digest(images[:, :, ::4, ::4]) + b"%d" % self.resolution
        outputs = self._remembered.get(key) or self._run(images)
        if len(self._remembered) * sum(tensor.nbytes for tensor in outputs) < _MOST_REMEMBERED_BYTES:
            self._remembered[key] = outputs
        return outputs

    def _run(self, images: Tensor) -> Outputs:
        logits = self.model(resize(images, self.resolution)).float()
        return logits, self._features.take_similarities().float() if self._features else logits.new_zeros(())


def _digest(*tensors: Tensor) -> bytes:
    return hashlib.sha256(b"".join(tensor.detach().cpu().float().numpy().tobytes() for tensor in tensors)).digest()
