"""Running exported files. The predict.py beside an ONNX file is a copy of OnnxModel and of all that it uses."""

import base64
import io
import json
import pathlib
import zipfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nas.architecture.input import PixelFormat
from nas.data.pictures.decoding import open_picture
from nas.data.pictures.pixels import convert, pick_and_fill, resized_to


class Results(NamedTuple):
    """For some pictures, or for one."""

    outputs: np.ndarray
    novelty: np.ndarray | None = None  # over 1 for a picture that is unlike the training ones. Not every model has it

    def of(self, place: int) -> "Results":
        return Results(self.outputs[place], None if self.novelty is None else self.novelty[place])


def joined(parts: Sequence[Results]) -> Results:
    outputs, novelties = zip(*parts, strict=True)
    return Results(np.concatenate(outputs), None if novelties[0] is None else np.concatenate(novelties))


class ExportedModel:
    """Open it once. Calling it on a picture's path then gives the outputs, or raises UnreadableError."""

    def __init__(self, notes: Mapping[str, str]) -> None:
        self.notes = notes
        self.classes, self.sides = json.loads(notes["classes"]), json.loads(notes["input_size"])[1:]
        pixels = json.loads(notes.get("pixels", "{}"))
        self.pixels = PixelFormat(**{**pixels, "bands": tuple(pixels.get("bands", ()))})

    def __call__(self, path: str) -> np.ndarray:
        return self.with_novelty(path).outputs

    def with_novelty(self, path: str) -> Results:
        return self.results([self.prepare(convert(open_picture(path), self.pixels))]).of(0)

    def prepare(self, converted: np.ndarray) -> np.ndarray:
        return resized_to(pick_and_fill(converted, self.pixels), self.sides[0], self.sides[1], self.notes["fit"])

    def results(self, prepared: Sequence[np.ndarray]) -> Results:
        return self.run(as_floats(np.stack(prepared)))

    def run(self, images: np.ndarray) -> Results:
        """On NCHW floats."""
        raise NotImplementedError


class OnnxModel(ExportedModel):
    def __init__(self, file: str | bytes) -> None:
        import onnxruntime

        content = file if isinstance(file, bytes) else pathlib.Path(file).read_bytes()
        quick, cpu = onnxruntime.SessionOptions(), ["CPUExecutionProvider"]
        quick.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        notes = onnxruntime.InferenceSession(content, quick, cpu).get_modelmeta().custom_metadata_map
        # Protobuf merges messages that follow each other, so this adds the nodes of a second output to the graph.
        content += base64.b64decode(notes.get("novelty_graph", ""))
        self.session = onnxruntime.InferenceSession(content, providers=cpu)
        self.resizes = self.session.get_inputs()[0].name == "pictures"
        super().__init__(notes)

    def prepare(self, converted: np.ndarray) -> np.ndarray:
        return pick_and_fill(converted, self.pixels) if self.resizes else super().prepare(converted)

    def results(self, prepared: Sequence[np.ndarray]) -> Results:
        if self.resizes:
            return joined([Results(*self.session.run(None, {"pictures": picture[None]})) for picture in prepared])
        return super().results(prepared)

    def run(self, images: np.ndarray) -> Results:
        return Results(*self.session.run(None, {"images": images}))


class LiteRTModel(ExportedModel):
    def __init__(self, content: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._runner = Interpreter(model_content=content).get_signature_runner()
        super().__init__(json.loads(zipfile.ZipFile(io.BytesIO(content)).read("metadata.json")))

    def run(self, images: np.ndarray) -> Results:
        ((name, taken),) = self._runner.get_input_details().items()
        images, (scale, zero) = images.transpose(0, 2, 3, 1), taken["quantization"]
        if scale:
            limits = np.iinfo(taken["dtype"])
            images = np.round(images / scale + zero).clip(limits.min, limits.max).astype(taken["dtype"])
        each = [self._runner(**{name: image[None]}) for image in images]
        found = joined([Results(own["output_0"].astype(np.float32), own.get("output_1")) for own in each])
        scale, zero = self._runner.get_output_details()["output_0"]["quantization"]
        return found._replace(outputs=(found.outputs - zero) * scale) if scale else found


class ExecuTorchModel(ExportedModel):
    def __init__(self, content: bytes) -> None:
        from executorch.runtime import Runtime

        self._program = Runtime.get().load_program(content)
        methods = {name: self._program.load_method(name) for name in self._program.method_names}
        self._forward = methods["forward"]
        super().__init__(json.loads(methods["metadata"].execute([])[0]))

    def run(self, images: np.ndarray) -> Results:
        import torch

        batches = torch.from_numpy(images).contiguous().split(1)
        return joined([Results(self._forward.execute([batch.clone()])[0].numpy().copy()) for batch in batches])


def as_floats(pictures: np.ndarray) -> np.ndarray:
    """Stored pictures, NHWC, as an exported model takes them."""
    return pictures.transpose(0, 3, 1, 2).astype(np.float32, order="C") / (255 if pictures.dtype == np.uint8 else 1)
