"""What every format is written from."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from nas.architecture.input import PixelFormat
from nas.architecture.specs import ModelSpec
from nas.common.files import to_plain
from nas.data.options import DataOptions
from nas.data.pictures.pixels import RESIZE_FILTER
from nas.export.onnx_writer import DEFAULT_OPSET
from nas.models.build import Classifier
from nas.runs.model_record import SEEN, Inheritance
from nas.tasks import CLASSIFICATION
from nas.training.trained import TrainedModel

# What a format's writer returns: the model, loaded back from the files that it wrote.
Reloaded = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class OnnxSettings:
    opset: int = DEFAULT_OPSET
    preprocess: bool = False
    quantize: Callable[[Any], Any] | None = None  # from the float model to the one that is written


@dataclass(frozen=True)
class Source:
    spec: ModelSpec
    model: Classifier  # on the CPU, in eval mode
    classes: int
    class_names: Sequence[str] = ()  # empty if it is untrained
    fit: str = "crop"
    inheritance: Inheritance | None = None
    fingerprint: str = ""  # of the data that it was trained on
    seen: np.ndarray | None = None  # digests of the pictures that it was trained or validated on
    task: str = CLASSIFICATION
    pixels: PixelFormat | None = None  # None if it is untrained
    reading: DataOptions = field(default_factory=DataOptions)  # how its training data was read
    balanced: bool = False
    onnx: OnnxSettings = OnnxSettings()

    @property
    def is_trained(self) -> bool:
        return bool(self.class_names)

    @property
    def pixel_format(self) -> PixelFormat:
        return self.pixels or PixelFormat(self.spec.input.channels, self.spec.input.value_range != (0, 1))

    @property
    def output_offset(self) -> list[float]:
        """What is added to the network's outputs in float64, for targets that float32 cannot hold."""
        return [] if self.model.output_offset is None else self.model.output_offset.tolist()

    def metadata(self) -> dict[str, str]:
        return {
            "name": self.spec.name,
            "classes": json.dumps(list(self.class_names) or [str(label) for label in range(self.classes)]),
            "input_size": json.dumps(self.spec.input.shape),
            "resolution": str(self.spec.resolution),
            "value_range": json.dumps(self.spec.input.value_range),
            "task": self.task,
            "pixels": json.dumps(to_plain(self.pixel_format)),
            "group": self.reading.group or "",
            "label_column": self.reading.label_column or "",
            "fit": self.fit,
            "balanced": json.dumps(self.balanced),
            "resize_filter": RESIZE_FILTER,
            "parameters": str(sum(weight.numel() for weight in self.model.parameters())),
            "data_fingerprint": self.fingerprint,
            "trained": json.dumps(self.is_trained),
            **({"donor": given.donor, "donor_licence": str(given.licence)} if (given := self.inheritance) else {}),
        }


def source_of(trained: TrainedModel) -> Source:
    record, data = trained.record, trained.record.data
    return Source(
        record.spec,
        trained.module(),
        len(record.classes),
        record.classes,
        fit=trained.shape.fit,
        inheritance=record.inheritance and replace(record.inheritance, donor=Path(record.inheritance.donor).name),
        fingerprint=data.fingerprint,
        seen=trained.seen() if (trained.folder / SEEN).exists() else None,
        task=data.task,
        balanced=record.recipe.balanced,
        pixels=data.pixels,
        reading=DataOptions.from_flags(data.flags),
    )
