"""Resizing and scaling inside an ONNX graph, so that it takes decoded pictures of any size.

Runtimes disagree about Resize: some ignore its antialiasing, and some refuse it. So the graph works out Pillow's
weights for each axis, and multiplies by them.
"""

import copy
from typing import Any

import numpy as np

from nas.export.onnx.graph import Graph, floats
from nas.export.source import Source

_BICUBIC = -0.5  # Pillow's coefficient


def _whole(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def with_preprocessing(model: Any, source: Source) -> Any:
    """A copy whose input, `pictures`, is batch × height × width × channels."""
    graph, model, input = Graph("preprocess/"), copy.deepcopy(model), source.spec.input
    types, add = graph.onnx.TensorProto, graph.add
    x = add("Transpose", add("Cast", "pictures", to=types.FLOAT), perm=[0, 3, 1, 2])
    is_deep = source.pixel_format.full_depth
    for weights, is_across in zip(
        _weights(graph, x, source.framing, input.height, input.width)[::-1], (True, False), strict=True
    ):
        x = add("MatMul", x, add("Transpose", weights)) if is_across else add("MatMul", weights, x)
        x = x if is_deep else add("Round", add("Clip", x, floats(0), floats(255)))  # Pillow keeps 8 bits between them
    add("Div", x, floats(1 if is_deep else 255), name="images")
    nodes = [*graph.nodes, *model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(graph.constants)
    shape = ["batch", "height", "width", input.channels]
    model.graph.input[0].CopyFrom(
        graph.onnx.helper.make_tensor_value_info("pictures", types.FLOAT if is_deep else types.UINT8, shape)
    )
    return model


def _weights(graph: Graph, x: str, framing: str, height: int, width: int) -> list[str]:
    """For the height and for the width, as nas.data.pictures.pixels.frame_picture() would resize them."""
    add, shape = graph.add, graph.add("Cast", graph.add("Shape", x), to=graph.onnx.TensorProto.FLOAT)
    sizes, wanted = [add("Gather", shape, np.array(axis, np.int64)) for axis in (2, 3)], (height, width)
    ratios = [add("Div", size, floats(count)) for size, count in zip(sizes, wanted, strict=True)]
    found = []
    for size, count, ratio in zip(sizes, wanted, ratios, strict=True):
        places = floats(np.arange(count)[:, None] + 0.5)
        if framing == "pad":
            inner = add("Max", add("Round", add("Div", size, add("Max", *ratios))), floats(1))
            inside = add("Sub", places, add("Floor", add("Div", add("Sub", floats(count), inner), floats(2))))
            step = add("Div", size, inner)
            is_shown = add("And", add("Greater", inside, floats(0)), add("Less", inside, inner))
            found.append(add("Where", is_shown, _filter(graph, size, add("Mul", inside, step), step), floats(0)))
        else:
            step = add("Min", *ratios) if framing == "crop" else ratio
            centres = add("Add", add("Mul", places - floats(count / 2), step), add("Div", size, floats(2)))
            found.append(_filter(graph, size, centres, step))
    return found


def _filter(graph: Graph, size: str, centres: str, step: str) -> str:
    """A row for each centre, with the weight of each pixel. It widens with the step, which antialiases."""
    add, a = graph.add, _BICUBIC
    pixels = add("Add", add("Range", floats(0), size, floats(1)), floats(0.5))
    distance = add("Min", add("Abs", add("Div", add("Sub", pixels, centres), add("Max", step, floats(1)))), floats(2))

    def cubic(*coefficients: float) -> str:
        value = add("Mul", distance, floats(coefficients[0]))
        for coefficient in coefficients[1:-1]:
            value = add("Mul", add("Add", value, floats(coefficient)), distance)
        return add("Add", value, floats(coefficients[-1]))

    weights = add(
        "Where", add("Less", distance, floats(1)), cubic(a + 2, -a - 3, 0, 1), cubic(a, -5 * a, 8 * a, -4 * a)
    )
    return add("Div", weights, add("Max", add("ReduceSum", weights, _whole(1)), floats(1e-6)))
