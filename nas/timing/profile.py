"""A hardware profile: a table of block times and a regression, which predict step times on any other machine."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer

from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.blocks.block import Block, without_defaults
from nas.common.display import Tabular
from nas.common.errors import UserError, require
from nas.costs.counts import count
from nas.runs.conditions import Conditions, Workload
from nas.timing.stored import StoredProfile
from nas.training.step.memory import estimate_training_bytes

# The first two are the summed times of the blocks with depthwise convolutions, and of those without.
TERMS = ("mbconv_ms", "fused_ms", "blocks", "params", "input_pixels", "stem_outputs", "head_outputs")


def _stored(block: Block) -> list[object]:
    """An expansion of 4 is written as 4.0, as it is read back, so that saving a profile does not change its id."""
    return without_defaults(block._replace(expansion=float(block.expansion)))


class BlockTable:
    def __init__(self, blocks: list[tuple[Block, float]]) -> None:
        self._by_size: dict[Block, dict[int, float]] = defaultdict(dict)
        for block, ms in sorted(blocks):
            self._by_size[block._replace(size=0)][block.size**2] = ms

    def ms(self, block: Block) -> float | None:
        """Linear in pixels between two sizes that were measured. Nothing is extrapolated."""
        known = self._by_size.get(block._replace(size=0))
        if not known or not min(known) <= block.size**2 <= max(known):
            return None
        return known.get(block.size**2) or float(np.interp(block.size**2, list(known), list(known.values())))

    def terms(self, architecture: Architecture, classes: int) -> list[float]:
        """The features whose weighted sum predicts the step time, in the order of TERMS."""
        blocks = architecture.blocks()
        times = [self.ms(block) for block in blocks]
        if None in times:
            raise UserError(describe_block(blocks[times.index(None)]))
        mbconv = sum(ms or 0 for block, ms in zip(blocks, times, strict=True) if registry.work(block).depthwise_macs)
        return [
            mbconv,
            sum(ms or 0 for ms in times) - mbconv,
            len(blocks),
            count(architecture, classes).params,
            architecture.input.height * architecture.input.width,
            math.prod(blocks[0].input_shape),
            architecture.head * math.prod(blocks[-1].output_shape[1:]),
        ]


def describe_block(block: Block) -> str:
    return (
        f"{block.kind} with kernel {block.kernel}, expansion {block.expansion}, stride {block.stride} "
        f"and SE {block.se:g} ({block.activation}{''.join(f', {key} {value}' for key, value in block.extra)}), "
        f"from {block.in_channels} to {block.channels} channels at {block.size} px"
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile(StoredProfile, Tabular):
    KIND, VERSION = "profile", 3  # a block may also list its activation, the choices of its kind and its gate

    space: str
    conditions: Conditions
    workload: Workload
    max_resolution: int  # above the workload's when the scaled family is covered
    ends: list[tuple[int, int, int]]  # the stem channels, stem stride and head width that it was fitted with
    error: float  # mean relative error on the held-out networks
    error_p95: float
    spearman: float | None  # None when the space has too few networks to rank
    held_out: int
    weights: dict[str, float]
    blocks: list[tuple[Annotated[Block, PlainSerializer(_stored)], float]]

    def __post_init__(self) -> None:
        require(set(self.weights) == set(TERMS), f"weights must have the keys {', '.join(TERMS)}")

    @cached_property
    def table(self) -> BlockTable:
        return BlockTable(self.blocks)

    def step_ms(self, architecture: Architecture) -> float:
        stem, low = architecture.stem, self.workload.resolution
        try:
            require(low <= architecture.resolution <= self.max_resolution, f"{architecture.resolution} px")
            require(
                (stem.channels, stem.reduction, architecture.head) in self.ends,
                f"a stem of {stem.channels} channels and stride {stem.reduction} with a head of {architecture.head}",
            )
            terms = self.table.terms(architecture, self.workload.classes)
        except UserError as missing:
            raise self.not_covered(architecture.name, str(missing)) from None
        return sum(self.weights[name] * term for name, term in zip(TERMS, terms, strict=True))

    def not_covered(self, what: str, missing: str) -> UserError:
        return UserError(
            f"the profile (of {self.space} at {self.workload.resolution} px) does not cover {what}: it has no time for "
            f"{missing}. Run `nas profile` on the target with this --space and --resolution; "
            "--family covers scaled sizes"
        )

    def refuse_if_too_large(self, architecture: Architecture) -> None:
        workload, room = replace(self.workload, resolution=architecture.resolution), self.conditions.memory_bytes
        needed = sum(estimate_training_bytes(architecture, workload, self.conditions.precision))
        if needed > room:
            raise MemoryError(f"out of memory on the target: about {needed / 1e9:.1f} GB of its {room / 1e9:.1f} GB")

    def refuse_other_settings(self, **given: object) -> None:
        own = {**vars(self.workload), "precision": self.conditions.precision, "mode": self.conditions.mode}
        for name, value in given.items():
            flag = f"--{name.replace('_', '-')}"
            require(value in (None, "auto", own[name]), f"the profile was made with {flag} {own[name]}, not {value}")

    def _headline(self) -> str:
        return f"{len(self.blocks)} blocks of {self.space} on {self.conditions}, mean error {self.error:.1%}"

    def _rows(self) -> list[dict[str, Any]]:
        return [{**block._asdict(), "ms": ms} for block, ms in self.blocks]
