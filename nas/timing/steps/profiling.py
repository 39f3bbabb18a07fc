"""Making a profile: time the blocks, fit a regression to whole networks, and check it on others."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from nas.architecture.value import Architecture
from nas.blocks.block import Block
from nas.common.errors import require
from nas.common.progress import bar, log
from nas.costs.regression import fit_weights
from nas.device.runtime import DTYPES, Runtime, unless_out_of_memory
from nas.models.build import build_block
from nas.runs.conditions import Workload
from nas.scaling.coverage import blocks_of, widened_spaces
from nas.scaling.rule import MAX_GROWTH, grow
from nas.space.space import SearchSpace
from nas.timing.profile import TERMS, BlockTable, Profile
from nas.timing.steps.layer_timing import LayerBenchmark
from nas.timing.steps.step_time import StepTimer
from nas.timing.timer import Sampling, time_interleaved
from nas.training.step.training_step import prepare_model

MAX_BLOCKS = 50_000
FITTED_NETWORKS = 20
HELD_OUT_NETWORKS = 30
_BLOCKS_AT_ONCE = 8
_PULL_TO_ONE = [0.1 * term.endswith("_ms") for term in TERMS]  # the blocks' own times should need little correction
_BLOCK_SAMPLING = Sampling(tolerance=0.02, seconds=1.5, min_rounds=8)
_NETWORK_SAMPLING = Sampling(tolerance=0.015, seconds=1.0, min_rounds=8, gpu_sample_ms=10)


def make_profile(
    space: SearchSpace, workload: Workload, runtime: Runtime, family: bool, max_resolution: int | None, held_out: int
) -> Profile:
    from scipy import stats  # slow to import

    spaces = widened_spaces(space, max_resolution) if family else [space]
    blocks = sorted(set().union(*(blocks_of(each, deepened=family) for each in spaces)))
    require(len(blocks) <= MAX_BLOCKS, f"this space has {len(blocks):,} different blocks; the limit is {MAX_BLOCKS:,}")
    networks = _sample(space, FITTED_NETWORKS + held_out, family, max_resolution)
    require(len(networks) >= 4, "the space has fewer than 4 networks. Time them with `nas bench` instead")
    log.info("Timing %d blocks and %d networks on %s", len(blocks), len(networks), runtime.conditions())
    with unless_out_of_memory("the space does not fit in memory. Lower --batch-size or --resolution"):
        timer = StepTimer(runtime, space.architecture(space.baseline_picks), workload)
        timed = _time_blocks(blocks, timer, workload.batch_size)
    measured = _time_networks(networks, timer, workload)
    require(len(measured) >= 4, "hardly any of the space's networks fit in memory. Lower --batch-size or --resolution")

    table = BlockTable(timed)
    terms = np.array([table.terms(network, workload.classes) for network in measured])
    actual = np.array(list(measured.values()))
    fitted = max(len(measured) - held_out, min(FITTED_NETWORKS, len(measured) // 2))
    weights = fit_weights(terms[:fitted], actual[:fitted], prior=1, pull=_PULL_TO_ONE)
    predicted, truth = terms[fitted:] @ weights, actual[fitted:]
    errors = np.abs(predicted / truth - 1)
    return Profile(
        space=space.name,
        conditions=timer.runtime.conditions(),
        workload=workload,
        max_resolution=max(each.resolution for each in spaces),
        ends=sorted({(each.stem.channels, each.stem.reduction, each.head) for each in spaces}),
        error=float(errors.mean()),
        error_p95=float(np.quantile(errors, 0.95)),
        spearman=float(stats.spearmanr(predicted, truth).statistic) if len(set(predicted)) > 2 else None,
        held_out=len(truth),
        weights=dict(zip(TERMS, weights.tolist(), strict=True)),
        blocks=timed,
    )


def _sample(space: SearchSpace, count: int, family: bool, max_resolution: int | None) -> list[Architecture]:
    networks, rng = space.sample(count), random.Random(0)
    if family:
        networks[1::2] = [grow(network, rng.uniform(0, MAX_GROWTH), max_resolution) for network in networks[1::2]]
    return networks


def _time_blocks(blocks: Sequence[Block], timer: StepTimer, batch_size: int) -> list[tuple[Block, float]]:
    runtime, timed = timer.runtime, []
    # On a GPU each captured block holds its own memory, and there is little drift to cancel.
    at_once = 2 if runtime.on_gpu else _BLOCKS_AT_ONCE
    sampling = (
        replace(_BLOCK_SAMPLING, seconds=0.3, min_rounds=6, gpu_sample_ms=5) if runtime.on_gpu else _BLOCK_SAMPLING
    )
    with bar("Blocks", len(blocks), "blocks") as progress:
        for start in range(0, len(blocks), at_once):
            group = blocks[start : start + at_once]
            timings = time_interleaved(
                [timer.reference, *(_block_benchmark(b, batch_size, runtime) for b in group)], runtime, sampling
            )
            timed += [
                (block, float(f"{timings.relative(n).value * timer.reference_ms:.5g}"))
                for n, block in enumerate(group, 1)
            ]
            runtime.release_memory(only_if_scarce=True)
            progress.update(len(group))
    return timed


def _block_benchmark(block: Block, batch_size: int, runtime: Runtime) -> LayerBenchmark:
    shape = (batch_size, *block.input_shape[1:], block.in_channels)
    example = torch.randn(shape, device=runtime.device, dtype=DTYPES[runtime.precision]).permute(0, 3, 1, 2)
    return LayerBenchmark(prepare_model(build_block(block), runtime), example, runtime)


def _time_networks(networks: Sequence[Architecture], timer: StepTimer, workload: Workload) -> dict[Architecture, float]:
    measured: dict[Architecture, float] = {}
    with bar("Networks", len(networks), "networks") as progress:
        for network in networks:
            with unless_out_of_memory():
                measured[network] = timer.step_ms(network, workload, _NETWORK_SAMPLING)
            timer.runtime.release_memory(only_if_scarce=True)
            progress.update()
    return measured
