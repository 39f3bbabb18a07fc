"""Models timed side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from nas.architecture.specs import ModelSpec
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.files import to_plain
from nas.models.counting import count_spec
from nas.progress import bar
from nas.runs.conditions import Conditions, Workload
from nas.timing.meter import QUICK
from nas.timing.parts import split_into_parts
from nas.timing.subject import Subject
from nas.timing.timer import Effort, Estimate, Timings, elapsed_ms, time_in_turn, warm_up
from nas.training.scoring import infer

_ENERGY_WINDOW_MS = 2500  # the counter moves only every 100 ms


class Case(NamedTuple):
    spec: ModelSpec
    workload: Workload


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A reading that could not be taken is None."""

    name: str
    resolution: int
    batch_size: int
    params: int
    macs: int
    status: str = "measured"  # or "predicted", or "out of memory"
    step_ms: float | None = None
    step_ms_low: float | None = None
    step_ms_high: float | None = None
    relative: Estimate | None = None  # to the first model timed with it
    images_per_s: float | None = None
    samples: int | None = None
    stopped_by: str | None = None  # "tight interval" or "time cap"
    mode: str | None = None
    inference_ms: float | None = None  # one picture, eagerly
    peak_memory_bytes: int | None = None
    joules_per_step: float | None = None
    power_capped: bool | None = None
    stages: dict[str, float] | None = None

    @classmethod
    def of(cls, case: Case, step: Estimate | None = None, **readings: Any) -> "Measurement":
        params, macs = count_spec(case.spec, case.workload.classes)
        if step:
            readings |= {"step_ms": step.value, "step_ms_low": step.low, "step_ms_high": step.high}
            readings["images_per_s"] = 1000 * case.workload.batch_size / step.value
        size, batch_size = case.workload.resolution, case.workload.batch_size
        return cls(name=case.spec.name, resolution=size, batch_size=batch_size, params=params, macs=macs, **readings)


@dataclass(frozen=True)
class Bench:
    conditions: Conditions
    results: list[Measurement]
    warnings: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {"device": self.conditions.device, **to_plain(self)}


def measure(cases: Sequence[Case], runtime: Runtime, effort: Effort, by_stage: bool = False) -> Bench:
    """All cases take turns. If they do not fit in memory together, they do so in as few groups as fit."""
    results: list[Measurement] = []
    warnings: list[str] = []
    groups = 0
    with bar("Timing", len(cases), "models") as progress:
        while len(results) < len(cases):
            waiting = cases[len(results) :]
            subjects = _as_many_as_fit(waiting, runtime)
            if subjects:
                groups += 1
                timings = time_in_turn(subjects, runtime, effort)
                warnings += card.disturbances() if (card := runtime.card()) else []
                results += [_read(waiting[n], subject, timings, n, by_stage) for n, subject in enumerate(subjects)]
            else:
                results.append(Measurement.of(waiting[0], status="out of memory"))
            subjects.clear()
            runtime.release_memory()
            progress.update(len(results) - progress.n)
    if groups > 1:
        warnings.append("the models did not fit in memory together, so drift between their groups is not corrected")
        results = [replace(result, relative=None) for result in results]
    return Bench(runtime.conditions(), results, list(dict.fromkeys(warnings)))


def _as_many_as_fit(cases: Sequence[Case], runtime: Runtime) -> list[Subject]:
    subjects: list[Subject] = []
    with unless_out_of_memory():
        for case in cases:
            subjects.append(Subject(case.spec, case.workload, runtime))
    runtime.release_memory()
    return subjects


def _read(case: Case, subject: Subject, timings: Timings, place: int, by_stage: bool) -> Measurement:
    runtime, step = subject.step.runtime, timings.absolute(place)
    return Measurement.of(
        case,
        step,
        relative=timings.relative(place),
        samples=len(timings.ms),
        stopped_by="tight interval" if timings.tight else "time cap",
        mode=runtime.mode,
        peak_memory_bytes=subject.peak_bytes(),
        **_energy(subject, step.value, runtime),
        inference_ms=_inference_ms(subject, runtime),
        stages=_stage_ms(subject, step.value, runtime) if by_stage else None,
    )


def _energy(subject: Subject, step_ms: float, runtime: Runtime) -> dict[str, Any]:
    card = runtime.card()
    if card is None or card.joules() is None:
        return {}
    steps = math.ceil(_ENERGY_WINDOW_MS / step_ms)
    before = card.joules()
    elapsed_ms(subject, runtime, steps)
    after = card.joules()
    used = None if before is None or after is None else (after - before) / steps
    return {"joules_per_step": used, "power_capped": card.power_capped()}


def _inference_ms(subject: Subject, runtime: Runtime) -> float:
    def run() -> torch.Tensor:
        return infer(subject.step.model, subject.pictures[:1], runtime)

    warm_up(run, runtime)
    return time_in_turn([run], runtime, QUICK).absolute(0).value


def _stage_ms(subject: Subject, step_ms: float, runtime: Runtime) -> dict[str, float] | None:
    with unless_out_of_memory():
        parts = split_into_parts(subject.model, subject.pictures, runtime)
        timings = time_in_turn([subject, *parts.values()], runtime, Effort(tolerance=0.05, seconds=3))
        return {name: timings.relative(place).value * step_ms for place, name in enumerate(parts, 1)}
    return None
