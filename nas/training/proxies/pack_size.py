"""Choosing how many proxies to train at once on a GPU by benchmark, after checking that packing keeps results right."""

import math
import time
from dataclasses import dataclass, replace

from nas.architecture.value import Architecture
from nas.common.progress import log
from nas.device.runtime import unless_out_of_memory
from nas.device.streams import ConcurrentStream, Stream
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import BURST_STEPS
from nas.training.proxies.proxy import ProxyTrainer, ProxyTraining

_LARGEST = 16
_CHECKED_STEPS = 24
_LOSS_TOLERANCE = 0.05
_MIN_SPEEDUP = 1.08  # the least gain in speed for which a pack is doubled
_MEMORY_SHARE = 0.3  # for copies of the baseline; candidates may be several times as large


@dataclass(frozen=True)
class Packing:
    size: int = 1
    concurrent: bool = False  # whether members run at the same time, or take turns
    speedup: float = 1.0  # pictures a second, over one network alone


def choose_packing(trainer: ProxyTrainer, network: Architecture, size: int | None) -> Packing:
    """`size` is the user's choice, if any."""
    packing = Packing(size or 1)
    if trainer.runtime.cuda_graph:
        with unless_out_of_memory():
            if problem := _disagreement(trainer, network):
                log.warning("proxies cannot train at the same time on this GPU (%s), so they take turns", problem)
            else:
                packing = replace(packing, concurrent=True)
                packing = _fastest(trainer, network, size)
        trainer.runtime.release_memory()
    return packing


def _disagreement(trainer: ProxyTrainer, network: Architecture) -> str | None:
    """Two graphs that replay together must each reach the loss of an eager step that runs alone."""
    job, runtime = TrainingJob(network, _CHECKED_STEPS, seed=0), trainer.runtime
    eager = replace(runtime, mode="eager", cuda_graph=False)
    (expected,) = _losses([_start(replace(trainer, runtime=eager), job, Stream(eager, job.seed))])
    for found in _losses([_start(trainer, job, ConcurrentStream(runtime, job.seed)) for _ in range(2)]):
        if math.isfinite(expected) and not math.isclose(found, expected, rel_tol=_LOSS_TOLERANCE):
            return f"a test reached a loss of {found:.3g} in a pack and {expected:.3g} alone"
    return None


def _losses(trainings: list[ProxyTraining]) -> list[float]:
    _train_together(trainings, _CHECKED_STEPS)
    return [training.step.take_mean_loss() for training in trainings]


def _fastest(trainer: ProxyTrainer, network: Architecture, wanted: int | None) -> Packing:
    runtime, job = trainer.runtime, TrainingJob(network, 20 * BURST_STEPS, seed=0)
    trainings: list[ProxyTraining] = []
    rates: dict[int, float] = {}
    free_before, size = runtime.free_bytes(), 1
    while True:
        trainings += [_start(trainer, job, ConcurrentStream(runtime, job.seed)) for _ in range(size - len(trainings))]
        _train_together(trainings, BURST_STEPS // 2)  # past warm-up and capture
        rates[size] = size / _train_together(trainings, BURST_STEPS)
        has_room = 2 * (free_before - runtime.free_bytes()) < _MEMORY_SHARE * free_before
        # A pack of two is always worthwhile: one trains while the host prepares the next network.
        if not wanted and size > 2 and rates[size] < _MIN_SPEEDUP * rates[size // 2]:
            size //= 2
            break
        if size >= (wanted or _LARGEST) or not has_room:
            break
        size = min(2 * size, wanted or _LARGEST)
    return Packing(wanted or size, True, rates[size] / rates[1])


def _start(trainer: ProxyTrainer, job: TrainingJob, stream: Stream) -> ProxyTraining:
    with stream.current():
        return ProxyTraining(trainer, job, stream)


def _train_together(trainings: list[ProxyTraining], steps: int) -> float:
    """Gives the seconds that it took."""
    started = time.perf_counter()
    try:
        for _ in range(steps):
            for training in trainings:
                with training.stream.current():
                    training.train(1)
    finally:
        trainings[0].step.runtime.synchronize()
    return time.perf_counter() - started
