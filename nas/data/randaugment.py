"""RandAugment on a batch of floats in 0..1, with two of 16 operations drawn for each sample.

Magnitudes are on the scale of EfficientNetV2's code, where 10 means 30° of rotation and there is no cap.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

LAYERS = 2
_GREY = 0.5
_COLOUR_OPERATIONS = 10  # the first so many of OPERATIONS

# An operation takes the images, and a strength for each: ±magnitude/10, of shape (N, 1, 1, 1).
Operation = Callable[[Tensor, Tensor], Tensor]


def randaugment(images: Tensor, magnitude: float, with_colour: bool = True) -> Tensor:
    """Each layer splits the batch at random into equal groups, one per operation, so tensor shapes stay fixed."""
    count, device = len(images), images.device
    operations = OPERATIONS if with_colour else (*[_unchanged] * _COLOUR_OPERATIONS, *OPERATIONS[_COLOUR_OPERATIONS:])
    group_size = math.ceil(count / len(operations))
    slots = group_size * len(operations)
    for _ in range(LAYERS):
        order = torch.rand(slots, device=device).argsort()
        groups = images.index_select(0, order % count).split(group_size)  # spare slots hold copies, dropped below
        strengths = ((torch.rand(slots, 1, 1, 1, device=device) < 0.5) * 2.0 - 1).mul(magnitude / 10).split(group_size)
        done = torch.cat([operation(*inputs) for operation, *inputs in zip(operations, groups, strengths, strict=True)])
        images = done.index_select(0, order.argsort()[:count])
        images = images.clamp_(0, 1) if with_colour else images
    return images


def _unchanged(images: Tensor, _: Tensor) -> Tensor:
    return images


def luma(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def _enhance(images: Tensor, degenerate: Tensor, strength: Tensor) -> Tensor:
    return degenerate + (1 + 0.9 * strength).clamp(min=0.1) * (images - degenerate)


def brightness(images: Tensor, strength: Tensor) -> Tensor:
    return _enhance(images, torch.zeros_like(strength), strength)


def colour(images: Tensor, strength: Tensor) -> Tensor:
    return _enhance(images, luma(images), strength)


def contrast(images: Tensor, strength: Tensor) -> Tensor:
    return _enhance(images, luma(images).mean((1, 2, 3), keepdim=True), strength)


def sharpness(images: Tensor, strength: Tensor) -> Tensor:
    smooth = images.clone()
    smooth[..., 1:-1, 1:-1] = (9 * F.avg_pool2d(images, 3, 1) + 4 * images[..., 1:-1, 1:-1]) / 13
    return _enhance(images, smooth, strength)


def autocontrast(images: Tensor, _: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) / (high - low).clamp(min=1e-6), images)


def equalize(images: Tensor, _: Tensor) -> Tensor:
    levels = (images * 255).round().clamp(0, 255).long().flatten(2)
    histogram = images.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, torch.ones_like(images).flatten(2))
    step = ((levels.shape[2] - histogram.gather(2, levels.amax(2, keepdim=True))) / 255).floor()
    table = ((histogram.cumsum(2) - histogram + (step / 2).floor()) / step.clamp(min=1)).floor().clamp(max=255)
    return torch.where(step[..., None] > 0, table.gather(2, levels).view(images.shape) / 255, images)


def invert(images: Tensor, _: Tensor) -> Tensor:
    return 1 - images


def posterize(images: Tensor, strength: Tensor) -> Tensor:
    level = 2 ** (4 * strength.abs()).round().clamp(max=6)
    return ((images * 255).round() / level).floor() * level / 255


def solarize(images: Tensor, strength: Tensor) -> Tensor:
    return torch.where(images >= 1 - strength.abs() / 3, 1 - images, images)


def solarize_add(images: Tensor, strength: Tensor) -> Tensor:
    return torch.where(images < _GREY, images + strength.abs() * 110 / 255, images)


def box_mask(images: Tensor, share_of_side: Tensor | float) -> Tensor:
    """A box about a random centre in each image, cut off at the edges."""
    centres = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    columns, rows = (
        ((torch.arange(side, device=images.device) + 0.5) / side - centre).abs() < share_of_side / 2
        for side, centre in zip((images.shape[3], images.shape[2]), centres, strict=True)
    )
    return columns & rows.transpose(2, 3)


def cutout(images: Tensor, share_of_side: Tensor | float) -> Tensor:
    return images.masked_fill(box_mask(images, share_of_side), _GREY)


def warp(
    images: Tensor, entries: dict[tuple[int, int], Tensor], sides: list[int] | None = None, padding: str = "zeros"
) -> Tensor:
    """Affine warp. `entries` overrides elements of the 2 × 3 identity matrix. The default padding is grey."""
    count, device = len(images), images.device
    matrix = torch.eye(2, 3, device=device).repeat(count, 1, 1)
    for (row, column), values in entries.items():
        matrix[:, row, column] = values.flatten()
    rows, columns = ((2 * torch.arange(side, device=device) + 1) / side - 1 for side in sides or images.shape[2:])
    x, y, offset = matrix[:, None, None].unbind(-1)
    grid = x * columns[:, None] + (y * rows[:, None, None] + offset)
    if padding != "zeros":
        return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)
    return F.grid_sample(images - _GREY, grid, align_corners=False) + _GREY


def rotate(images: Tensor, strength: Tensor) -> Tensor:
    ratio = images.shape[3] / images.shape[2]
    angle = strength * math.radians(30) / max(ratio, 1 / ratio)  # a full turn would swing a strip's ends out of view
    cos, sin = angle.cos(), angle.sin()
    return warp(images, {(0, 0): cos, (0, 1): -sin / ratio, (1, 0): sin * ratio, (1, 1): cos})


def _shear_or_move(entry: tuple[int, int], factor: float) -> Operation:
    return lambda images, strength: warp(images, {entry: factor * strength})


OPERATIONS: tuple[Operation, ...] = (
    autocontrast,
    equalize,
    invert,
    posterize,
    solarize,
    solarize_add,
    colour,
    contrast,
    brightness,
    sharpness,
    rotate,
    _shear_or_move((0, 1), 0.3),
    _shear_or_move((1, 0), 0.3),
    _shear_or_move((0, 2), 2 * 0.3),  # the official 100 px is 0.3 of V2-S's training size
    _shear_or_move((1, 2), 2 * 0.3),
    lambda images, strength: cutout(images, 0.27 * strength.abs()),
)
