"""Augmentation of a whole batch on its device, drawn per sample, with fixed shapes and no host synchronisation."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    size: int  # of the output
    flip: bool = True
    shift: float = 0.125  # the furthest a picture moves, in whole pixels, as a share of its side


def augment(pictures: Tensor, settings: Augmentation) -> Tensor:
    """uint8 pictures to floats in 0..1."""
    return _shift_and_flip(pictures, settings).float().div_(255)


def _shift_and_flip(pictures: Tensor, settings: Augmentation) -> Tensor:
    """One gather of whole pixels, so nothing is blurred. What comes in at an edge is its reflection."""
    count, _, side, _ = pictures.shape
    device, reach = pictures.device, round(settings.shift * side)
    lines = torch.arange(side, device=device) + torch.randint(-reach, reach + 1, (2, count, 1), device=device)
    rows, columns = (side - 1) - (side - 1 - lines.abs()).abs()
    if settings.flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    starts = (torch.arange(count, device=device)[:, None] * side + rows) * side
    pixels = pictures.permute(0, 2, 3, 1).reshape(-1, 3)
    return (
        pixels.index_select(0, (starts[:, :, None] + columns[:, None, :]).flatten())
        .view(count, side, side, 3)
        .permute(0, 3, 1, 2)
    )
