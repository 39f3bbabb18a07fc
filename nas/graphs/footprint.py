"""The memory and the storage that a network takes on a microcontroller, as an all-integer LiteRT file."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.graphs.layers import can_write, weight_shape
from nas.graphs.operators import Graph, network_graph

_ALIGNMENT = 16
# TFLite Micro's own records in the arena, on a 64-bit machine. On a 32-bit one they are smaller.
_ARENA_BYTES = {"fixed": 1300, "operator": 180, "layer": 66, "channel": 8}
_LOADING_BYTES = {"layer": 2000, "channel": 8, "tensor": 76}
# In the file, each channel has a bias, and a scale and a zero point for both that and its weights.
_FILE_BYTES = {"fixed": 3200, "operator": 190, "layer": 250, "channel": 28}
_BYTES_OF_A_CLASS = 48  # that are allowed for its name, which the file holds twice


class _Buffer(NamedTuple):
    size: int
    first: int  # the operators between which it is needed
    last: int


def ram_kb(network: Architecture, classes: int) -> float:
    """TFLite Micro's arena."""
    graph = _graph(network, classes)
    working = max(_planned_bytes(_buffers(graph)), _bytes_while_loading(graph))
    return (working + _bookkeeping(graph, _ARENA_BYTES)) / 1000


def flash_kb(network: Architecture, classes: int) -> float:
    """The file."""
    graph = _graph(network, classes)
    weights = sum(math.prod(weight_shape(operator.layer)) for operator in graph.operators if operator.layer)
    return (weights + _bookkeeping(graph, _FILE_BYTES) + _BYTES_OF_A_CLASS * classes) / 1000


def long_names_kb(names: Sequence[str]) -> float:
    """What these names of classes add to flash_kb(), if they are longer than it allows for."""
    stored = len("\n".join(names).encode()) + len(json.dumps(json.dumps(list(names))))
    return max(0, stored - _BYTES_OF_A_CLASS * len(names)) / 1000


def _graph(network: Architecture, classes: int) -> Graph:
    require(can_write(network), "RAM and flash are known only for networks of the built-in blocks")
    return network_graph(network, classes)


def _bookkeeping(graph: Graph, sizes: dict[str, int]) -> int:
    channels = sum(graph.operators[number].sides.channels for number in graph.layers)
    counts = {"fixed": 1, "operator": len(graph.operators), "layer": len(graph.layers), "channel": channels}
    return sum(sizes[name] * count for name, count in counts.items())


def _bytes_while_loading(graph: Graph) -> int:
    """It prepares each layer, and then plans the buffers, in the part of the arena that the buffers later take."""
    widest = max(graph.operators[number].sides.channels for number in graph.layers)
    tensors = len(graph.tensors) + 2 * len(graph.layers)  # with each layer's weights and biases
    return max(_LOADING_BYTES["layer"] + _LOADING_BYTES["channel"] * widest, _LOADING_BYTES["tensor"] * tensors)


def _buffers(graph: Graph) -> list[_Buffer]:
    last_use = {tensor: number for number, operator in enumerate(graph.operators) for tensor in operator.inputs}
    end = len(graph.operators) - 1
    buffers = [_Buffer(sides.values, max(0, n - 1), last_use.get(n, end)) for n, sides in enumerate(graph.tensors)]
    # A mean is summed in 32 bits.
    buffers += [_Buffer(4 * each.sides.values, n, n) for n, each in enumerate(graph.operators) if each.kind == "mean"]
    return [buffer._replace(size=_ALIGNMENT * math.ceil(buffer.size / _ALIGNMENT)) for buffer in buffers]


def _planned_bytes(buffers: list[_Buffer]) -> int:
    """As its greedy planner does: largest first, each in the first gap that is free for its whole life."""
    placed: list[tuple[int, _Buffer]] = []
    for buffer in sorted(buffers, key=lambda each: each.size)[::-1]:  # of equal ones, the later goes first
        offset = 0
        for start, other in sorted(
            each for each in placed if each[1].first <= buffer.last and buffer.first <= each[1].last
        ):
            if start - offset >= buffer.size:
                break
            offset = max(offset, start + other.size)
        placed.append((offset, buffer))
    return max(offset + buffer.size for offset, buffer in placed)
