"""Quantising without training: equalising the channels, choosing each tensor's range, and correcting the biases."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nas.export.graph_module import GraphModule, unclamped
from nas.export.quantizing.equalising import equalised
from nas.export.quantizing.simulation import Simulation, on_grid
from nas.graphs.operators import INPUT, Graph
from nas.graphs.quantized import Grid, Quantized, Scheme

_MOST_VALUES = 100_000_000  # in all the tensors of the pictures that it looks at
_FEWEST_PICTURES, _MOST_PICTURES = 16, 128
_CLIPPINGS = (1, 0.8, 0.65, 0.5, 0.4, 0.3, 0.2)  # shares of a tensor's whole range
_SAMPLED_VALUES = 50_000  # of a tensor, on which those are tried
_SPARE = 1.1  # other pictures reach a little further
_OUTPUT_SPARE = 1.25  # an output must not be clipped
_ALIKE_MEANS = 0.1  # of the input's range
_FINEST_SHARE = 1 / 128  # of the range of an operator's other tensors. XNNPACK allows 1 / 256


@torch.no_grad()
def calibrated(graph: Graph, images: Tensor, value_range: tuple[float, float], scheme: Scheme) -> Quantized:
    """The result's graph still computes in float what this one does. `images` are NCHW."""
    sample = calibration_sample(graph, images)
    graph = _with_one_mean(graph, Grid.covering(*value_range))
    peaks = [each.abs().transpose(0, 1).flatten(1).amax(1).numpy() for each in GraphModule(graph).tensors(sample)]
    graph = equalised(graph, peaks)
    ranges = np.array([_best_range(values) for values in GraphModule(graph).tensors(sample)])
    ranges[INPUT] = value_range
    if (mean := graph.operators[0].bias) is not None and len(mean) == 1:  # so that subtracting it rounds nothing
        ranges[1] = np.array([min(0, value_range[0]), value_range[1]]) + mean[0]
    outputs = torch.cat([GraphModule(graph)(batch) for batch in images[: 4 * len(sample)].split(len(sample))])
    low, high = float(outputs.min()), float(outputs.max())
    spare = (_OUTPUT_SPARE - 1) * (high - low) / 2
    ranges[-2:] = low - spare, high + spare
    return Quantized(graph, _with_scales_alike(graph, ranges), scheme)


def calibration_sample(graph: Graph, images: Tensor) -> Tensor:
    count = np.clip(_MOST_VALUES // sum(sides.values for sides in graph.tensors), _FEWEST_PICTURES, _MOST_PICTURES)
    return images[:count].contiguous(memory_format=torch.channels_last)


def _with_one_mean(graph: Graph, input: Grid) -> Graph:
    """Subtracting one number is far faster than one for each channel. The stem's bias takes up what is left.

    That changes only the padding, from the channel's mean to one that is near it.
    """
    shift, stem = graph.operators[0].bias, graph.layers[0]
    weight, bias = graph.operators[stem].weight, graph.operators[stem].bias
    assert shift is not None and weight is not None and bias is not None
    if np.ptp(shift) > _ALIKE_MEANS * 255 * input.scale:
        return graph
    common = np.round(shift.mean(keepdims=True) / input.scale) * np.float32(input.scale)
    return graph.changed(0, bias=common).changed(stem, bias=bias + weight.sum((2, 3)) @ (shift - common))


def _best_range(values: Tensor) -> tuple[float, float]:
    """The one with the least squared error, which clips rare large values if that makes the others finer."""
    low, high = _SPARE * float(values.min()), _SPARE * float(values.max())
    flat = values.permute(0, 2, 3, 1).flatten() if values.ndim == 4 else values.flatten()
    # Every value that might be clipped counts. A sample stands for the rest, whose error is all from rounding.
    is_large = (flat > min(_CLIPPINGS) * high) | (flat < min(_CLIPPINGS) * low)
    large, step = flat[is_large], 1 + len(flat) // _SAMPLED_VALUES | 1
    sample = flat[::step][~is_large[::step]]

    def error(share: float) -> float:
        grid = Grid.covering(share * low, share * high)
        return float(
            (on_grid(large, grid) - large).square().sum() + step * (on_grid(sample, grid) - sample).square().sum()
        )

    share = min(_CLIPPINGS, key=error)
    return share * low, share * high


def _with_scales_alike(graph: Graph, ranges: np.ndarray) -> np.ndarray:
    """Runtimes refuse an operator whose scales are far apart, as those of a dead layer are, or crash on it."""
    ranges = np.column_stack([ranges[:, 0].clip(max=0), ranges[:, 1].clip(min=0)])

    def widen(tensor: int, least: float) -> None:
        ranges[tensor, 1] = max(ranges[tensor, 1], ranges[tensor, 0] + least)

    for _ in range(2):  # widening an addend affects the other operators that read it
        for output, operator in enumerate(graph.operators, 1):
            taken = np.ptp(ranges[list(operator.inputs)], axis=1)
            if operator.weight is not None:  # a sum of products has no finer steps than this
                widen(output, taken[0] * np.abs(operator.weight).max() / 127)
            else:
                widen(output, _FINEST_SHARE * taken.max())
            for tensor in operator.inputs if operator.kind == "add" else ():
                widen(tensor, _FINEST_SHARE * np.ptp(ranges[output]))
    return ranges


@torch.no_grad()
def with_biases_corrected(quantized: Quantized, exact: Graph, images: Tensor) -> Quantized:
    """Rounding shifts each channel's mean. Layer by layer, its bias is moved to give the float graph's mean again."""
    sample, graph = calibration_sample(exact, images), quantized.graph
    reference, simulation = GraphModule(exact), Simulation(quantized)
    wanted, found = reference.tensors(sample), [on_grid(sample, simulation.grids[INPUT])]
    for number, operator in enumerate(graph.operators):
        values = simulation.before_rounding(number, found)
        if operator.layer:
            expected = unclamped(operator, [wanted[operator.inputs[0]]], *reference.constants(number))
            correction = (expected - values).mean((0, 2, 3))
            values, graph = (
                values + correction[:, None, None],
                graph.changed(number, bias=operator.bias + correction.numpy()),
            )
        found.append(simulation.rounded(number, values))
    return replace(quantized, graph=graph)
