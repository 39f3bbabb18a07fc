"""A small network whose forward and backward pass stands in for a training step in the trials."""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nas.common.heartbeat import heartbeat
from nas.device import depthwise
from nas.device.depthwise import Kernel

FP32_TOLERANCE = 0.01  # of the largest value. Rounding stays far below this, and a wrong kernel far above
_TIMED_PASSES = 3  # the fastest counts, which leaves out a pass that compiled kernels or was interrupted


class Layer(NamedTuple):
    """A convolution, with batch norm and SiLU. Without `channels` it is depthwise."""

    size: int
    stride: int = 1
    channels: int | None = None


# The kinds and widths of layer in the first half of MobileNetV3-Small.
MOBILE_LAYERS = (
    Layer(3, stride=2, channels=16),
    Layer(1, channels=72),
    Layer(3, stride=2),
    Layer(1, channels=24),
    Layer(1, channels=96),
    Layer(5, stride=2),
    Layer(1, channels=40),
    Layer(1, channels=240),
    Layer(5),
    Layer(1, channels=40),
)


@dataclass(frozen=True)
class TrialNetwork:
    layers: tuple[Layer, ...]
    pictures: Tensor
    weights: tuple[Tensor, ...]

    @classmethod
    @torch.inference_mode(False)
    def random(cls, layers: tuple[Layer, ...], batch_size: int, side: int) -> "TrialNetwork":
        """On the CPU, and the same each time. The caller's random state is left alone."""
        generator, weights, channels = torch.Generator().manual_seed(0), [], 3
        pictures = torch.randn(batch_size, side, side, channels, generator=generator).permute(0, 3, 1, 2)
        for layer in layers:
            inputs = channels if layer.channels else 1
            channels = layer.channels or channels
            weight = torch.randn(channels, inputs, layer.size, layer.size, generator=generator)
            weights.append(weight / math.sqrt(weight[0].numel()))
        return cls(layers, pictures, tuple(weights))

    @torch.inference_mode(False)
    def to(self, device: torch.device, dtype: torch.dtype = torch.float32) -> "TrialNetwork":
        weights = (weight.to(device, dtype, memory_format=torch.channels_last) for weight in self.weights)
        return TrialNetwork(self.layers, self.pictures.to(device, dtype), tuple(weights))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def results(self, kernel: Kernel = depthwise.default) -> tuple[Tensor, ...]:
        """The output, and the gradient of each weight."""
        heartbeat()
        x, weights = self.pictures, [weight.detach().requires_grad_() for weight in self.weights]
        with torch.autocast(x.device.type, enabled=False):  # the caller's would change the precision under trial
            for layer, weight in zip(self.layers, weights, strict=True):
                if layer.channels:
                    x = F.conv2d(x, weight, None, layer.stride, layer.size // 2)
                else:
                    x = kernel(x, weight, layer.stride)
                scale = torch.ones(len(weight), device=x.device)  # in fp32, as in mixed-precision training
                x = F.silu(F.batch_norm(x, None, None, scale, torch.zeros_like(scale), training=True))
            # Any gradient will do that batch norm does not cancel, as it nearly would the output itself.
            return x.detach(), *torch.autograd.grad(x, weights, x.detach().flip(1))

    def seconds(self, kernel: Kernel = depthwise.default) -> float:
        times = []
        for _ in range(_TIMED_PASSES):
            started = time.perf_counter()
            self.results(kernel)[1].sum().item()  # the gradient that is computed last; reading it waits for the device
            times.append(time.perf_counter() - started)
        return min(times)
