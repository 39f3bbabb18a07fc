"""Batches of pictures on the device: resident there when they fit, otherwise streamed with prefetching."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import psutil
import torch
from torch import Tensor

from nas.common.heartbeat import heartbeat
from nas.data.examples import Examples
from nas.device.memory import available_bytes

Batch = tuple[Tensor, Tensor]  # N × C × H × W in channels_last order, as uint8 or at full depth, and N labels

PADDING = -1  # the label of the samples that pad the last batch

_RESIDENT_SHARE = 0.25  # of free memory; training needs the rest
_MOST_COUNTED_FREE = 2**32  # on a CPU, where streaming from the cache is nearly as fast
_PREFETCH = 4
_MOST_PINNED = 8  # batches. Each stays pinned until it is copied, and the host could run a whole epoch ahead
_UPLOAD_ROWS = 2048


class Batches:
    def __init__(self, examples: Examples, device: torch.device, resident: bool | None = None) -> None:
        self.examples = examples
        self.device = device
        self.labels = torch.tensor(examples.labels, device=device)
        if resident is None:
            resident = self._fits()
        self._pixels = self._upload() if resident else None

    def __len__(self) -> int:
        return len(self.examples)

    def _fits(self) -> bool:
        if self.device.type == "cuda":
            free = torch.cuda.mem_get_info(self.device)[0]
        else:  # there may be a worker for each core, all asking at once
            free = min(_MOST_COUNTED_FREE, available_bytes() // (psutil.cpu_count() or 1))
        return len(self) * self.examples.shape.bytes < _RESIDENT_SHARE * free

    def _upload(self) -> Tensor:
        dtype = getattr(torch, self.examples.shape.pixels.dtype)
        pixels = torch.empty(len(self), *self.examples.input.stored_shape, dtype=dtype, device=self.device)
        for start in range(0, len(self), _UPLOAD_ROWS):
            heartbeat()
            positions = np.arange(start, min(start + _UPLOAD_ROWS, len(self)))
            pixels[start : start + len(positions)] = torch.from_numpy(self.examples.read(positions))
        return pixels

    def shuffled(
        self,
        batch_size: int,
        steps: int,
        seed: int | list[int],
        balanced: bool = False,
        part: int = 0,
        parts: int = 1,
        numbered: bool = False,
    ) -> Iterator[Batch]:
        """`steps` full batches, which may span epochs. Each is split into `parts` shards, and `part` is yielded.

        If `numbered`, the pictures' positions come in place of their labels.
        """
        rng, needed = np.random.default_rng(seed), batch_size * steps
        if balanced:
            labels, classes, counts = np.unique(self.examples.labels, return_inverse=True, return_counts=True)
            # Pictures without a label are not a class, and keep their own share.
            weights = np.where(labels < 0, 1, counts[labels >= 0].mean() / counts)[classes]
            order = rng.choice(len(self), needed, p=weights / weights.sum())
        else:
            order = np.concatenate([rng.permutation(len(self)) for _ in range(-(-needed // len(self)))])[:needed]
        order = order.reshape(steps, parts, batch_size // parts)[:, part].ravel()
        positions = torch.from_numpy(order).to(self.device)
        return self._serve(order, positions, positions if numbered else self.labels[positions], batch_size // parts)

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        """The last batch is padded to full size, since each new shape makes the device choose its kernels again."""
        padding = -len(self) % batch_size
        order = np.arange(len(self) + padding).clip(max=len(self) - 1)
        positions = torch.arange(len(order), device=self.device).clamp_(max=len(self) - 1)  # avoids a host sync
        labels = torch.cat([self.labels, self.labels.new_full((padding, *self.labels.shape[1:]), PADDING)])
        return self._serve(order, positions, labels, batch_size)

    def _serve(self, order: np.ndarray, positions: Tensor, labels: Tensor, batch_size: int) -> Iterator[Batch]:
        """`positions` is `order` on the device."""
        if self._pixels is not None:
            pictures: Iterator[Tensor] = (self._pixels.index_select(0, part) for part in positions.split(batch_size))
        else:
            pictures = self._stream(np.split(order, range(batch_size, len(order), batch_size)))
        for batch, batch_labels in zip(pictures, labels.split(batch_size), strict=False):
            heartbeat()
            yield batch.permute(0, 3, 1, 2), batch_labels

    def _stream(self, batches: list[np.ndarray]) -> Iterator[Tensor]:
        copied: deque[torch.cuda.Event] = deque()

        def upload(read: Future[np.ndarray]) -> Tensor:
            batch = torch.from_numpy(read.result())
            if self.device.type != "cuda":
                return batch.to(self.device)
            if len(copied) == _MOST_PINNED:
                copied.popleft().synchronize()
            # Pinned here, not in the reading thread: a CUDA call from there would break a graph capture.
            batch = batch.pin_memory().to(self.device, non_blocking=True)
            copied.append(torch.cuda.Event())
            copied[-1].record()
            return batch

        with ThreadPoolExecutor(2) as pool:
            ahead: deque[Future[np.ndarray]] = deque()
            for positions in batches:
                ahead.append(pool.submit(self.examples.read, positions))
                if len(ahead) > _PREFETCH:
                    yield upload(ahead.popleft())
            yield from map(upload, ahead)
