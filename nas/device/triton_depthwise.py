"""Depthwise convolution in Triton, for channels_last tensors, with a stride of 1 or 2 and "same" padding.

Every size is a run-time argument, so the kernels are compiled once and serve all networks.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = {"TILE_PIXELS": 64, "TILE_CHANNELS": 32}
_MAX_SPLITS = 128  # of the weight gradient's sum over pixels
# Triton would otherwise compile a variant for each size that is 1 or a multiple of 16.
_SIZES = ["pixels", "height", "width", "source_height", "source_width", "vectors", "kernel", "stride"]


@triton.jit(do_not_specialize=_SIZES)
def convolve(  # type: ignore[no-untyped-def]
    source, weight, target, pixels, height, width, source_height, source_width, vectors, kernel, stride,
    TRANSPOSED: tl.constexpr, VECTOR: tl.constexpr, TILE_PIXELS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Fills one tile of `target`. Transposed, it turns the output's gradient into the input's."""
    channels = vectors * VECTOR  # a product, so that the compiler knows that rows are aligned
    pixel = tl.program_id(0) * TILE_PIXELS + tl.arange(0, TILE_PIXELS)
    channel = tl.program_id(1) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS)
    image, row, column = pixel // (height * width), pixel // width % height, pixel % width
    total = tl.zeros((TILE_PIXELS, TILE_CHANNELS), tl.float32)
    for tap in range(kernel * kernel):
        down, across = tap // kernel - kernel // 2, tap % kernel - kernel // 2
        if TRANSPOSED:
            on_grid = (((row - down) | (column - across)) & (stride - 1)) == 0
            y, x = (row - down) >> (stride - 1), (column - across) >> (stride - 1)
            inside = (pixel < pixels) & on_grid
        else:
            y, x = row * stride + down, column * stride + across
            inside = pixel < pixels
        inside = inside & (y >= 0) & (y < source_height) & (x >= 0) & (x < source_width)
        start = ((image * source_height + y) * source_width + x).to(tl.int64) * channels
        values = tl.load(source + start[:, None] + channel[None, :], inside[:, None] & (channel < channels)[None, :], 0)
        factors = tl.load(weight + channel * kernel * kernel + tap, channel < channels, 0)
        total += values.to(tl.float32) * factors.to(tl.float32)[None, :]
    places = target + pixel.to(tl.int64)[:, None] * channels + channel[None, :]
    tl.store(places, total.to(target.dtype.element_ty), (pixel < pixels)[:, None] & (channel < channels)[None, :])


@triton.jit(do_not_specialize=_SIZES)
def weight_gradient(  # type: ignore[no-untyped-def]
    source, gradient, sums, pixels, height, width, source_height, source_width, vectors, kernel, stride,
    VECTOR: tl.constexpr, TILE_PIXELS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Sums one tap's gradient over a share of the pixels. Atomic adds would make the result vary between runs."""
    channels, split, tap = vectors * VECTOR, tl.program_id(2), tl.program_id(0)
    channel = tl.program_id(1) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS)
    down, across = tap // kernel - kernel // 2, tap % kernel - kernel // 2
    total = tl.zeros((TILE_PIXELS, TILE_CHANNELS), tl.float32)
    for first in range(split * TILE_PIXELS, pixels, tl.num_programs(2) * TILE_PIXELS):
        pixel = first + tl.arange(0, TILE_PIXELS)
        image, y, x = (
            pixel // (height * width),
            pixel // width % height * stride + down,
            pixel % width * stride + across,
        )
        inside = (pixel < pixels) & (y >= 0) & (y < source_height) & (x >= 0) & (x < source_width)
        mask = inside[:, None] & (channel < channels)[None, :]
        start = ((image * source_height + y) * source_width + x).to(tl.int64) * channels
        values = tl.load(source + start[:, None] + channel[None, :], mask, 0)
        incoming = tl.load(gradient + pixel.to(tl.int64)[:, None] * channels + channel[None, :], mask, 0)
        total += values.to(tl.float32) * incoming.to(tl.float32)
    tl.store(sums + (split * channels + channel) * kernel * kernel + tap, tl.sum(total, 0), channel < channels)


def _arguments(source: Tensor, target: Tensor, kernel: int, stride: int) -> dict[str, int]:
    images, channels, height, width = target.shape
    vector = 1 if channels % 8 else 8
    sizes = (images * height * width, height, width, *source.shape[2:], channels // vector, kernel, stride)
    return {**dict(zip(_SIZES, sizes, strict=True)), "VECTOR": vector, **_TILE}


def _tiles(tensor: Tensor) -> tuple[int, int]:
    channels = tensor.shape[1]
    return triton.cdiv(tensor.numel() // channels, _TILE["TILE_PIXELS"]), triton.cdiv(channels, _TILE["TILE_CHANNELS"])


def _convolve(source: Tensor, weight: Tensor, size: list[int], stride: int, transposed: bool) -> Tensor:
    target = source.new_empty(len(source), *size, len(weight)).permute(0, 3, 1, 2)
    arguments = _arguments(source, target, weight.shape[-1], stride)
    convolve[_tiles(target)](source, weight.contiguous(), target, TRANSPOSED=transposed, **arguments)
    return target


def forward(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    return _convolve(x, weight, [triton.cdiv(side, stride) for side in x.shape[2:]], stride, transposed=False)


def gradients(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    grad, kernel = grad.contiguous(memory_format=torch.channels_last), weight.shape[-1]
    pixel_tiles, channel_tiles = _tiles(grad)
    sums = x.new_empty(min(pixel_tiles, _MAX_SPLITS), *weight.shape, dtype=torch.float32)
    weight_gradient[kernel**2, channel_tiles, len(sums)](x, grad, sums, **_arguments(x, grad, kernel, stride))
    return _convolve(grad, weight, list(x.shape[2:]), stride, transposed=True), sums.sum(0).to(weight.dtype)
