"""Examples at another size than the one that they were decoded to."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional as F

from nas.data.examples import Examples
from nas.data.pictures.pixels import RESIZE_FILTER, Shape


@dataclass(frozen=True)
class Resized:
    larger: Examples
    sides: tuple[int, int]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pictures = torch.from_numpy(self.larger.read(rows)).permute(0, 3, 1, 2)
        pictures = F.interpolate(pictures, self.sides, mode=RESIZE_FILTER, antialias=True)
        return pictures.permute(0, 2, 3, 1).contiguous().numpy()


def resized(examples: Examples, shape: Shape) -> Examples:
    shape = shape._replace(pixels=examples.shape.pixels)
    return replace(examples, store=Resized(examples, shape.input.shape[1:]), rows=np.arange(len(examples)), shape=shape)
