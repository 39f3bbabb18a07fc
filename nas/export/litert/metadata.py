"""The TFLITE_METADATA entry, from which MediaPipe and ML Kit learn a model's normalisation and labels.

The field numbers are those of TensorFlow Lite Support's metadata_schema.fbs, whose own package does not install widely.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nas.common.errors import import_extra
from nas.export.litert.flatbuffer import add_buffer, schema
from nas.export.source import Source

LABELS = "labels.txt"  # in the zip at the end of the file
_FEATURE, _IMAGE = 1, 2  # kinds of content
_COLOUR_SPACES = {3: 1, 1: 2}  # by channels
_NORMALISATION = 1  # a kind of processing
_AXIS_LABELS = 2  # a kind of file


def add_metadata(model: Any, source: Source) -> None:
    entry = schema().MetadataT("TFLITE_METADATA", add_buffer(model, _Builder(source).content))
    model.metadata = [*(model.metadata or ()), entry]


class _Byte(int):
    """A field that holds a value, and not the place of another table."""


class _Builder:
    def __init__(self, source: Source) -> None:
        self._flat = import_extra("flatbuffers", "litert").Builder()
        outputs = [self._output()]
        if source.novelty_output:
            outputs.append(self._table({0: self._text("novelty"), 3: self._content(_FEATURE, {})}))
        graph = self._table({2: self._list([self._input(source)]), 3: self._list(outputs)})
        root = self._table({0: self._text(source.spec.name), 3: self._list([graph]), 7: self._text("1.0.0")})
        self._flat.Finish(root, file_identifier=b"M001")
        self.content = bytes(self._flat.Output())

    def _input(self, source: Source) -> int:
        if not source.pixel_format.is_viewable or source.pixel_format.bands:
            return self._table({0: self._text("image"), 3: self._content(_FEATURE, {})})
        image = self._content(_IMAGE, {0: _Byte(_COLOUR_SPACES[source.spec.input.channels])})
        # The graph takes 0..1, and subtracts its own mean.
        to_unit = self._table({0: _Byte(_NORMALISATION), 1: self._table({0: self._floats(0), 1: self._floats(255)})})
        extremes = self._table({0: self._floats(1), 1: self._floats(0)})
        return self._table({0: self._text("image"), 3: image, 4: self._list([to_unit]), 5: extremes})

    def _output(self) -> int:
        labels = self._table({0: self._text(LABELS), 2: _Byte(_AXIS_LABELS)})
        return self._table({0: self._text("logits"), 3: self._content(_FEATURE, {}), 6: self._list([labels])})

    def _content(self, kind: int, properties: dict[int, int]) -> int:
        return self._table({0: _Byte(kind), 1: self._table(properties)})

    def _table(self, fields: dict[int, int]) -> int:
        self._flat.StartObject(1 + max(fields, default=-1))
        for number, value in fields.items():
            prepend = self._flat.PrependInt8Slot if isinstance(value, _Byte) else self._flat.PrependUOffsetTRelativeSlot
            prepend(number, value, 0)
        return self._flat.EndObject()

    def _list(self, tables: Sequence[int]) -> int:
        self._flat.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._flat.PrependUOffsetTRelative(table)
        return self._flat.EndVector()

    def _text(self, text: str) -> int:
        return self._flat.CreateString(text)

    def _floats(self, value: float) -> int:
        return self._flat.CreateNumpyVector(np.array([value], np.float32))
