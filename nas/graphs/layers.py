"""Writing one of our networks straight from its layers, as a runtime's graph. It takes milliseconds, and no torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from nas.architecture.value import USUAL_EPSILON, Architecture
from nas.blocks import registry
from nas.blocks.block import SE, Block, Conv
from nas.blocks.kind import DescribedKind

Weights = Mapping[str, np.ndarray]  # by the names in the network's state_dict


def weight_shape(layer: Conv) -> tuple[int, int, int, int]:
    return layer.channels, 1 if layer.depthwise else layer.in_channels, layer.kernel, layer.kernel


def folded(weights: Weights, name: str, layer: Conv, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """A layer's weight and bias as a convolution's, with any batch norm folded in."""
    if f"{name}.weight" in weights:
        return weights[f"{name}.weight"].reshape(weight_shape(layer)), weights[f"{name}.bias"]
    gain, bias, mean, variance = (
        weights[f"{name}.bn.{key}"] for key in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / np.sqrt(variance.astype(float) + epsilon)
    weight = weights[f"{name}.conv.weight"] * scale[:, None, None, None]
    return weight.astype(np.float32), (bias - mean * scale).astype(np.float32)


def is_described(block: Block) -> bool:
    return isinstance(registry.find(block.kind), DescribedKind)


def can_write(network: object) -> bool:
    """Other networks, and the user's own blocks, have to be traced by torch."""
    return isinstance(network, Architecture) and all(map(is_described, network.blocks()))


class LayerWriter(ABC):
    """Each method adds operators, and gives the name of their output. `name` is a layer's in the state_dict."""

    padding, epsilon = "symmetric", USUAL_EPSILON  # the network's

    def pads_as_tensorflow(self, layer: Conv) -> bool:
        """Without a stride, the two kinds of padding are the same."""
        return self.padding == "same" and layer.stride > 1

    @abstractmethod
    def normalise(self, mean: Sequence[float], std: Sequence[float]) -> str: ...

    @abstractmethod
    def conv(self, x: str, layer: Conv, name: str) -> str: ...

    @abstractmethod
    def squeeze_excite(self, x: str, layer: SE, name: str) -> str: ...

    @abstractmethod
    def sum(self, x: str, y: str, activation: str | None) -> str: ...

    @abstractmethod
    def max_pool(self, x: str) -> str: ...

    @abstractmethod
    def global_pool(self, x: str) -> str: ...

    @abstractmethod
    def linear(self, x: str, layer: Conv, name: str) -> str: ...

    def block(self, x: str, block: Block, name: str) -> str:
        kind, y = registry.find(block.kind), x
        assert isinstance(kind, DescribedKind)
        layers = kind.layers(block)
        for part, layer in layers.branch.items():
            path = f"{name}.branch.{part}"
            y = self.conv(y, layer, path) if isinstance(layer, Conv) else self.squeeze_excite(y, layer, path)
        if not (layers.shortcut or (block.may_add_input and layers.may_skip)):
            return y
        skip = self.conv(x, layers.shortcut, f"{name}.shortcut") if layers.shortcut else x
        return self.sum(y, skip, layers.activation)

    def network(self, network: Architecture, classes: int, mean: Sequence[float], std: Sequence[float]) -> str:
        self.padding, self.epsilon = network.padding, network.batch_norm_epsilon
        x = self.conv(self.normalise(mean, std), (ends := network.ends).stem, "stem")
        x = self.max_pool(x) if ends.max_pool else x
        for stage, blocks in enumerate(network.blocks_by_stage()):
            for number, block in enumerate(blocks):
                x = self.block(x, block, f"stages.{stage}.{number}")
        x = self.global_pool(self.conv(x, ends.head, "head") if ends.head else x)
        if ends.hidden:
            x = self.linear(x, Conv(ends.pooled, ends.hidden, activation=ends.activation), "hidden.0")
        return self.linear(x, Conv(ends.features, classes), "classifier")
