"""RandAugment on a batch of floats in 0..1, with two of 16 operations drawn for each sample.

Magnitudes are on the scale of EfficientNetV2's code, where 10 means 30° of rotation and there is no cap.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

LAYERS = 2
_GREY = 0.5
_OPERATIONS = 16


class _Constants(NamedTuple):
    """All that follows from the magnitude. The pictures of each operation take the two signs in turn."""

    factors: Tensor  # of the enhancements
    tables: Tensor  # for each picture of the pointwise operations, what each of the 256 levels becomes
    levels: Tensor
    matrices: Tensor  # for each picture that is warped


@cache
def _constants(magnitude: float, group_size: int, ratio: float, device: torch.device) -> _Constants:
    strength, levels = torch.tensor([magnitude, -magnitude]).repeat(group_size // 2) / 10, torch.arange(256.0)
    tables = [each(levels / 255, strength[:, None]).expand(group_size, 256) for each in _POINTWISE]
    angle = strength * math.radians(30) / max(ratio, 1 / ratio)  # a full turn would swing a strip's ends out of view
    turn = {(0, 0): angle.cos(), (0, 1): -angle.sin() / ratio, (1, 0): angle.sin() * ratio, (1, 1): angle.cos()}
    # The official shift of 100 px is 0.3 of V2-S's training size, and a picture is 2 wide here.
    moves = [{(0, 1): 0.3 * strength}, {(1, 0): 0.3 * strength}, {(0, 2): 0.6 * strength}, {(1, 2): 0.6 * strength}]
    matrices = torch.cat([affine(entries) for entries in (turn, *moves)])
    parts = (_factor(strength).view(-1, 1, 1, 1), torch.cat(tables)[:, None], levels, matrices)
    return _Constants(*(part.to(device) for part in parts))


def randaugment(images: Tensor, magnitude: float, with_colour: bool = True) -> Tensor:
    """Each layer splits the batch at random into equal groups, one per operation, so tensor shapes stay fixed."""
    count, size = len(images), 2 * math.ceil(len(images) / (2 * _OPERATIONS))
    constants = _constants(magnitude, size, images.shape[3] / images.shape[2], images.device)
    orders = torch.rand(LAYERS, size * _OPERATIONS, device=images.device).argsort()
    boxes = box_mask(images[:1].expand(LAYERS * size, -1, -1, -1), 0.027 * magnitude).split(size)
    for sources, places, box in zip(orders % count, orders.argsort(), boxes, strict=True):
        # Spare slots hold copies, which are dropped below.
        recoloured, warped, erased = images.index_select(0, sources).split([10 * size, 5 * size, size])
        done = _recoloured(recoloured, constants) if with_colour else [recoloured]
        done += [F.grid_sample(warped - _GREY, grid(constants.matrices, warped.shape[2:]), align_corners=False) + _GREY]
        images = torch.cat([*done, erased.masked_fill_(box, _GREY)]).index_select(0, places[:count])
        images = images.clamp_(0, 1) if with_colour else images
    return images


def _recoloured(images: Tensor, constants: _Constants) -> list[Tensor]:
    """The first six groups, which are equalised or changed pointwise, share one lookup."""
    size = len(constants.factors)
    looked_up, *others, stretched = images.split([6 * size, size, size, size, size])
    levels = (looked_up * 255).round_().clamp_(0, 255).long().flatten(2)
    tables = torch.cat([_equalising(levels[:size], constants.levels), constants.tables.expand(-1, images.shape[1], -1)])
    enhanced = [torch.lerp(base(own), own, constants.factors) for base, own in zip(_BASES, others, strict=True)]
    return [tables.gather(2, levels).view(looked_up.shape), *enhanced, autocontrast(stretched)]


def luma(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    return (0.299 * images[:, :1]).add_(images[:, 1:2], alpha=0.587).add_(images[:, 2:], alpha=0.114)


def _mean_luma(images: Tensor) -> Tensor:
    return luma(images).mean((1, 2, 3), keepdim=True)


def _smoothed(images: Tensor) -> Tensor:
    smooth = images.clone()
    smooth[..., 1:-1, 1:-1].lerp_(F.avg_pool2d(images, 3, 1), 9 / 13)
    return smooth


def _factor(strength: Tensor) -> Tensor:
    return (1 + 0.9 * strength).clamp(min=0.1)


def brightness(images: Tensor, strength: Tensor) -> Tensor:
    return images * _factor(strength)


def jitter(images: Tensor, amount: float) -> Tensor:
    """Brightness, colour and contrast, each by a factor that is drawn for each picture."""
    for base in (torch.zeros_like, luma, _mean_luma):
        factors = images.new_empty(len(images), 1, 1, 1).uniform_(1 - amount, 1 + amount)
        images = torch.lerp(base(images), images, factors).clamp_(0, 1)
    return images


def autocontrast(images: Tensor) -> Tensor:
    low = images.amin((2, 3), keepdim=True)
    span = images.amax((2, 3), keepdim=True) - low
    return torch.where(span > 0, (images - low) / span, images)


def _equalising(levels: Tensor, every_level: Tensor) -> Tensor:
    """Each channel's table, as Pillow makes it."""
    histogram = every_level.new_zeros(*levels.shape[:2], 256).scatter_add_(
        2, levels, every_level[1].expand(levels.shape)
    )
    step = (levels.shape[2] - histogram.gather(2, levels.amax(2, keepdim=True))) // 255
    table = (histogram.cumsum(2) - histogram + step // 2) // step
    return torch.where(step > 0, table, every_level) / 255


def invert(images: Tensor, _: Tensor) -> Tensor:
    return 1 - images


def posterize(images: Tensor, strength: Tensor) -> Tensor:
    level = 2 ** (4 * strength.abs()).round().clamp(max=6)
    return ((images * 255).round() / level).floor() * level / 255


def solarize(images: Tensor, strength: Tensor) -> Tensor:
    return torch.where(images >= 1 - strength.abs() / 3, 1 - images, images)


def solarize_add(images: Tensor, strength: Tensor) -> Tensor:
    return torch.where(images < _GREY, images + strength.abs() * 110 / 255, images)


# Each takes values, and a strength of ±magnitude / 10.
_POINTWISE = (invert, posterize, solarize, solarize_add, brightness)
_BASES = (luma, _mean_luma, _smoothed)  # what colour, contrast and sharpness move a picture away from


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


def affine(entries: dict[tuple[int, int], Tensor]) -> Tensor:
    """For each picture, the 2 × 3 identity matrix with these elements replaced."""
    first = next(iter(entries.values()))
    matrices = torch.eye(2, 3, device=first.device).repeat(len(first), 1, 1)
    for (row, column), values in entries.items():
        matrices[:, row, column] = values
    return matrices


def grid(matrices: Tensor, sides: Sequence[int]) -> Tensor:
    """Where each pixel of the output is sampled from."""
    rows, columns = (torch.linspace(1 / side - 1, 1 - 1 / side, side, device=matrices.device) for side in sides)
    x, y, offset = matrices[:, None, None].unbind(-1)
    return torch.addcmul(torch.addcmul(offset, y, rows[:, None, None]), x, columns[:, None])
