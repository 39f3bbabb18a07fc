"""Ways to compute a depthwise convolution. Each takes the input, the weight and a stride, and pads to "same"."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

Kernel = Callable[[Tensor, Tensor, int], Tensor]

Gradients = Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]  # of the input and the weight
_FAST_WIDTH = 3


def default(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """What PyTorch picks, which on a GPU is cuDNN."""
    return F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))


def onednn(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Keeps the gradients on oneDNN's fast CPU kernels.

    oneDNN falls back to generic code, 10 to 100 times slower, for the input gradient of a strided bf16 depthwise
    convolution, and for the weight gradient when the kernel is wider than 3 or larger than the feature map.
    Both gradients can be written with the cases that it does accelerate.
    """
    if not torch.is_grad_enabled() or min(x.shape[2:]) < weight.shape[-1] // 2:
        return default(x, weight, stride)
    return _Depthwise.apply(x, weight, stride, default, _onednn_gradients)


def shifted(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """One multiply-add over all channels for each position in the kernel. It needs no convolution library."""
    wide = torch.promote_types(x.dtype, torch.float32)  # a running sum in bf16 would be rounded at every position
    y = _Depthwise.apply(x.to(wide), weight.to(wide), stride, _shifted_forward, _shifted_gradients)
    return y.to(x.dtype)


def native(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """PyTorch's own CUDA kernel. It is precompiled, but takes NCHW tensors only, so they are converted both ways."""
    y = _Depthwise.apply(x.contiguous(), weight, stride, _without_cudnn()(default), _native_gradients)
    return y.contiguous(memory_format=torch.channels_last)


def triton(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    from nas.device.triton_depthwise import forward, gradients  # not every build of torch comes with Triton

    return _Depthwise.apply(x.contiguous(memory_format=torch.channels_last), weight, stride, forward, gradients)


GPU_KERNELS: dict[str, Kernel] = {"cudnn": default, "triton": triton, "native": native}
KERNELS: dict[str, Kernel] = {"default": default, "onednn": onednn, "shifted": shifted, **GPU_KERNELS}


@contextmanager
def _without_cudnn() -> Iterator[None]:
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


class _Depthwise(torch.autograd.Function):
    """A convolution by one function, whose gradients come from another."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, convolve: Kernel, gradients: Gradients) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.gradients = stride, gradients
        return convolve(x, weight, stride)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.gradients(grad, *ctx.saved_tensors, ctx.stride), None, None, None


@_without_cudnn()  # PyTorch chooses a backend again in the backward pass
def _native_gradients(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    geometry = ([stride] * 2, [weight.shape[-1] // 2] * 2, [1, 1], False, [0, 0], len(weight))
    gradients = torch.ops.aten.convolution_backward(grad.contiguous(), x, weight, None, *geometry, [True, True, False])
    return gradients[0].contiguous(memory_format=torch.channels_last), gradients[1]


def _shifted_forward(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    windows, factors = _windows(_padded(x, weight), weight, stride), _factors(weight)
    y = windows[0] * factors[0]
    for window, factor in zip(windows[1:], factors[1:], strict=True):
        y.addcmul_(window, factor)
    return y


def _shifted_gradients(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Written out, since autograd would make a whole tensor of zeros for each window."""
    grad, padded = grad.contiguous(memory_format=torch.channels_last), _padded(x, weight)
    sums = [(window * grad).sum((0, 2, 3)) for window in _windows(padded, weight, stride)]
    padded_grad, pad = torch.zeros_like(padded), weight.shape[-1] // 2
    for window, factor in zip(_windows(padded_grad, weight, stride), _factors(weight), strict=True):
        window.addcmul_(grad, factor)
    return padded_grad[:, :, pad:-pad, pad:-pad], torch.stack(sums, dim=1).view_as(weight)


def _padded(x: Tensor, weight: Tensor) -> Tensor:
    return F.pad(x, [weight.shape[-1] // 2] * 4).contiguous(memory_format=torch.channels_last)


def _windows(padded: Tensor, weight: Tensor, stride: int) -> list[Tensor]:
    """For each position in the kernel, row by row, a view of the values that it multiplies."""
    size = weight.shape[-1]
    height, width = (side - size + 1 for side in padded.shape[2:])
    return [
        padded[:, :, row : row + height : stride, column : column + width : stride]
        for row in range(size)
        for column in range(size)
    ]


def _factors(weight: Tensor) -> Tensor:
    """For each position in the kernel, its channels' weights. They lie side by side, so that the loop is vectorised."""
    return weight.flatten(1).T.contiguous()[:, :, None, None]


def _onednn_gradients(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    grad = grad.contiguous(memory_format=torch.channels_last)
    return _input_gradient(grad, x, weight, stride), _weight_gradient(grad, x, weight, stride)


def _input_gradient(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Computed as a forward convolution of the zero-upsampled gradient with the flipped kernel."""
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
