"""Running exported files. The predict.py beside an ONNX file is a copy of OnnxModel and of all that it uses."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from nas.architecture.input import PixelFormat
from nas.data.pictures.decoding import open_picture
from nas.data.pictures.pixels import convert, pick_and_fill, resized_to


class ExportedModel:
    """Open it once. Calling it on a picture's path then gives the outputs, or raises UnreadableError."""

    def __init__(self, notes: Mapping[str, str]) -> None:
        self.notes = notes
        self.classes, self.sides = json.loads(notes["classes"]), json.loads(notes["input_size"])[1:]
        pixels = json.loads(notes.get("pixels", "{}"))
        self.pixels = PixelFormat(**{**pixels, "bands": tuple(pixels.get("bands", ()))})

    def __call__(self, path: str) -> np.ndarray:
        return self.outputs([self.prepare(convert(open_picture(path), self.pixels))])[0]

    def prepare(self, converted: np.ndarray) -> np.ndarray:
        return resized_to(pick_and_fill(converted, self.pixels), self.sides[0], self.sides[1], self.notes["fit"])

    def outputs(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        return self.run(as_floats(np.stack(prepared)))

    def run(self, images: np.ndarray) -> np.ndarray:
        """On NCHW floats."""
        raise NotImplementedError


class OnnxModel(ExportedModel):
    def __init__(self, file: str | bytes) -> None:
        import onnxruntime

        self.session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        self.resizes = self.session.get_inputs()[0].name == "pictures"
        super().__init__(self.session.get_modelmeta().custom_metadata_map)

    def prepare(self, converted: np.ndarray) -> np.ndarray:
        return pick_and_fill(converted, self.pixels) if self.resizes else super().prepare(converted)

    def outputs(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        if self.resizes:
            return np.concatenate([self.session.run(None, {"pictures": picture[None]})[0] for picture in prepared])
        return super().outputs(prepared)

    def run(self, images: np.ndarray) -> np.ndarray:
        return self.session.run(None, {"images": images})[0]


class LiteRTModel(ExportedModel):
    def __init__(self, content: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._runner = Interpreter(model_content=content).get_signature_runner()
        super().__init__(json.loads(zipfile.ZipFile(io.BytesIO(content)).read("metadata.json")))

    def run(self, images: np.ndarray) -> np.ndarray:
        ((name, taken),) = self._runner.get_input_details().items()
        (given,) = self._runner.get_output_details().values()
        images, (scale, zero) = images.transpose(0, 2, 3, 1), taken["quantization"]
        if scale:
            limits = np.iinfo(taken["dtype"])
            images = np.round(images / scale + zero).clip(limits.min, limits.max).astype(taken["dtype"])
        outputs = np.concatenate(
            [self._runner(**{name: image[None]}).popitem()[1] for image in images], dtype=np.float32
        )
        scale, zero = given["quantization"]
        return (outputs - zero) * scale if scale else outputs


class ExecuTorchModel(ExportedModel):
    def __init__(self, content: bytes) -> None:
        from executorch.runtime import Runtime

        self._program = Runtime.get().load_program(content)
        methods = {name: self._program.load_method(name) for name in self._program.method_names}
        self._forward = methods["forward"]
        super().__init__(json.loads(methods["metadata"].execute([])[0]))

    def run(self, images: np.ndarray) -> np.ndarray:
        import torch

        batches = torch.from_numpy(images).contiguous().split(1)
        return np.concatenate([self._forward.execute([batch.clone()])[0].numpy().copy() for batch in batches])


def as_floats(pictures: np.ndarray) -> np.ndarray:
    """Stored pictures, NHWC, as an exported model takes them."""
    return pictures.transpose(0, 3, 1, 2).astype(np.float32, order="C") / (255 if pictures.dtype == np.uint8 else 1)
