"""Augmentation of a whole batch on its device, drawn per sample, with fixed shapes and no host synchronisation."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from nas.data.augmentation import randaugment


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    size: int  # the output's short side
    flip: bool = True
    shift: float = 0.125  # the furthest a picture moves, in whole pixels, as a share of its side
    min_area: float = 1.0  # below 1, random resized crops take the place of shifts
    jitter: float = 0.0
    randaugment: float = 0.0
    cutout: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0


def as_float(pictures: Tensor) -> Tensor:
    """8-bit pictures as floats in 0..1. Deeper ones are floats already, in their own units."""
    return pictures.float().div_(255) if pictures.dtype == torch.uint8 else pictures


def augment(pictures: Tensor, settings: Augmentation) -> Tensor:
    # Only photos get colour changes: in scientific pictures, the pixel values are the measurement itself.
    is_photo = pictures.dtype == torch.uint8 and pictures.shape[1] in (1, 3)
    if settings.min_area < 1:
        # grid_sample does not antialias, so first shrink until a typical crop has about the output's size.
        typical = round(settings.size / math.sqrt((1 + settings.min_area) / 2))
        images = as_float(resize(pictures, min(typical, *pictures.shape[2:])))
        images = _crop_and_flip(images, _sides(pictures, settings.size), settings)
    else:
        images = as_float(_shift_and_flip(resize(pictures, settings.size), settings))
    if settings.jitter and is_photo:
        images = randaugment.jitter(images, settings.jitter)
    # RandAugment and cutout fill with 0.5. Pictures that are not photos are offset, so that the fill is their mean.
    offset = (
        None if is_photo or not (settings.randaugment or settings.cutout) else images.mean((2, 3), keepdim=True) - 0.5
    )
    images = images if offset is None else images - offset
    if settings.randaugment:
        images = randaugment.randaugment(images, settings.randaugment, is_photo)
    if settings.cutout:
        images = randaugment.cutout(images, settings.cutout)
    return (images if offset is None else images + offset).contiguous(memory_format=torch.channels_last)


def _sides(pictures: Tensor, size: int) -> list[int]:
    return [round(side * size / min(pictures.shape[2:])) for side in pictures.shape[2:]]


def resize(pictures: Tensor, size: int) -> Tensor:
    """To this short side. It is antialiased, and keeps the type and the aspect ratio."""
    if min(pictures.shape[2:]) == size:
        return pictures
    if pictures.dtype == torch.uint8 and not pictures.is_cpu:  # only the CPU has a uint8 kernel
        return resize(pictures.float(), size).round_().byte()
    return F.interpolate(pictures, _sides(pictures, size), mode="bilinear", antialias=True)


def mix(images: Tensor, labels: Tensor, settings: Augmentation) -> tuple[Tensor, Tensor, Tensor]:
    """Mixup and CutMix. Returns the mixed images, their partners' labels, and each image's own weight (lambda).

    With both mixup and CutMix on, half of the batch gets each.
    """
    count = len(images)
    if not settings.cutmix:
        blended = count
    elif settings.mixup:
        blended = count // 2
    else:
        blended = 0
    others, kept, parts = images.roll(1, 0), [], []
    if blended:
        kept.append(_beta(settings.mixup, blended, images.device))
        parts.append(torch.lerp(others[:blended], images[:blended], kept[0]))
    if blended < count:
        pasted = randaugment.box_mask(
            images[blended:], (1 - _beta(settings.cutmix, count - blended, images.device)).sqrt()
        )
        parts.append(torch.where(pasted, others[blended:], images[blended:]))
        kept.append(1 - pasted.float().mean((1, 2, 3), keepdim=True))
    return torch.cat(parts).contiguous(memory_format=torch.channels_last), labels.roll(1, 0), torch.cat(kept).flatten()


def _beta(alpha: float, count: int, device: torch.device) -> Tensor:
    concentration = torch.full((count, 1, 1, 1), alpha, device=device)
    return torch.distributions.Beta(concentration, concentration, validate_args=False).sample()  # validation would sync


def _crop_and_flip(images: Tensor, sides: list[int], settings: Augmentation) -> Tensor:
    area, aspect, x, y, flip_draw = torch.rand(5, len(images), device=images.device)
    area, aspect = settings.min_area + area * (1 - settings.min_area), (4 / 3) ** (2 * aspect - 1)
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    entries = {
        (0, 0): torch.where(flip_draw < 0.5, -width, width) if settings.flip else width,
        (1, 1): height,
        (0, 2): (2 * x - 1) * (1 - width),
        (1, 2): (2 * y - 1) * (1 - height),
    }
    grid = randaugment.grid(randaugment.affine(entries), sides)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _shift_and_flip(pictures: Tensor, settings: Augmentation) -> Tensor:
    """Shift by whole pixels in one gather, so nothing is blurred. Edges are reflection-padded."""
    count, channels, height, width = pictures.shape
    device, reach = pictures.device, round(settings.shift * min(height, width))
    shifts = torch.randint(-reach, reach + 1, (2, count, 1), device=device)
    rows, columns = (
        last - (last - (torch.arange(last + 1, device=device) + shift).abs()).abs()
        for last, shift in zip((height - 1, width - 1), shifts, strict=True)
    )
    if settings.flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    starts = (torch.arange(count, device=device)[:, None] * height + rows) * width
    pixels = pictures.permute(0, 2, 3, 1).reshape(-1, channels)
    moved = pixels.index_select(0, (starts[:, :, None] + columns[:, None, :]).flatten())
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)
