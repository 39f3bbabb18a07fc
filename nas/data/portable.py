"""Examples in a form that can be sent to another process."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nas.data.dataset import Examples
from nas.data.pictures.cache import Decoded
from nas.data.resized import Resized


@dataclass(frozen=True)
class _InFile:
    path: str

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._pixels[rows])


def memory_mapped(examples: Examples) -> Examples:
    """Every process maps the one cache file. Without a cache, each decodes as it reads."""
    if isinstance(examples.store, Decoded) and isinstance(examples.store.pixels, np.memmap):
        return replace(examples, store=_InFile(str(examples.store.pixels.filename)))
    if isinstance(examples.store, Resized):
        return replace(examples, store=replace(examples.store, larger=memory_mapped(examples.store.larger)))
    return examples


def in_memory(examples: Examples) -> Examples:
    rows = np.arange(len(examples))
    return replace(examples, store=examples.read(rows), rows=rows)
