"""The file in which a model folder keeps the weights and ranges of its integer form."""

from pathlib import Path

import torch

from nas.common.errors import explaining, require
from nas.common.files import check_version
from nas.graphs.operators import Graph
from nas.graphs.quantized import Quantized
from nas.training.checkpoint import load_tensors, save_tensors

VERSION = 1  # `ranges` follows the order of the graph's operators, so a change to that needs a migration


def save_quantized(quantized: Quantized, path: Path) -> None:
    graph = quantized.graph
    arrays = {"ranges": quantized.ranges, "shift": graph.operators[0].bias, "feature_factors": graph.feature_factors}
    for layer in (graph.operators[number] for number in graph.layers):
        arrays |= {f"{layer.name}.weight": layer.weight, f"{layer.name}.bias": layer.bias}
    save_tensors({name: torch.tensor(values) for name, values in arrays.items()}, path, {"version": str(VERSION)})


def load_quantized(graph: Graph, path: Path) -> Quantized:
    """`graph` is that of the folder's float network."""
    tensors, notes = load_tensors(path)
    check_version(notes.get("version"), VERSION, path)
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    cause = f"{path} is not of this folder's network"
    with explaining(KeyError, cause):
        for number in graph.layers:
            name = graph.operators[number].name
            graph = graph.changed(number, weight=arrays[f"{name}.weight"], bias=arrays[f"{name}.bias"])
        graph = graph.changed(0, bias=arrays["shift"]).with_feature_factors(arrays["feature_factors"])
    require(len(arrays.get("ranges", ())) == len(graph.tensors), cause)
    return Quantized(graph, arrays["ranges"])
