"""LiteRT graphs of the networks that we cannot write ourselves, by Google's converter and quantiser."""

import copy
import re
from collections.abc import Callable

import numpy as np
import torch

from nas.common.errors import import_extra
from nas.export.source import Candidates, Source, converting
from nas.inference.exported import LiteRTModel

_EXTRA = "litert-converter"
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_CALIBRATION_PICTURES = 256


def converted(source: Source) -> bytes:
    """The float graph, without metadata."""
    with converting(source, "LiteRT"):
        converter = import_extra("litert_torch", _EXTRA)
        converter.config.show_progress = False
        example = torch.zeros(1, *source.spec.input.stored_shape)
        model = converter.convert(converter.to_channel_last_io(source.model, args=[0]).eval(), (example,))
        return bytes(model.model_content())


def converted_candidates(
    graph: bytes, source: Source, finish: Callable[[bytes], bytes], images: np.ndarray
) -> Candidates:
    """The input and output are int8 whichever layers stay in float."""
    images = images[:_CALIBRATION_PICTURES]
    tools = import_extra("ai_edge_litert.tools.flatbuffer_utils", _EXTRA)
    library = import_extra("ai_edge_quantizer", _EXTRA)
    recipe = import_extra("ai_edge_quantizer.recipe", _EXTRA).static_wi8_ai8
    main = (model := tools.read_model_from_bytearray(graph)).subgraphs[0]
    names = [main.tensors[operator.outputs[0]].name.decode() for operator in main.operators]
    layers = [
        n for n, operator in enumerate(main.operators) if tools.opcode_to_name(model, operator.opcodeIndex) in _LAYERS
    ]
    samples = [{"args_0": image.transpose(1, 2, 0)[None]} for image in images]
    with converting(source, "LiteRT"):
        ranges = library.Quantizer(graph, recipe()).calibrate({"serving_default": samples}, num_threads=1)
    # Those are each picture's extremes, averaged. That suits the layers, but the input and output must not be clipped.
    outputs = LiteRTModel(finish(graph)).run(images).outputs
    for tensor, values in ((main.inputs[0], np.r_[source.spec.input.value_range]), (main.outputs[0], 1.25 * outputs)):
        own = ranges[main.tensors[tensor].name.decode()]
        own["min"], own["max"] = np.full_like(own["min"], values.min()), np.full_like(own["max"], values.max())

    def with_float_layers(count: int) -> tuple[bytes, list[str]]:
        quantizer = library.Quantizer(graph, recipe())
        for name in names[: layers[count]]:
            quantizer.update_quantization_recipe(f"^{re.escape(name)};$", "*", algorithm_key="no_quantize")
        with converting(source, "LiteRT"):
            result = quantizer.quantize(copy.deepcopy(ranges), enable_progress_report=False)
        return finish(bytes(result.quantized_model)), [names[place] for place in layers[:count]]

    return len(layers), with_float_layers
