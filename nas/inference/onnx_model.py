"""Running an exported ONNX file. The predict.py beside one is a copy of this class and of all that it uses."""

import json
from collections.abc import Sequence

import numpy as np

from nas.architecture.input import PixelFormat
from nas.data.pictures.decoding import open_picture
from nas.data.pictures.pixels import convert, pick_and_fill, resized_to


class OnnxModel:
    """Open it once. Calling it on a picture's path then gives the outputs, or raises UnreadableError."""

    def __init__(self, file: str | bytes) -> None:
        import onnxruntime

        self.session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        self.notes = self.session.get_modelmeta().custom_metadata_map
        self.classes, self.sides = json.loads(self.notes["classes"]), json.loads(self.notes["input_size"])[1:]
        pixels = json.loads(self.notes.get("pixels", "{}"))
        self.pixels = PixelFormat(**{**pixels, "bands": tuple(pixels.get("bands", ()))})
        self.resizes = self.session.get_inputs()[0].name == "pictures"

    def __call__(self, path: str) -> np.ndarray:
        return self.outputs([self.prepare(convert(open_picture(path), self.pixels))])[0]

    def prepare(self, converted: np.ndarray) -> np.ndarray:
        values = pick_and_fill(converted, self.pixels)
        return values if self.resizes else resized_to(values, self.sides[0], self.sides[1], self.notes["fit"])

    def outputs(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        if self.resizes:
            return np.concatenate([self.session.run(None, {"pictures": picture[None]})[0] for picture in prepared])
        return self.session.run(None, {"images": as_floats(np.stack(prepared))})[0]


def as_floats(pictures: np.ndarray) -> np.ndarray:
    """Stored pictures, NHWC, as an exported model takes them."""
    return pictures.transpose(0, 3, 1, 2).astype(np.float32, order="C") / (255 if pictures.dtype == np.uint8 else 1)
