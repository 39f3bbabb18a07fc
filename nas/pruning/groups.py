"""A network as groups of channels that must be removed together, and the layers between those groups.

A group is a residual path, a block's inner channels, its squeeze-excite's, the head's or the hidden layer's. Groups are
numbered in the parent, which is the network before pruning, so a pruned network is just a width for each of them.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.blocks.block import SE, Block, Conv, Layers, strided
from nas.blocks.choices import MAX_EXPANSION
from nas.blocks.kind import DescribedKind
from nas.blocks.work import Work, total, work_of
from nas.common.errors import UserError
from nas.costs.built_in import RAM
from nas.costs.formulas import rough_cost

# ONNX Runtime pads widths to this on AVX-512, and its fast int8 depthwise kernel needs it.
MULTIPLE = 16
LEAST_WIDTH = 8  # for a limit that multiples of 16 cannot meet
PICTURE, OUTPUTS = 0, 1  # the two groups that are never pruned
_PEAK_POWER = 8.0
_RAM_OF_A_CHANNEL = 8  # bytes, for its multiplier
Widths = Sequence[int]


class Layer(NamedTuple):
    name: str  # of its module in the network
    shape: Conv | SE  # in the parent. A linear layer is a 1 × 1 convolution here
    inputs: int
    outputs: int  # a squeeze-excite gives its inputs back, so for one this is the group of its own narrow layer
    sides: tuple[int, int]  # of its input
    needs: int = PICTURE  # the layer goes when this group has no channel left


class _BlockGroups(NamedTuple):
    inputs: int
    inner: int | None
    squeezed: int | None
    outputs: int


@dataclass(frozen=True)
class Groups:
    parent: Architecture
    widths: list[int]  # in the parent
    layers: list[Layer]
    removable: dict[int, str]  # the inner group of each block that can go altogether, and that block's module
    blocks: list[list[_BlockGroups]]  # by stage

    @classmethod
    def of(cls, parent: Architecture, classes: int) -> "Groups":
        groups = cls(parent, [parent.input.channels, classes], [], {}, [])
        ends = parent.ends
        path = groups._add_conv("stem", ends.stem, PICTURE, parent.input.shape[1:])
        for stage, blocks in enumerate(parent.blocks_by_stage()):
            groups.blocks.append([])
            for number, block in enumerate(blocks):
                groups.blocks[-1].append(groups._add_block(f"stages.{stage}.{number}", block, path))
                path = groups.blocks[-1][-1].outputs
        if ends.head:
            path = groups._add_conv("head", ends.head, path, parent.blocks()[-1].output_shape[1:])
        if ends.hidden:
            path = groups._add_conv("hidden.0", Conv(ends.pooled, ends.hidden), path, (1, 1))
        groups.layers.append(Layer("classifier", Conv(ends.features, classes), path, OUTPUTS, (1, 1)))
        return groups

    def _new_group(self, width: int) -> int:
        self.widths.append(width)
        return len(self.widths) - 1

    def _add_conv(self, name: str, conv: Conv, inputs: int, sides: tuple[int, int]) -> int:
        self.layers.append(Layer(name, conv, inputs, self._new_group(conv.channels), sides))
        return self.layers[-1].outputs

    def _add_block(self, name: str, block: Block, inputs: int) -> _BlockGroups:
        layers, sides = _layers_of(block), block.input_shape[1:]
        adds_input = block.may_add_input and layers.may_skip
        outputs = inputs if adds_input else self._new_group(block.channels)
        *first, last = (layer for layer in layers.branch.values() if isinstance(layer, Conv) and not layer.depthwise)
        inner = self._new_group(first[0].channels) if first else None
        # A network needs a stage, so its first block always stays.
        needs = inner if inner and adds_input and name != "stages.0.0" else PICTURE
        if needs != PICTURE:
            self.removable[needs] = name
        if layers.shortcut:
            self.layers.append(Layer(f"{name}.shortcut", layers.shortcut, inputs, outputs, sides))
        current, squeezed = inputs, None
        for part, layer in layers.branch.items():
            if isinstance(layer, SE):
                squeezed = self._new_group(layer.squeezed)
                self.layers.append(Layer(f"{name}.branch.{part}", layer, current, squeezed, sides, needs))
                continue
            written = current
            if not layer.depthwise:
                written = outputs if layer is last or inner is None else inner
            self.layers.append(Layer(f"{name}.branch.{part}", layer, current, written, sides, needs))
            current, sides = written, (strided(sides[0], layer.stride), strided(sides[1], layer.stride))
        return _BlockGroups(inputs, inner, squeezed, outputs)

    @property
    def prunable(self) -> range:
        return range(OUTPUTS + 1, len(self.widths))

    def work(self, widths: np.ndarray) -> Work:
        """For each column of widths, whose rows are the groups. It is far quicker than building the architectures."""
        parts = []
        for layer in self.layers:
            inputs, outputs = widths[layer.inputs], widths[layer.outputs]
            if isinstance(layer.shape, SE):
                shape: Conv | SE = layer.shape._replace(channels=inputs, squeezed=outputs)
            else:
                shape = layer.shape._replace(in_channels=inputs, channels=outputs)
            is_there = widths[layer.needs] > 0
            parts.append(Work(*(amount * is_there for amount in work_of([shape], *layer.sides))))
        return total(parts)

    def rough_costs(self, names: Iterable[str], widths: np.ndarray) -> dict[str, Any]:
        """In proportion to each named cost, for each column of widths."""
        work = self.work(widths)
        return {name: self._rough_ram(widths) if name == RAM else rough_cost(name, work) for name in names}

    def _rough_ram(self, widths: np.ndarray) -> Any:
        """The peak is softened, so that a layer near it also counts, and the peak does not hop between two."""
        powers, channels = 0.0, 0
        for layer in (layer for layer in self.layers if isinstance(layer.shape, Conv)):
            is_there, stride = widths[layer.needs] > 0, getattr(layer.shape, "stride", 1)
            taken = widths[layer.inputs] * math.prod(layer.sides)
            given = widths[layer.outputs] * math.prod(layer.sides) / stride**2
            alive = taken + (
                np.maximum(taken, given) if stride > 1 else given
            )  # a strided layer's input is padded first
            powers, channels = powers + is_there * alive**_PEAK_POWER, channels + is_there * widths[layer.outputs]
        return powers ** (1 / _PEAK_POWER) + _RAM_OF_A_CHANNEL * channels

    def architecture(self, widths: Widths) -> Architecture:
        parent, stages = self.parent, []
        widths = [int(width) for width in widths]
        for stage, blocks, owns in zip(parent.stages, parent.blocks_by_stage(), self.blocks, strict=True):
            kept = [
                (widths[own.outputs], _pruned_values(values, block, own, widths))
                for values, block, own in zip(stage.values_by_block(), blocks, owns, strict=True)
                if own.inner is None or widths[own.inner] > 0
            ]
            # A stage has one width, so it is split where blocks without a skip have come to differ.
            for number, (width, alike) in enumerate(groupby(kept, key=itemgetter(0))):
                part = stage.with_blocks([values for _, values in alike])
                stages.append(replace(part, channels=width, stride=1 if number else stage.stride))
        written = {layer.name: widths[layer.outputs] for layer in self.layers}
        return replace(
            parent,
            name="" if parent.name == parent.id else parent.name,
            stem=replace(parent.stem, channels=written["stem"]),
            stages=tuple(stages),
            head=written.get("head", 0),
            hidden=written.get("hidden.0", 0),
        )

    def smallest(self) -> Architecture:
        """The end of pruning."""
        widths = list(self.widths)
        for group in self.prunable:
            widths[group] = 0 if group in self.removable else min(widths[group], LEAST_WIDTH)
        return self.architecture(widths)

    def sample(self, rng: random.Random) -> Architecture:
        """A network such as pruning leaves, for timing."""
        widths, share = list(self.widths), rng.uniform(0.15, 0.9)
        for group in self.prunable:
            wanted = MULTIPLE * round(widths[group] * share * rng.uniform(0.4, 1.6) / MULTIPLE)
            is_dropped = group in self.removable and rng.random() > 1.5 * share
            widths[group] = 0 if is_dropped else min(widths[group], max(MULTIPLE, wanted))
        return self.architecture(widths)


def without_hidden_layer(network: Architecture) -> Architecture:
    """That layer holds a third of a MobileNet's parameters, and made no difference to a probe."""
    return replace(network, hidden=0) if network.head else network


def _layers_of(block: Block) -> Layers:
    kind = registry.find(block.kind)
    if not isinstance(kind, DescribedKind):
        raise UserError(f"the block {kind.name} is a module of your own, so its channels cannot be pruned")
    return kind.layers(block)


def _pruned_values(values: dict[str, Any], block: Block, own: _BlockGroups, widths: Widths) -> dict[str, Any]:
    """A block's values in its stage, with the widths that ratios would get wrong."""
    pruned = {key: value for key, value in values.items() if key != "skip"}
    if own.inner is not None:
        pruned["inner"] = widths[own.inner]
        if registry.find(block.kind).has_expansion:  # for display, and for the layers that scaling adds
            pruned["expansion"] = min(MAX_EXPANSION, max(1, round(widths[own.inner] / widths[own.inputs], 2)))
    if own.squeezed is not None:
        pruned["squeezed"] = widths[own.squeezed]
    would_gain_skip = own.inputs != own.outputs and block.stride == 1 and widths[own.inputs] == widths[own.outputs]
    if would_gain_skip:
        pruned["skip"] = False
    return pruned
