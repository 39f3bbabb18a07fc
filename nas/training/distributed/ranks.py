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

from nas.common.errors import require
from nas.common.progress import log
from nas.data.examples import Examples
from nas.device.selection import choose_device, without_mps
from nas.training.distributed.torchrun import under_torchrun

T = TypeVar("T")
_TIMEOUT = timedelta(hours=2)  # one node may decode for much longer than another


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1
    device: str | None = None

    @property
    def is_main(self) -> bool:
        """Only rank 0 writes files and logs."""
        return self.rank == 0

    def shard(self, examples: Examples) -> Examples:
        """Shards may differ in length: padding them would count some pictures twice."""
        return examples.part(slice(self.rank, None, self.world_size))

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Every rank gets rank 0's value."""
        box = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def broadcast_buffers(self, model: torch.nn.Module) -> None:
        """Each process has batch-norm statistics of its own, and rank 0's are the ones that are saved."""
        for buffer in model.buffers() if self.world_size > 1 else ():
            distributed.broadcast(buffer, 0)


SINGLE_PROCESS = Ranks()


@contextmanager
def process_group(device: str | None) -> Iterator[Ranks]:
    if not under_torchrun():
        yield Ranks(device=device)
        return
    chosen = choose_device(without_mps(device, "cannot train under torchrun"))
    if chosen.type == "cuda":
        require(":" not in str(device), "under torchrun each process takes its own GPU, so use --device cuda")
        chosen = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(chosen)
    is_ours, level = not distributed.is_initialized(), log.level
    if is_ours:
        backend = "nccl" if chosen.type == "cuda" and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
    ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), str(chosen))
    log.setLevel(level if ranks.is_main else logging.ERROR)
    try:
        yield ranks
        ranks.broadcast(None)  # nobody returns before the model is written
    finally:
        log.setLevel(level)
    # Not after an error: it would wait for the other ranks, which are waiting for this one. torchrun ends them.
    if is_ours:
        distributed.destroy_process_group()
