"""A frozen network's features of the pictures that it has seen before, which need not be worked out again."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nas.common.errors import UserError
from nas.data.batches import Batches
from nas.data.examples import Examples
from nas.device.runtime import Runtime
from nas.models.build import Classifier
from nas.training.checkpoint import load_tensors, save_tensors
from nas.training.scoring import Scores
from nas.transfer.probe import features_of, outputs_of


@dataclass(frozen=True)
class KnownFeatures:
    digests: np.ndarray
    values: Tensor

    def save(self, path: Path) -> None:
        save_tensors({"digests": torch.from_numpy(self.digests.view(np.int64)), "features": self.values}, path)

    @classmethod
    def read(cls, files: Iterable[Path]) -> "KnownFeatures | None":
        """What a missing or damaged file held is simply not known."""
        parts = []
        for file in files:
            with suppress(OSError, UserError, KeyError):
                tensors = load_tensors(file)[0]
                parts.append((tensors["digests"].numpy().view(np.uint64), tensors["features"]))
        if not parts:
            return None
        digests, values = zip(*parts, strict=True)
        return cls(np.concatenate(digests), torch.cat(values))

    def features(self, model: Classifier, examples: Examples, runtime: Runtime) -> Tensor:
        """On the runtime's device. The model is run only on the pictures that are not known."""
        assert examples.digests is not None
        rows = {digest: row for row, digest in enumerate(self.digests.tolist())}
        places = np.array([rows.get(digest, -1) for digest in examples.digests.tolist()])
        features = self.values[torch.from_numpy(places)].to(runtime.device)
        if len(new := np.flatnonzero(places < 0)):
            pictures = Batches(examples.part(new), runtime.device, resident=False)
            features[torch.from_numpy(new)] = features_of(model, pictures, runtime, examples.shape.size)
        return features

    def scores(self, model: Classifier, examples: Examples, runtime: Runtime) -> Scores:
        features = self.features(model, examples, runtime)
        logits = outputs_of(model, features).cpu().numpy()
        return Scores(examples.labels, logits, examples.task, examples.units, features.cpu().numpy())
