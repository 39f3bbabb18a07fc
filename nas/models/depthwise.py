"""Switching a model's depthwise convolutions to one of the kernels in nas.device.depthwise."""

import torch
from torch import Tensor, nn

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


def use_depthwise_kernel(model: nn.Module, name: str) -> None:
    """In place. Weights and their names stay as they are."""
    for conv in model.modules():
        if type(conv) in (nn.Conv2d, _DepthwiseConv) and _is_ordinary_depthwise(conv):  # type: ignore[arg-type]
            conv.__class__ = _DepthwiseConv
            vars(conv).update(kernel_name=name, kernel_device=next(conv.parameters()).device.type)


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
