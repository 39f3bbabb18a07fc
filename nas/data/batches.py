"""Batches of uint8 pictures on the device: resident there when they fit, otherwise streamed with prefetching."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import psutil
import torch
from torch import Tensor

from nas.data.dataset import Examples
from nas.pulse import pulse

Batch = tuple[Tensor, Tensor]  # N × 3 × H × W uint8 in channels_last order, and N labels

_RESIDENT_SHARE = 0.25  # of free memory; training needs the rest
_PREFETCH = 4
_UPLOAD_ROWS = 2048


class Batches:
    def __init__(self, examples: Examples, device: torch.device, resident: bool | None = None) -> None:
        self.examples = examples
        self.device = device
        self.labels = torch.tensor(examples.labels, device=device)
        self._pixels = self._upload() if (self._fits() if resident is None else resident) else None

    def __len__(self) -> int:
        return len(self.examples)

    def _fits(self) -> bool:
        if self.device.type == "cuda":
            free = torch.cuda.mem_get_info(self.device)[0]
        else:  # there may be a worker for each core, all asking at once
            free = psutil.virtual_memory().available // (psutil.cpu_count() or 1)
        return len(self) * 3 * self.examples.size**2 < _RESIDENT_SHARE * free

    def _upload(self) -> Tensor:
        size = self.examples.size
        pixels = torch.empty(len(self), size, size, 3, dtype=torch.uint8, device=self.device)
        for start in range(0, len(self), _UPLOAD_ROWS):
            pulse()
            positions = np.arange(start, min(start + _UPLOAD_ROWS, len(self)))
            pixels[start : start + len(positions)] = torch.from_numpy(self.examples.read(positions))
        return pixels

    def shuffled(
        self, batch_size: int, steps: int, seed: int | list[int], balanced: bool = False, part: int = 0, parts: int = 1
    ) -> Iterator[Batch]:
        """One of `parts` equal parts of `steps` batches. Epochs run into each other, so there is never a short one."""
        rng, needed = np.random.default_rng(seed), batch_size * steps
        if balanced:
            weights = 1 / np.bincount(self.examples.labels)[self.examples.labels]
            order = rng.choice(len(self), needed, p=weights / weights.sum())
        else:
            order = np.concatenate([rng.permutation(len(self)) for _ in range(-(-needed // len(self)))])[:needed]
        return self._serve(order.reshape(steps, parts, batch_size // parts)[:, part].ravel(), batch_size // parts)

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        return self._serve(np.arange(len(self)), batch_size)

    def _serve(self, order: np.ndarray, batch_size: int) -> Iterator[Batch]:
        on_device = torch.from_numpy(order).to(self.device).split(batch_size)
        if self._pixels is not None:
            pictures: Iterator[Tensor] = (self._pixels.index_select(0, positions) for positions in on_device)
        else:
            pictures = self._stream(np.split(order, range(batch_size, len(order), batch_size)))
        for batch, positions in zip(pictures, on_device, strict=False):
            pulse()
            yield batch.permute(0, 3, 1, 2), self.labels[positions]

    def _stream(self, batches: list[np.ndarray]) -> Iterator[Tensor]:
        def upload(read: Future[np.ndarray]) -> Tensor:
            # Pinned here, not in the reading thread: a CUDA call from there would break a graph capture.
            batch = torch.from_numpy(read.result())
            return batch.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else batch

        with ThreadPoolExecutor(2) as pool:
            ahead: deque[Future[np.ndarray]] = deque()
            for positions in batches:
                ahead.append(pool.submit(self.examples.read, positions))
                if len(ahead) > _PREFETCH:
                    yield upload(ahead.popleft())
            yield from map(upload, ahead)
