"""From one of our trained networks to its integer form."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from nas.architecture.value import Architecture
from nas.export.graph_module import GraphModule
from nas.export.quantizing.calibration import calibrated, with_biases_corrected
from nas.export.quantizing.simulation import Simulation
from nas.export.quantizing.training import trained
from nas.export.source import Candidates, Source
from nas.graphs.operators import Graph, network_graph
from nas.graphs.quantized import LITERT, Quantized, Scheme

_GOOD_ENOUGH = 0.12  # of the outputs' spread. Such an error costs under half a point, and training hardly lowers it
_MOST_SECONDS = 60.0  # of training, in an export
_CHECKED = 128  # pictures, on which that is measured and which are not learnt from
_BATCH_SIZE = 32


def graph_of(source: Source) -> Graph:
    assert isinstance(source.spec, Architecture)
    weights = {name: tensor.numpy() for name, tensor in source.model.network.state_dict().items()}
    return network_graph(source.spec, source.classes, weights, source.model.normalisation)


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square, with each output in units of its own spread."""
    return float(np.sqrt(np.mean((found - expected) ** 2 / (expected.var(0) + 1e-12))))


class Quantizer:
    def __init__(self, source: Source, images: np.ndarray, scheme: Scheme = LITERT) -> None:
        """`images` are training pictures, as NCHW floats."""
        pictures, checked = torch.from_numpy(images), min(_CHECKED, len(images) // 2)
        self._checked, self._images = pictures[: max(1, checked)], pictures[checked:]
        self._calibrated = calibrated(graph_of(source), self._images, source.spec.input.value_range, scheme)

    def all_integer(self, seconds: float = _MOST_SECONDS) -> Quantized:
        """It trains for up to so many seconds, if calibrating is not enough."""
        exact = self._calibrated.graph
        expected = self._outputs(GraphModule(exact))

        def error(quantized: Quantized) -> float:
            return relative_error(self._outputs(Simulation(quantized)), expected)

        corrected = with_biases_corrected(self._calibrated, exact, self._images)
        if seconds <= 0 or (first_error := error(corrected)) <= _GOOD_ENOUGH:
            return corrected
        return min((corrected, trained(corrected, exact, self._images, first_error, seconds)), key=error)

    def candidates(self, write: Callable[[Quantized], bytes]) -> Candidates:
        graph = self._calibrated.graph

        def with_float_layers(count: int) -> tuple[bytes, list[str]]:
            if count == 0:
                return write(self.all_integer()), []
            partly = replace(self._calibrated, float_operators=graph.layers[count])
            return write(with_biases_corrected(partly, graph, self._images)), partly.float_layers

        return len(graph.layers), with_float_layers

    @torch.no_grad()
    def _outputs(self, module: nn.Module) -> np.ndarray:
        batches = (batch.contiguous(memory_format=torch.channels_last) for batch in self._checked.split(_BATCH_SIZE))
        return torch.cat([module(batch) for batch in batches]).numpy()
