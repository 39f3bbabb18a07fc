"""Evening out the ranges of a tensor's channels, which must share one scale (Nagel et al., arXiv 1906.04721).

A channel that one layer writes can be scaled by any positive factor, if the layers that read it undo that and only
ReLU lies between them. The network's function stays as it was.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nas.graphs.operators import INPUT, Graph

_PASS_FACTORS_ON = ("pad", "max_pool", "mean", "add")
_MOST_FACTOR = 32  # a channel that is smaller still is all but dead
# A full convolution's weights for one output share a scale too, so they take on half of the imbalance.
_POWER = {"depthwise": 1.0, "full": 0.5}


def equalised(graph: Graph, peaks: Sequence[np.ndarray]) -> Graph:
    """`peaks` has each tensor's largest magnitudes, by channel."""
    graph = graph.with_feature_factors(np.ones(graph.tensors[graph.features].channels, np.float32))
    for tensors in _free_sets(graph):
        readers = [n for n in graph.layers if graph.operators[n].inputs[0] in tensors]
        is_depthwise = all(graph.operators[n].layer.depthwise for n in readers)  # type: ignore[union-attr]
        peak = np.max([peaks[tensor] / peaks[tensor].max().clip(1e-12) for tensor in tensors], axis=0)
        factors = peak.clip(1 / _MOST_FACTOR) ** -_POWER["depthwise" if is_depthwise else "full"]
        graph = _rescaled(graph, [tensor - 1 for tensor in tensors if tensor - 1 in graph.layers], readers, factors)
        if graph.features in tensors:
            graph = graph.with_feature_factors(factors)
    return graph


def _rescaled(graph: Graph, writers: list[int], readers: list[int], factors: np.ndarray) -> Graph:
    rows = factors[:, None, None, None]
    for number in writers:
        operator = graph.operators[number]
        graph = graph.changed(number, weight=operator.weight * rows, bias=operator.bias * factors)
    for number in readers:
        operator = graph.operators[number]
        assert operator.layer is not None
        graph = graph.changed(number, weight=operator.weight / (rows if operator.layer.depthwise else rows[:, 0]))
    return graph


def _free_sets(graph: Graph) -> list[list[int]]:
    """Sets of tensors whose channels must be scaled alike, and can be."""
    leaders, fixed = list(range(len(graph.tensors))), {INPUT}

    def leader(tensor: int) -> int:
        return tensor if leaders[tensor] == tensor else leader(leaders[tensor])

    for output, operator in enumerate(graph.operators, 1):
        linked: tuple[int, ...] = ()
        if operator.kind in _PASS_FACTORS_ON:
            linked = operator.inputs
        elif operator.kind == "mul":
            linked = operator.inputs[:1]
            fixed.add(operator.inputs[1])  # the gate
        elif not operator.layer:
            fixed |= {*operator.inputs, output}
        if operator.clamp == "relu6":
            fixed.add(output)
        for tensor in linked:
            leaders[leader(tensor)] = leader(output)
    sets = defaultdict(list)
    for tensor in range(len(leaders)):
        sets[leader(tensor)].append(tensor)
    return [tensors for tensors in sets.values() if fixed.isdisjoint(tensors)]
