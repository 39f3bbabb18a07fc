"""The nodes that give a picture's novelty, as a second output of an ONNX graph."""

from typing import Any

import numpy as np

from nas.export.onnx.graph import Graph, floats
from nas.training.confidence.novelty import NoveltyMeasure

_LAYERS = ("Gemm", "MatMul", "Conv")


def novelty_graph(model: Any, measure: NoveltyMeasure, factors: np.ndarray | None) -> bytes:
    """A part of a model, which extends this one if it follows it in a file. The features are divided by `factors`."""
    graph = Graph("novelty/")
    add, helper = graph.add, graph.onnx.helper
    classifier = [node for node in model.graph.node if node.op_type in _LAYERS][-1]
    features = add("Flatten", classifier.input[0])
    if factors is not None:
        features = add("Div", features, floats(factors))

    def squared_length(x: str) -> str:
        return add("ReduceSum", add("Mul", x, x), np.array([1], np.int64))

    def reduced(operator: str, x: str) -> str:
        if next(each.version for each in model.opset_import if not each.domain) >= 18:  # which made the axes an input
            return add(operator, x, np.array([1], np.int64), keepdims=0)
        return add(operator, x, axes=[1], keepdims=0)

    unit = add("Div", features, add("Sqrt", add("Max", squared_length(features), floats(1e-24))))
    to_classes = add("Gemm", unit, measure.centres, measure.offsets)
    distances = add("Sub", to_classes, squared_length(add("MatMul", unit, measure.directions)))
    alarms = add("Gemm", unit, measure.alarms, measure.alarm_offsets)
    add("Max", reduced("ReduceMin", distances), reduced("ReduceMax", alarms), name="novelty")
    output = helper.make_tensor_value_info("novelty", graph.onnx.TensorProto.FLOAT, ["batch"])
    part = graph.onnx.GraphProto(node=graph.nodes, initializer=graph.constants, output=[output])
    return graph.onnx.ModelProto(graph=part).SerializeToString()
