"""Building and changing a LiteRT model of one subgraph, through its schema's objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nas.common.errors import import_extra

_LAST_OLD_CODE = 127  # older runtimes read an operator's code from one byte


def schema() -> Any:
    return import_extra("ai_edge_litert.schema_py_generated", "litert")


def new_model() -> Any:
    types = schema()
    graph = types.SubGraphT(tensors=[], operators=[])
    return types.ModelT(version=3, operatorCodes=[], subgraphs=[graph], buffers=[types.BufferT()])


def add_buffer(model: Any, content: bytes) -> int:
    model.buffers.append(schema().BufferT(data=np.frombuffer(content, np.uint8)))
    return len(model.buffers) - 1


def add_tensor(
    model: Any,
    shape: Sequence[int],
    dtype: str,
    values: np.ndarray | None = None,
    scales: Sequence[float] | np.ndarray = (),
    zero: int = 0,
    axis: int = 0,
) -> int:
    """With several `scales`, it has one for each position along `axis`."""
    types, tensors = schema(), model.subgraphs[0].tensors
    tensor = types.TensorT(list(shape), getattr(types.TensorType, dtype.upper()), name=f"t{len(tensors)}")
    if values is not None:
        tensor.buffer = add_buffer(model, values.tobytes())
    if len(scales):
        zeros = np.full(len(scales), zero, np.int64)
        tensor.quantization = types.QuantizationParametersT(
            scale=np.array(scales, np.float32), zeroPoint=zeros, quantizedDimension=axis
        )
    tensors.append(tensor)
    return len(tensors) - 1


def add_operator(
    model: Any, name: str, inputs: Sequence[int], output: int, options: Any = None, first: bool = False
) -> None:
    types, operators = schema(), model.subgraphs[0].operators
    code = getattr(types.BuiltinOperator, name)
    codes = [max(each.builtinCode, each.deprecatedBuiltinCode) for each in model.operatorCodes]
    if code not in codes:
        codes.append(code)
        model.operatorCodes.append(types.OperatorCodeT(min(code, _LAST_OLD_CODE), builtinCode=code))
    operator = types.OperatorT(codes.index(code), list(inputs), [output])
    if options is not None:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(types.BuiltinOptions, type(options).__name__.removesuffix("T"))
    operators.insert(0 if first else len(operators), operator)


def set_ends(model: Any, input: int, output: int) -> None:
    """Its signature has the names that the converter gives."""
    types, graph = schema(), model.subgraphs[0]
    graph.inputs, graph.outputs = [input], [output]
    ends = [types.TensorMapT("args_0", input)], [types.TensorMapT("output_0", output)]
    model.signatureDefs = [types.SignatureDefT(*ends, signatureKey="serving_default")]


def make_ends_unsigned(model: Any) -> None:
    """Its input and output become uint8, and the layers stay int8."""
    graph = model.subgraphs[0]

    def unsigned(tensor: int) -> int:
        own = graph.tensors[tensor]
        grid = {"scales": own.quantization.scale, "zero": int(own.quantization.zeroPoint[0]) + 128}
        return add_tensor(model, own.shape, "uint8", **grid)

    (signed_input,), (signed_output,) = graph.inputs, graph.outputs
    add_operator(model, "QUANTIZE", [input := unsigned(signed_input)], signed_input, first=True)
    add_operator(model, "QUANTIZE", [signed_output], output := unsigned(signed_output))
    set_ends(model, input, output)


def parsed(content: bytes) -> Any:
    """Weights that the converter stored outside the flatbuffer, where TFLite Micro reads them as zero, come inside."""
    model = schema().ModelT.InitFromPackedBuf(content)
    for buffer in (buffer for buffer in model.buffers if buffer.offset > 1):
        buffer.data, buffer.offset, buffer.size = np.frombuffer(content, np.uint8, buffer.size, buffer.offset), 0, 0
    return model


def serialised(model: Any) -> bytes:
    builder = import_extra("flatbuffers", "litert").Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
