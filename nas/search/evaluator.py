"""Timing and training one candidate on this worker's device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from nas.architecture.value import Architecture
from nas.device.runtime import Runtime, choose_runtime, using_threads
from nas.errors import UserError
from nas.hosts import turns
from nas.runs.conditions import Conditions, Workload
from nas.runs.search_record import Checkpoint, Plan, Proxy
from nas.timing.meter import Meter
from nas.timing.profile import Profile
from nas.training.proxy import ProxyData, ProxyTrainer

StopRule = Callable[[list[Checkpoint]], bool]


class Evaluator(Protocol):
    """What a worker needs of a device. Benchmarks put a table or a wait in its place."""

    def step_ms(self, architecture: Architecture) -> float: ...

    def train_proxy(
        self, architecture: Architecture, seed: int, pauses: Sequence[int], should_stop: StopRule
    ) -> list[Checkpoint]: ...

    def train_finalist(self, architecture: Architecture, seed: int) -> tuple[list[Checkpoint], float | None]:
        """Also gives the test accuracy."""

    def tidy(self) -> None: ...


def proxy_workload(proxy: Proxy, classes: int) -> Workload:
    return Workload(resolution=proxy.resolution, batch_size=proxy.batch_size, classes=classes)


@dataclass
class DeviceEvaluator:
    plan: Plan
    data: ProxyData
    runtime: Runtime
    profile: Profile | None
    training_threads: int | None = None  # a share of the CPU; timing has all of it

    @classmethod
    def at(
        cls, expected: Conditions, plan: Plan, fetch: Callable[[], ProxyData], profile: Profile | None, sharers: int = 1
    ) -> "DeviceEvaluator":
        try:
            runtime = choose_runtime(expected.device, expected.precision, expected.mode)
        except UserError as error:  # it was there when the search began, so only this worker is affected
            raise RuntimeError(f"its device is gone: {error}") from None
        found = runtime.conditions()
        if profile is None and found.comparable() != expected.comparable():  # Ray may place a replacement anywhere
            raise RuntimeError(f"this worker has {found}, and the run's step times are from {expected}")
        turns.drain_with(runtime.synchronize)
        return cls(plan, fetch(), runtime, profile, found.threads and max(1, found.threads // sharers))

    @cached_property
    def _trainer(self) -> ProxyTrainer:
        return ProxyTrainer(self.data, self.plan.proxy, self.runtime)

    @cached_property
    def _meter(self) -> Meter:
        plan = self.plan
        workload = proxy_workload(plan.proxy, plan.target.classes)
        return Meter(self.runtime, plan.baseline_architecture, workload, plan.reference_ms)

    def step_ms(self, architecture: Architecture) -> float:
        if self.profile is None:
            with turns.alone():
                return self._meter.step_ms(architecture, self.plan.target)
        self.profile.refuse_if_too_large(architecture)
        return self.profile.step_ms(architecture)

    def train_proxy(
        self, architecture: Architecture, seed: int, pauses: Sequence[int], should_stop: StopRule
    ) -> list[Checkpoint]:
        with using_threads(self.training_threads):
            return self._trainer.train(architecture, self.plan.proxy.steps, seed, pauses, should_stop)[1]

    def train_finalist(self, architecture: Architecture, seed: int) -> tuple[list[Checkpoint], float | None]:
        with using_threads(self.training_threads):
            model, curve = self._trainer.train(architecture, self.plan.finalist_steps, seed)
            return curve, self._trainer.test_accuracy(model)

    def tidy(self) -> None:
        self.runtime.release_memory()
