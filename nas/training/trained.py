"""A model folder, opened."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nas.architecture.input import InputSpec
from nas.architecture.value import Architecture
from nas.common.display import Tabular
from nas.common.errors import UserError, explaining, require
from nas.common.files import to_plain
from nas.data.dataset import Dataset
from nas.data.pictures.pixels import Shape
from nas.data.seen import Seen, load_seen
from nas.models.build import Classifier, build_model
from nas.runs.model_record import NOVELTY, SEEN, TRAINED, WEIGHTS, ModelRecord
from nas.training.checkpoint import load_tensors
from nas.training.confidence.novelty import NoveltyMeasure
from nas.transfer.donor import Donor


def shape_of(record: ModelRecord) -> Shape:
    return Shape(
        record.preprocessing.resolution, record.preprocessing.fit, record.spec.input.shape[1:], record.data.pixels
    )


@dataclass(frozen=True, repr=False)
class ModelFolder(Tabular):
    """A model folder. It can stand wherever a path to one can."""

    folder: Path
    record: ModelRecord

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, ModelRecord.load(folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def shape(self) -> Shape:
        return shape_of(self.record)

    @property
    def input(self) -> InputSpec:
        return self.record.spec.input

    def module(self, calibrated: bool = True) -> Classifier:
        """On the CPU, in eval mode. It takes NCHW floats as `input` describes them, and returns logits.

        Training goes on from the uncalibrated weights, since they are at the bottom of its loss.
        """
        record, path = self.record, self.folder / WEIGHTS
        require(path.exists(), f"{self.folder} has no {WEIGHTS}: its training has not finished an epoch")
        network = build_model(record.spec, len(record.classes)).network
        with explaining(RuntimeError, f"{path} is not of this folder's network"):
            network.load_state_dict(load_tensors(path)[0])
        model = Classifier(network, record.preprocessing.mean, record.preprocessing.std).for_data(
            record.data.statistics
        )
        model.fold_output_scale(record.temperature if calibrated else 1)
        return model.eval()

    def novelty(self) -> NoveltyMeasure | None:
        """None for an unfinished model, one of release 0.3 or earlier, and one that does not end in a linear layer."""
        path, test = self.folder / NOVELTY, self.record.test
        require(path.exists() or test is None or test.unknown is None, f"{path} is missing. Restore it from a copy")
        return NoveltyMeasure.load(path) if path.exists() and self.record.finished else None

    def as_donor(self, name: str | None = None) -> Donor:
        spec, origin = self.record.spec, self.record.inheritance
        if not isinstance(spec, Architecture):
            raise UserError(f"{spec.name} is not made of stepnas's stages, so it cannot be a donor")
        return Donor(name or str(self.folder), origin.licence if origin else None, spec, self.module(calibrated=False))

    def seen(self) -> np.ndarray:
        """The marks of the pictures that it was trained or validated on."""
        return load_seen(self.folder / SEEN)

    def seen_for(self, images: Dataset) -> Seen:
        """For a training on these pictures that starts or learns from this model."""
        everything = images.recognise(self.seen(), self.record.data.pixels)
        if (self.folder / TRAINED).exists():
            return Seen(images.recognise(load_seen(self.folder / TRAINED), self.record.data.pixels), everything)
        # A version 1 model does not say which were for training. On its own data, they are the new training's too.
        return Seen(everything[:0] if images.fingerprint == self.record.data.fingerprint else everything, everything)

    def as_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "model": str(self.folder),
            "device": record.conditions.device,
            "validation_accuracy": record.validation_accuracy,
            "probe_accuracy": record.probe_accuracy,
            "test_accuracy": record.test_accuracy,
            "test_metrics": record.test and record.test.metrics,
            "task": record.data.task,
            "input": to_plain(self.input),
            "seconds": record.seconds,
            "params": record.params,
            "donor": record.inheritance and record.inheritance.donor,
            "inherited": record.inheritance and record.inheritance.share,
            "costs": record.pruning and record.pruning.costs,
            "resolution": record.preprocessing.resolution,
            **{key: value for key, value in to_plain(record).items() if key in ("recipe", "phases", "history")},
        }

    def _headline(self) -> str:
        record = self.record
        accuracy = f", {record.validation_text} validation accuracy" if record.history else ""
        return f"{record.spec.name} in {self.folder}, {len(record.history)} of {record.recipe.epochs} epochs{accuracy}"

    def _rows(self) -> list[dict[str, Any]]:
        return list(map(to_plain, self.record.history))
