"""What every format is written from."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from nas.architecture.input import PixelFormat
from nas.architecture.specs import ModelSpec
from nas.common.errors import UserError, require
from nas.common.files import to_plain
from nas.data.options import DataOptions
from nas.data.pictures.pixels import RESIZE_FILTER
from nas.graphs.quantized import Quantized
from nas.models.build import Classifier
from nas.runs.model_record import SEEN, Inheritance
from nas.tasks import CLASSIFICATION
from nas.training.confidence.novelty import NoveltyMeasure
from nas.training.trained import ModelFolder

# What a format's writer returns: the model, loaded back from the files that it wrote.
Reloaded = Callable[[Tensor], Tensor]
# A format's int8 forms: its number of layers, and a function that keeps so many of the first in float and names them.
Candidates = tuple[int, Callable[[int], tuple[bytes, list[str]]]]
# From the float file, and a function that calibrates on NCHW floats, to the int8 file.
Quantize = Callable[[bytes, Callable[[np.ndarray], Candidates]], bytes]


@dataclass(frozen=True)
class Source:
    spec: ModelSpec
    model: Classifier  # on the CPU, in eval mode
    classes: int
    class_names: Sequence[str] = ()  # empty if it is untrained
    framing: str = "crop"
    inheritance: Inheritance | None = None
    fingerprint: str = ""  # of the data that it was trained on
    seen: np.ndarray | None = None  # digests of the pictures that it was trained or validated on
    task: str = CLASSIFICATION
    pixels: PixelFormat | None = None  # None if it is untrained
    reading: DataOptions = field(default_factory=DataOptions)  # how its training data was read
    balanced: bool = False
    novelty: NoveltyMeasure | None = None
    novelty_output: bool = False  # for ONNX and LiteRT: the file gives that too
    int8: Quantize | None = None
    quantized: Quantized | None = None  # for LiteRT: the integers that a fit made, in place of `int8`
    unsigned: bool = False  # for LiteRT: an integer file takes and gives uint8
    opset: int | None = None  # for ONNX, as are the next two
    preprocess: bool = False
    symmetric: bool = False  # every zero point of an integer file is 0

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
            "fit": self.framing,
            "balanced": json.dumps(self.balanced),
            "resize_filter": RESIZE_FILTER,
            "parameters": str(sum(weight.numel() for weight in self.model.parameters())),
            "data_fingerprint": self.fingerprint,
            "trained": json.dumps(self.is_trained),
            **({"donor": given.donor, "donor_licence": str(given.licence)} if (given := self.inheritance) else {}),
        }


@contextmanager
def quietly() -> Iterator[None]:
    """Converters log, warn and draw progress bars about their own workings."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def converting(source: Source, platform: str) -> Iterator[None]:
    require(not source.output_offset, f"its targets need float64, which {platform} does not give. Use --format onnx")
    try:
        with quietly():
            yield
    except (UserError, OSError):
        raise
    except Exception as error:  # no converter has one base class for what it cannot do
        raise UserError(f"{source.spec.name} cannot be converted to {platform}: {str(error)[:300]}") from error


def source_of(trained: ModelFolder) -> Source:
    record, data = trained.record, trained.record.data
    return Source(
        record.spec,
        trained.module(),
        len(record.classes),
        record.classes,
        framing=trained.shape.framing,
        inheritance=record.inheritance and replace(record.inheritance, donor=Path(record.inheritance.donor).name),
        fingerprint=data.fingerprint,
        seen=trained.seen() if (trained.folder / SEEN).exists() else None,
        task=data.task,
        balanced=record.recipe.balanced,
        novelty=trained.novelty(),
        pixels=data.pixels,
        reading=DataOptions.from_flags(data.flags),
    )
