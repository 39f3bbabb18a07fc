"""The processes that torchrun starts to train one model together. Without torchrun there is just one."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from nas.data.dataset import Examples
from nas.device.selection import choose_device
from nas.errors import require
from nas.launch import under_torchrun
from nas.progress import log

T = TypeVar("T")
_TIMEOUT = timedelta(hours=2)  # one node may decode for much longer than another


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1
    device: str | None = None

    @property
    def leads(self) -> bool:
        """The first alone writes and speaks."""
        return self.own == 0

    def shard(self, examples: Examples) -> Examples:
        """Shards may differ in length: padding them would count some pictures twice."""
        return examples.part(slice(self.own, None, self.count))

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def copy_buffers_from_leader(self, model: torch.nn.Module) -> None:
        """Each process has batch-norm statistics of its own, and the leader's are the ones that are saved."""
        for buffer in model.buffers() if self.count > 1 else ():
            distributed.broadcast(buffer, 0)


ALONE = Ranks()


@contextmanager
def joined(device: str | None) -> Iterator[Ranks]:
    if not under_torchrun():
        yield Ranks(device=device)
        return
    chosen = choose_device(device)
    require(chosen.type != "mps", "--device mps cannot train under torchrun. Run `nas train` by itself")
    if chosen.type == "cuda":
        require(":" not in str(device), "under torchrun each process takes its own GPU, so use --device cuda")
        chosen = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(chosen)
    is_ours, level = not distributed.is_initialized(), log.level
    if is_ours:
        backend = "nccl" if chosen.type == "cuda" and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
    ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), str(chosen))
    log.setLevel(level if ranks.leads else logging.ERROR)
    try:
        yield ranks
        ranks.from_leader(None)  # nobody returns before the model is written
    finally:
        log.setLevel(level)
    # Not after an error: it would wait for the other ranks, which are waiting for this one. torchrun ends them.
    if is_ours:
        distributed.destroy_process_group()
