"""Timing and training candidates for a worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nas.architecture.value import Architecture
from nas.common.errors import UserError
from nas.device.runtime import Runtime, using_threads
from nas.executors import device_lock
from nas.runs.conditions import Conditions, Workload
from nas.runs.search_record import Plan, Proxy
from nas.timing.custom import CostFunction, measure_costs
from nas.timing.profile import Profile
from nas.timing.step_time import QUICK, ROUGH, StepTimer
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import Pack
from nas.training.proxies.pack_size import Packing
from nas.training.proxies.proxy import ProxyData, ProxyTrainer
from nas.training.proxies.timeline import Timeline
from nas.transfer.donor import Donor


class Evaluator(ABC):
    """Times and trains networks for a worker. Unless a subclass has a pack, they train one at a time."""

    capacity = 1  # how many jobs it can train at once

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline()

    @cached_property
    def _jobs(self) -> list[TrainingJob]:
        return []

    @abstractmethod
    def step_ms(self, architecture: Architecture) -> float: ...

    @abstractmethod
    def train(self, job: TrainingJob) -> None:
        """Fill in the job's curve and, for a finalist, its test accuracy."""

    def submit(self, job: TrainingJob) -> None:
        self._jobs.append(job)

    def take_finished(self, wait: bool) -> list[TrainingJob]:
        """Remove and return the finished jobs. With `wait`, block until one finishes, unless there are no jobs."""
        jobs = [self._jobs.pop(0) for _ in range(len(self._jobs) if wait else 0)]
        for job in jobs:
            before = self.timeline.totals()["training"]
            with self.timeline.during("training"), job.catching_failure():
                self.train(job)
            job.training_seconds = self.timeline.totals()["training"] - before
        return jobs

    def custom_costs(self, architecture: Architecture) -> dict[str, float]:
        return {}

    def measure(self, architecture: Architecture) -> tuple[float, dict[str, float]]:
        """The step time and the user's own costs."""
        with self.timeline.during("timing"):
            return self.step_ms(architecture), self.custom_costs(architecture)

    def release_memory(self, after_failure: bool) -> None:  # noqa: B027
        """Called after each trial."""


def proxy_workload(proxy: Proxy, classes: int) -> Workload:
    return Workload(resolution=proxy.resolution, batch_size=proxy.batch_size, classes=classes)


def step_timer_for(plan: Plan, runtime: Runtime) -> StepTimer:
    workload = proxy_workload(plan.proxy, plan.target.classes)
    return StepTimer(runtime, plan.baseline_architecture, workload, plan.reference_ms)


@dataclass
class DeviceEvaluator(Evaluator):
    """Times networks with our own training step, and trains them with it or with the user's `function`."""

    plan: Plan
    data: ProxyData
    runtime: Runtime
    profile: Profile | None
    packing: Packing = field(default_factory=Packing)
    costs: Mapping[str, CostFunction] = field(default_factory=dict)
    donor: Donor | None = None
    function: Callable[[TrainingJob], float] | None = None
    training_threads: int | None = None  # this worker's share of the CPU threads; timing uses them all

    def __post_init__(self) -> None:
        self.capacity = self.packing.size

    @cached_property
    def _pack(self) -> Pack:
        concurrent = self.packing.concurrent and self.runtime.cuda_graph
        return Pack(ProxyTrainer(self.data, self.plan.proxy, self.runtime, self.donor), concurrent, self.timeline)

    @cached_property
    def _timer(self) -> StepTimer:
        return step_timer_for(self.plan, self.runtime)

    def measure(self, architecture: Architecture) -> tuple[float, dict[str, float]]:
        if self.function:
            return super().measure(architecture)
        self._pack.top_up()  # keep the GPU training while the network is built and captured
        costs = super().measure(architecture)
        self._pack.top_up()
        return costs

    def custom_costs(self, architecture: Architecture) -> dict[str, float]:
        if not self.costs:
            return {}
        with device_lock.exclusive():
            self.runtime.synchronize()
            return measure_costs(self.costs, architecture, self.plan.target)

    def step_ms(self, architecture: Architecture) -> float:
        if self.profile is None:
            sampling = ROUGH if self.plan.front else QUICK
            return self._timer.step_ms(architecture, self.plan.target, sampling, device_lock.exclusive)
        self.profile.refuse_if_too_large(architecture)
        return self.profile.step_ms(architecture)

    def train(self, job: TrainingJob) -> None:
        assert self.function is not None
        accuracy = self.function(job)
        if not job.was_stopped:
            job.add_point(job.steps, accuracy)

    def submit(self, job: TrainingJob) -> None:
        (super().submit if self.function else self._pack.add)(job)

    def take_finished(self, wait: bool) -> list[TrainingJob]:
        with using_threads(self.training_threads):
            return super().take_finished(wait) if self.function else self._pack.take_finished(wait)

    def release_memory(self, after_failure: bool) -> None:
        # An exception leaves the network in a reference cycle, which only a full collection frees.
        self.runtime.release_memory(only_if_scarce=not after_failure)


def make_evaluator(
    expected: Conditions,
    plan: Plan,
    fetch: Callable[[], ProxyData],
    profile: Profile | None,
    packing: Packing,
    costs: Mapping[str, CostFunction],
    function: Callable[[TrainingJob], float] | None,
    donor: Donor | None,
    sharers: int,
) -> Evaluator:
    """For the device that `expected` describes, which `sharers` workers use."""
    try:
        runtime = Runtime.recorded_in(expected)
    except UserError as error:  # it was there when the search began, so only this worker is affected
        raise RuntimeError(f"its device is gone: {error}") from None
    found = runtime.conditions()
    if profile is None and found.comparable() != expected.comparable():  # Ray may place a replacement anywhere
        raise RuntimeError(f"this worker has {found}, and the run's step times are from {expected}")
    device_lock.set_synchronize(runtime.synchronize)
    threads = found.threads and max(1, found.threads // sharers)
    return DeviceEvaluator(plan, fetch(), runtime, profile, packing, costs, donor, function, threads)
