"""Models timed side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from nas.architecture.input import InputSpec
from nas.architecture.specs import ModelSpec
from nas.architecture.value import Architecture
from nas.common.display import Tabular
from nas.common.files import to_plain
from nas.common.progress import bar, counted
from nas.costs.timed import Intervals, intervals_of
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.runs.conditions import Conditions, Serving, Workload
from nas.statistics.intervals import Interval
from nas.timing.profile import Profile
from nas.timing.steps.benchmark_step import BenchmarkStep
from nas.timing.steps.layer_timing import benchmarks_by_stage
from nas.timing.steps.step_time import QUICK
from nas.timing.timer import Sampling, Timings, sample, time_interleaved, warm_up
from nas.timing.traced_counts import count_spec
from nas.training.scoring import infer

_MOST_GRAPHS = 16  # each needs a stream of its own, and so does each stage; torch has 32
_ENERGY_WINDOW_MS = 2500  # the counter moves only every 100 ms
_STAGE_SAMPLING = Sampling(tolerance=0.05, seconds=3)


class Case(NamedTuple):
    spec: ModelSpec
    workload: Workload


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A value that could not be measured is None."""

    name: str
    resolution: int
    batch_size: int
    params: int
    macs: int | None
    input: InputSpec | None = None
    status: str = "measured"  # or "predicted", or "out of memory"
    step_ms: float | None = None
    step_ms_low: float | None = None
    step_ms_high: float | None = None
    relative: Interval | None = None  # to the first model timed with it
    images_per_s: float | None = None
    samples: int | None = None
    stopped_by: str | None = None  # "tight interval" or "time cap"
    mode: str | None = None
    latency_ms: float | None = None  # one picture, in ONNX Runtime
    latency_ms_low: float | None = None
    latency_ms_high: float | None = None
    inference_ms: float | None = None  # one picture, eagerly
    peak_memory_bytes: int | None = None
    joules_per_step: float | None = None
    power_capped: bool | None = None
    stages: dict[str, float] | None = None
    intervals: Intervals = field(default_factory=dict)  # of every measured time, with the stages' by their names

    @classmethod
    def of(cls, case: Case, step: Interval | None = None, **values: Any) -> "Measurement":
        params, macs = count_spec(case.spec, case.workload.classes)
        if step:
            values |= {"step_ms": step.value, "step_ms_low": step.low, "step_ms_high": step.high}
            values["images_per_s"] = 1000 * case.workload.batch_size / step.value
        values["input"] = case.spec.input
        size, batch_size = case.workload.resolution, case.workload.batch_size
        return cls(name=case.spec.name, resolution=size, batch_size=batch_size, params=params, macs=macs, **values)


@dataclass(frozen=True, repr=False)
class Bench(Tabular):
    conditions: Conditions
    results: list[Measurement]
    warnings: list[str] = field(default_factory=list)
    serving: Serving | None = None  # set when it holds latencies

    def as_json(self) -> dict[str, Any]:
        return {"device": self.conditions.device, **to_plain(self)}

    def _headline(self) -> str:
        return f"{counted(len(self.results), 'timing')} on {self.serving or self.conditions}"

    def _rows(self) -> list[dict[str, Any]]:
        nested = ("stages", "intervals")
        return [{key: value for key, value in vars(result).items() if key not in nested} for result in self.results]


def measure(cases: Sequence[Case], runtime: Runtime, sampling: Sampling, by_stage: bool = False) -> Bench:
    """Time the cases interleaved. If they do not fit in memory together, time them in groups that do."""
    results: list[Measurement] = []
    warnings: list[str] = []
    groups = 0
    with bar("Timing", len(cases), "models") as progress:
        while len(results) < len(cases):
            waiting = cases[len(results) :]
            benchmarks = _as_many_as_fit(waiting, runtime)
            if benchmarks:
                groups += 1
                timings = time_interleaved(benchmarks, runtime, sampling)
                warnings += card.disturbances() if (card := runtime.card()) else []
                results += [
                    _measurement(waiting[n], benchmark, timings, n, by_stage) for n, benchmark in enumerate(benchmarks)
                ]
            else:
                results.append(Measurement.of(waiting[0], status="out of memory"))
            benchmarks.clear()
            runtime.release_memory()
            progress.update(len(results) - progress.n)
    if groups > 1:
        warnings.append("the models could not all be timed together, so drift between their groups is not corrected")
        results = [replace(result, relative=None) for result in results]
    return Bench(runtime.conditions(), results, list(dict.fromkeys(warnings)))


def _as_many_as_fit(cases: Sequence[Case], runtime: Runtime) -> list[BenchmarkStep]:
    benchmarks: list[BenchmarkStep] = []
    with unless_out_of_memory():
        for case in cases[: _MOST_GRAPHS if runtime.cuda_graph else None]:
            benchmarks.append(BenchmarkStep(case.spec, case.workload, runtime))
    runtime.release_memory()
    return benchmarks


def _measurement(case: Case, benchmark: BenchmarkStep, timings: Timings, place: int, by_stage: bool) -> Measurement:
    runtime, step = benchmark.step.runtime, timings.absolute(place)
    inference_ms = _inference_ms(benchmark, runtime)
    stages = _stage_ms(benchmark, step.value, runtime) if by_stage else None
    return Measurement.of(
        case,
        step,
        relative=timings.relative(place),
        samples=len(timings.ms),
        stopped_by="tight interval" if timings.tight else "time cap",
        mode=runtime.mode,
        peak_memory_bytes=benchmark.peak_bytes(),
        **_energy(benchmark, step.value, runtime),
        inference_ms=inference_ms,
        stages=stages,
        intervals=intervals_of({"step_ms": step.as_timed(), "inference_ms": inference_ms, **(stages or {})}),
    )


def _energy(benchmark: BenchmarkStep, step_ms: float, runtime: Runtime) -> dict[str, Any]:
    card = runtime.card()
    if card is None or card.joules() is None:
        return {}
    steps = math.ceil(_ENERGY_WINDOW_MS / step_ms)
    before = card.joules()
    sample(benchmark, runtime, steps)
    after = card.joules()
    used = None if before is None or after is None else (after - before) / steps
    return {"joules_per_step": used, "power_capped": card.power_capped()}


def _inference_ms(benchmark: BenchmarkStep, runtime: Runtime) -> float:
    def run() -> torch.Tensor:
        return infer(benchmark.step.model, benchmark.pictures[:1], runtime)

    warm_up(run, runtime)
    return time_interleaved([run], runtime, QUICK).absolute(0).as_timed()


def _stage_ms(benchmark: BenchmarkStep, step_ms: float, runtime: Runtime) -> dict[str, float] | None:
    with unless_out_of_memory():
        parts = benchmarks_by_stage(benchmark.model, benchmark.pictures, runtime)
        timings = time_interleaved([benchmark, *parts.values()], runtime, _STAGE_SAMPLING)
        return {name: timings.relative(place).times(step_ms).as_timed() for place, name in enumerate(parts, 1)}
    return None


def predict(case: Case, target: Profile) -> Measurement:
    assert isinstance(case.spec, Architecture)
    target.refuse_other_settings(batch_size=case.workload.batch_size)
    step_ms = target.step_ms(case.spec)
    try:
        target.refuse_if_too_large(case.spec)
    except MemoryError:
        return Measurement.of(case, status="out of memory")
    interval = Interval(1, 1 / (1 + target.error_p95), 1 + target.error_p95).times(step_ms)
    return Measurement.of(case, interval, status="predicted", mode=target.conditions.mode)
