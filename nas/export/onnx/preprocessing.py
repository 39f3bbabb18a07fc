"""Resizing and scaling inside an ONNX graph, so that it takes decoded pictures of any size."""

import copy
from typing import Any

import numpy as np

from nas.export.onnx.graph import Graph, floats
from nas.export.source import Source

LOWEST_OPSET = 18  # where Resize gained antialiasing
_PILLOWS_BICUBIC: dict[str, Any] = {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1, "antialias": 1}


def _whole(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def with_preprocessing(model: Any, source: Source) -> Any:
    """A copy whose input, `pictures`, is batch × height × width × channels."""
    graph, model, input = Graph("preprocess/"), copy.deepcopy(model), source.spec.input
    types, add = graph.onnx.TensorProto, graph.add
    x = add("Transpose", add("Cast", "pictures", to=types.FLOAT), perm=[0, 3, 1, 2])
    x = _fit(graph, x, source.fit, input.height, input.width)
    if is_deep := source.pixel_format.full_depth:
        add("Identity", x, name="images")
    else:
        add("Div", add("Round", add("Clip", x, floats(0), floats(255))), floats(255), name="images")
    nodes = [*graph.nodes, *model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(graph.constants)
    shape = ["batch", "height", "width", input.channels]
    model.graph.input[0].CopyFrom(
        graph.onnx.helper.make_tensor_value_info("pictures", types.FLOAT if is_deep else types.UINT8, shape)
    )
    return model


def _fit(graph: Graph, x: str, fit: str, height: int, width: int) -> str:
    """As nas.data.pictures.pixels.fit_picture() does, but with crops at whole pixels."""
    add, types, wanted = graph.add, graph.onnx.TensorProto, _whole(height, width)

    def resize(x: str, size: str | np.ndarray) -> str:
        return add("Resize", x, "", "", add("Concat", add("Shape", x, end=2), size, axis=0), **_PILLOWS_BICUBIC)

    def scaled(size: str | np.ndarray, factor: str) -> str:
        rounded = add("Round", add("Mul", add("Cast", size, to=types.FLOAT), factor))
        return add("Cast", add("Max", rounded, floats(1)), to=types.INT64)

    if fit == "squash":
        return resize(x, wanted)
    size = add("Shape", x, start=2)
    ratios = add("Div", add("Cast", size, to=types.FLOAT), floats(wanted))
    if fit == "crop":
        kept = scaled(wanted, add("ReduceMin", ratios))
        start = add("Div", add("Sub", size, kept), _whole(2))
        return resize(add("Slice", x, start, add("Add", start, kept), _whole(2, 3)), wanted)
    inner = scaled(size, add("Reciprocal", add("ReduceMax", ratios)))
    spare = add("Sub", wanted, inner)
    before = add("Div", spare, _whole(2))
    return add(
        "Pad", resize(x, inner), add("Concat", _whole(0, 0), before, _whole(0, 0), add("Sub", spare, before), axis=0)
    )
