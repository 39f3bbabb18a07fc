"""Step times that stay comparable over a long run, by timing every network against one fixed reference."""

from dataclasses import replace
from functools import cached_property

from nas.architecture.value import Architecture
from nas.device.runtime import Runtime
from nas.progress import log
from nas.runs.conditions import Workload
from nas.timing.subject import Subject
from nas.timing.timer import Effort, time_in_turn
from nas.training.graph import CaptureError

QUICK = Effort(tolerance=0.03, seconds=0.3, gpu_sample_ms=4)  # 3% of S is 0.2% of the default reward
CAREFUL = Effort(tolerance=0.01, seconds=1.5, min_rounds=12)


class Meter:
    """Times are in the milliseconds of the moment when `reference_ms` was measured."""

    def __init__(
        self, runtime: Runtime, reference: Architecture, reference_workload: Workload, reference_ms: float | None = None
    ) -> None:
        self.runtime = runtime
        self._reference = (reference, reference_workload)
        self._card = runtime.card()
        self._warned: set[str] = set()
        if reference_ms is None:
            # If the reference cannot be captured, every network is timed eagerly, and `runtime` says so.
            self.reference = Subject(reference, reference_workload, runtime)
            self.runtime = self.reference.step.runtime
            reference_ms = time_in_turn([self.reference], runtime, CAREFUL).absolute(0).value
        self.reference_ms = reference_ms

    @cached_property
    def reference(self) -> Subject:
        return self._subject(*self._reference)

    def step_ms(self, architecture: Architecture, workload: Workload, effort: Effort = QUICK) -> float:
        subjects = [self.reference, self._subject(architecture, replace(workload, resolution=architecture.resolution))]
        ratio = time_in_turn(subjects, self.runtime, effort).relative(1).value
        for disturbance in set(self._card.disturbances() if self._card else ()) - self._warned:
            self._warned.add(disturbance)
            log.warning("%s, so step times may be off", disturbance)
        return ratio * self.reference_ms

    def _subject(self, architecture: Architecture, workload: Workload) -> Subject:
        subject = Subject(architecture, workload, self.runtime)
        if subject.step.runtime != self.runtime:
            raise CaptureError(f"it cannot run in {self.runtime.mode} mode, so its step time cannot be compared")
        return subject
