"""The operators that give a picture's novelty, as a second output of a LiteRT model. They are in float."""

from typing import Any

import numpy as np

from nas.export.litert.flatbuffer import add_operator, add_tensor, schema
from nas.training.confidence.novelty import NoveltyMeasure


def add_novelty(model: Any, measure: NoveltyMeasure, factors: np.ndarray | None) -> None:
    """The features are divided by `factors`."""
    types, graph = schema(), model.subgraphs[0]
    width, directions = measure.directions.shape

    def constant(values: np.ndarray) -> int:
        return add_tensor(model, values.shape, values.dtype.name, values)

    def add(name: str, inputs: list[int], shape: list[int], options: Any = None) -> int:
        add_operator(model, name, inputs, output := add_tensor(model, shape, "float32"), options)
        return output

    def linear(x: int, weight: np.ndarray, bias: np.ndarray) -> int:
        inputs = [x, constant(weight.T), constant(bias)]
        return add("FULLY_CONNECTED", inputs, [1, len(bias)], types.FullyConnectedOptionsT())

    def reduced(name: str, x: int) -> int:
        return add(name, [x, constant(np.array([1], np.int32))], [1], types.ReducerOptionsT())

    x = _classifier(model).inputs[0]
    if graph.tensors[x].type != types.TensorType.FLOAT32:
        x = add("DEQUANTIZE", [x], list(graph.tensors[x].shape))
    x = add("RESHAPE", [x, constant(np.array([1, width], np.int32))], [1, width], types.ReshapeOptionsT([1, width]))
    if factors is not None:
        x = add("MUL", [x, constant(1 / factors.astype(np.float32))], [1, width], types.MulOptionsT())
    unit = add("L2_NORMALIZATION", [x], [1, width], types.L2NormOptionsT())
    along = linear(unit, measure.directions, np.zeros(directions, np.float32))
    discount = reduced("SUM", add("MUL", [along, along], [1, directions], types.MulOptionsT()))
    nearest = reduced("REDUCE_MIN", linear(unit, measure.centres, measure.offsets))
    distance = add("SUB", [nearest, discount], [1], types.SubOptionsT())
    alarm = reduced("REDUCE_MAX", linear(unit, measure.alarms, measure.alarm_offsets))
    output = add("MAXIMUM", [distance, alarm], [1], types.MaximumMinimumOptionsT())
    graph.outputs = [*graph.outputs, output]
    model.signatureDefs[0].outputs.append(types.TensorMapT("output_1", output))


def _classifier(model: Any) -> Any:
    names = schema().BuiltinOperator
    codes = [max(each.builtinCode, each.deprecatedBuiltinCode) for each in model.operatorCodes]
    layers = (names.CONV_2D, names.FULLY_CONNECTED)
    return [operator for operator in model.subgraphs[0].operators if codes[operator.opcodeIndex] in layers][-1]
