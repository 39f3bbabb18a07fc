"""A latency profile: times of blocks and of whole networks, from which any network's latency is predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer

from nas.architecture.value import Architecture
from nas.blocks import registry
from nas.blocks.block import Block, without_defaults
from nas.blocks.work import Work
from nas.common.display import Tabular
from nas.common.errors import require
from nas.common.files import omitting_defaults
from nas.costs.counts import count, work_of_ends
from nas.costs.regression import fit_weights
from nas.runs.conditions import Serving, Workload
from nas.timing.stored import StoredProfile

FILE_NAME = "latency-profile.json"  # in a run's folder
_PRIOR_STRENGTH = 0.1
_CACHE_SIZES = np.array([6e4, 2.5e5, 1e6, 4e6])  # possible CPU cache sizes, in parameters; the fit weighs them


def _stored(block: Block) -> list[object]:
    return without_defaults(block._replace(expansion=float(block.expansion), se=float(block.se)), always=11)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What is to be timed. The first network is the space's baseline, and the last `held_out` are not fitted to."""

    space: str
    classes: int
    held_out: int
    networks: list[Architecture]
    blocks: list[Annotated[Block, PlainSerializer(_stored)]]
    donor: str | None = None  # whose cuts the space holds
    pruned: tuple[Architecture, ...] = ()  # of that donor, with untimed blocks. The second half is not fitted to
    _serialise = omitting_defaults("donor", "pruned")

    @property
    def subjects(self) -> list[tuple[Architecture | Block, int]]:
        """In the order of their times, each with its classes."""
        subjects: list[Architecture | Block] = [*self.networks, *self.blocks, *self.pruned]
        return [(each, self.classes) for each in subjects]


@dataclass(frozen=True, kw_only=True, repr=False)
class LatencyProfile(Manifest, StoredProfile, Tabular):
    KIND, VERSION = "latency-profile", 3  # adds the pruned networks

    serving: Serving
    ms: list[float]  # in the order of `subjects`

    def __post_init__(self) -> None:
        is_whole = len(self.ms) == len(self.subjects) and min(self.ms, default=0) > 0
        require(is_whole and bool(self.blocks) and self.held_out < len(self.networks), "some of its times are missing")

    def __call__(self, network: Architecture, workload: Workload) -> float:
        return self.latency_ms(network, workload.classes)

    def latency_ms(self, network: Architecture, classes: int | None = None) -> float:
        return float(self._terms(network, classes or self.classes) @ self._weights)

    def blocks_ms(self, blocks: Sequence[Block]) -> float:
        return float(self._block_terms(blocks) @ self._weights[:3])

    def rest_ms(self, ends: Work, params: float) -> float:
        """What a network of this many parameters takes besides its blocks. `ends` is its stem, head and classifier."""
        return float(self._other_terms(ends, params) @ self._weights[3:])

    def covers(self, network: Architecture) -> bool:
        return all(block in self._table for block in network.blocks())

    @cached_property
    def _table(self) -> dict[Block, float]:
        return dict(zip(self.blocks, self.ms[len(self.networks) :], strict=False))

    @cached_property
    def _by_work(self) -> np.ndarray:
        """For blocks that were not timed: non-negative weights of their kinds of work, and a constant."""
        return fit_weights([[*registry.work(block), 1] for block in self._table], list(self._table.values()))

    def _block_terms(self, blocks: Sequence[Block]) -> np.ndarray:
        """The blocks' summed times, their number, and the size of their inputs and outputs.

        The last two let the fit subtract the call and layout overheads that a block has only when timed alone.
        """
        alone = sum(self._table.get(block) or np.r_[registry.work(block), 1] @ self._by_work for block in blocks)
        moved = sum(np.prod(block.input_shape) + np.prod(block.output_shape) for block in blocks)
        return np.array([alone, len(blocks), moved])

    def _other_terms(self, ends: Work, params: float) -> np.ndarray:
        """Terms for the stem, head and classifier, a constant, and weights that overflow the processor's caches."""
        return np.r_[ends.activations, ends.macs, 1, (params - _CACHE_SIZES).clip(0)]

    def _terms(self, network: Architecture, classes: int) -> np.ndarray:
        rest = self._other_terms(work_of_ends(network, classes), count(network, classes).params)
        return np.r_[self._block_terms(network.blocks()), rest]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Least squares on relative errors, with the block times held loosely near a weight of 1."""
        timed = list(zip(self.networks, self.ms, strict=False))[: len(self.networks) - self.held_out]
        timed += self._timed_pruned[: len(self.pruned) // 2]
        terms, ms = np.array([self._terms(network, self.classes) for network, _ in timed]), [ms for _, ms in timed]
        share = (terms / np.c_[ms]).mean(axis=0)  # of a latency, at a weight of 1
        unit = 1 / np.where(share > 0, share, np.inf)
        prior, lowest = np.r_[share[0], 0, 0, 0.03, 0.03, 0, 0 * _CACHE_SIZES], np.r_[0, -0.2, -0.2, 0 * share[3:]]
        return fit_weights(terms, ms, prior * unit, _PRIOR_STRENGTH * share, lowest * unit)

    @cached_property
    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Predicted and measured latencies. With none held out, they are those of the fitted networks."""
        networks, ms = self.networks[-self.held_out :], self.ms[: len(self.networks)][-self.held_out :]
        return np.array(list(map(self.latency_ms, networks))), np.array(ms)

    @property
    def errors(self) -> np.ndarray:
        return np.abs(np.divide(*self._held_out) - 1)

    @property
    def error(self) -> float:
        return float(self.errors.mean())

    @property
    def _timed_pruned(self) -> list[tuple[Architecture, float]]:
        return list(zip(self.pruned, self.ms[len(self.networks) + len(self.blocks) :], strict=True))

    @property
    def pruned_error(self) -> float | None:
        """The mean error on pruned networks that it was not fitted to."""
        errors = [abs(self.latency_ms(network) / ms - 1) for network, ms in self._timed_pruned[len(self.pruned) // 2 :]]
        return float(np.mean(errors)) if errors else None

    @property
    def spearman(self) -> float | None:
        from scipy import stats  # slow to import

        return float(stats.spearmanr(*self._held_out).statistic) if self.held_out > 2 else None

    @property
    def predicts_for(self) -> Serving:
        return replace(self.serving, profile_id=self.id)

    def _headline(self) -> str:
        pruned = "" if self.pruned_error is None else f" ({self.pruned_error:.1%} after channel pruning)"
        return f"{len(self.blocks)} blocks of {self.space} on {self.serving}, mean error {self.error:.1%}{pruned}"

    def _rows(self) -> list[dict[str, Any]]:
        return [{**block._asdict(), "ms": ms} for block, ms in self._table.items()]
