"""Depthwise convolutions whose gradients stay on oneDNN's fast CPU kernels.

oneDNN falls back to reference code, 10 to 100 times slower, for the input gradient of a strided bf16 depthwise
convolution, and for the weight gradient when the kernel is wider than 3 or larger than the feature map.
Both gradients can be written with the cases that it does accelerate.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

_FAST_WIDTH = 3


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        return _input_gradient(grad, x, weight, ctx.stride), _weight_gradient(grad, x, weight, ctx.stride), None


def _input_gradient(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """A forward convolution, with the kernel turned round, of the gradient spread back over the input's grid."""
    if stride > 1:
        spread = torch.zeros_like(x)
        spread[:, :, ::stride, ::stride] = grad
        grad = spread
    return F.conv2d(grad, weight.flip(2, 3), None, 1, weight.shape[-1] // 2, groups=len(weight))


def _weight_gradient(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Three kernel columns at a time, each strip from its own shifted and padded view of the input."""
    channels, _, kernel, _ = weight.shape
    pad, strip = kernel // 2, (channels, 1, kernel, _FAST_WIDTH)
    if kernel == _FAST_WIDTH and min(x.shape[2:]) >= kernel:
        return conv2d_weight(x, strip, grad, stride, pad, groups=channels)
    result = torch.empty_like(weight)
    for start in range(0, kernel, _FAST_WIDTH):
        first = min(start, kernel - _FAST_WIDTH)
        shifted = F.pad(x, (pad - first, first + _FAST_WIDTH - 1 - pad, pad, pad))
        result[..., first : first + _FAST_WIDTH] = conv2d_weight(shifted, strip, grad, stride, groups=channels)
    return result


class _FastDepthwiseConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_grad_enabled() or x.device.type != "cpu" or min(x.shape[2:]) < self.kernel_size[0] // 2:
            return super().forward(x)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        return _Depthwise.apply(x.to(dtype), self.weight.to(dtype), self.stride[0])


def speed_up_depthwise(model: nn.Module) -> None:
    """Switch every ordinary depthwise convolution over, in place. Weights and their names stay as they are."""
    for conv in model.modules():
        if type(conv) is nn.Conv2d and _is_ordinary_depthwise(conv):
            conv.__class__ = _FastDepthwiseConv


def _is_ordinary_depthwise(conv: nn.Conv2d) -> bool:
    kernel, stride = conv.kernel_size[0], conv.stride[0]
    return (
        1 < conv.groups == conv.in_channels == conv.out_channels
        and kernel >= _FAST_WIDTH
        and kernel % 2 == 1
        and (conv.kernel_size, conv.stride, conv.padding) == ((kernel,) * 2, (stride,) * 2, (kernel // 2,) * 2)
        and (conv.dilation, conv.padding_mode, conv.bias is None) == ((1, 1), "zeros", True)
    )
