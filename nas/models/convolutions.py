"""Switching a model's convolutions to the kernels that are fast and right on its device."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.device.depthwise import KERNELS


class _DepthwiseConv(nn.Conv2d):
    kernel_name: str
    kernel_device: str

    def forward(self, x: Tensor) -> Tensor:
        device = x.device.type
        if device != self.kernel_device:  # the model has been moved since
            return super().forward(x)
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        return KERNELS[self.kernel_name](x.to(dtype), self.weight.to(dtype), self.stride[0])


class _GuardedConv(nn.Conv2d):
    """In bf16, oneDNN gives a strided convolution over a 1 × 1 map a garbage weight gradient."""

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] > 1 or x.shape[3] > 1:
            return super().forward(x)
        return F.conv2d(x, self.weight, self.bias, 1, self.padding, self.dilation, self.groups)  # the same one output


def adapt_convolutions(model: nn.Module, depthwise_kernel: str | None) -> None:
    """In place, for the device that it is on. Weights and their names stay as they are."""
    for conv in (each for each in model.modules() if isinstance(each, nn.Conv2d)):
        device, is_padded = conv.weight.device.type, conv.padding == tuple(side // 2 for side in conv.kernel_size)
        if depthwise_kernel and type(conv) in (nn.Conv2d, _DepthwiseConv) and _is_ordinary_depthwise(conv):
            conv.__class__ = _DepthwiseConv
            vars(conv).update(kernel_name=depthwise_kernel, kernel_device=device)
        elif device == "cpu" and type(conv) is nn.Conv2d and max(conv.stride) > 1 and is_padded:
            conv.__class__ = _GuardedConv


def _is_ordinary_depthwise(conv: nn.Conv2d) -> bool:
    kernel, stride = conv.kernel_size[0], conv.stride[0]
    return (
        1 < conv.groups == conv.in_channels == conv.out_channels
        and kernel >= 3
        and stride <= 2
        and kernel % 2 == 1
        and (conv.kernel_size, conv.stride, conv.padding) == ((kernel,) * 2, (stride,) * 2, (kernel // 2,) * 2)
        and (conv.dilation, conv.padding_mode, conv.bias is None) == ((1, 1), "zeros", True)
    )
