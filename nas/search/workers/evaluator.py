"""Timing and training candidates for a worker."""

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
from nas.timing.steps.step_time import QUICK, StepTimer
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import Pack
from nas.training.proxies.pack_size import Packing
from nas.training.proxies.proxy import ProxyData, ProxyTrainer
from nas.training.proxies.timeline import Timeline
from nas.transfer.donor import Donor


def proxy_workload(proxy: Proxy, classes: int) -> Workload:
    return Workload(resolution=proxy.resolution, batch_size=proxy.batch_size, classes=classes)


def step_timer_for(plan: Plan, runtime: Runtime) -> StepTimer:
    workload = proxy_workload(plan.proxy, plan.target.classes)
    return StepTimer(runtime, plan.baseline_architecture, workload, plan.reference_ms)


@dataclass
class UserPack:
    """In place of a Pack, for the user's own training function, which returns only when it is done."""

    function: Callable[[TrainingJob], float]
    timeline: Timeline
    _jobs: list[TrainingJob] = field(default_factory=list)

    def add(self, job: TrainingJob) -> None:
        self._jobs.append(job)

    def top_up(self) -> None:
        """Nothing trains in the background."""

    def take_finished(self, wait: bool) -> list[TrainingJob]:
        jobs = [self._jobs.pop(0) for _ in range(len(self._jobs) if wait else 0)]
        for job in jobs:
            before = self.timeline.totals()["training"]
            with self.timeline.during("training"), job.catching_failure():
                accuracy = self.function(job)
                if not job.was_stopped:
                    job.add_point(job.steps, accuracy)
            job.training_seconds = self.timeline.totals()["training"] - before
        return jobs


@dataclass
class Evaluator:
    """Times networks with our own training step, and trains them with it or with the user's `function`."""

    plan: Plan
    data: ProxyData
    runtime: Runtime
    profile: Profile | None
    packing: Packing
    costs: Mapping[str, CostFunction]
    donor: Donor | None
    function: Callable[[TrainingJob], float] | None
    training_threads: int | None  # this worker's share of the CPU threads; timing uses them all

    def __post_init__(self) -> None:
        self.capacity, self.timeline = self.packing.size, Timeline()
        self._timer = step_timer_for(self.plan, self.runtime)

    @cached_property
    def _pack(self) -> Pack | UserPack:
        if self.function:
            return UserPack(self.function, self.timeline)
        concurrent = self.packing.concurrent and self.runtime.cuda_graph
        return Pack(ProxyTrainer(self.data, self.plan.proxy, self.runtime, self.donor), concurrent, self.timeline)

    def measure(self, architecture: Architecture) -> tuple[float, dict[str, float]]:
        """The step time and the other costs."""
        self._pack.top_up()  # keep the GPU training while the network is built and captured
        with self.timeline.during("timing"):
            costs = self._step_ms(architecture), self._custom_costs(architecture)
        self._pack.top_up()
        return costs

    def _custom_costs(self, architecture: Architecture) -> dict[str, float]:
        if not self.costs:
            return {}
        with device_lock.exclusive():
            self.runtime.synchronize()
            return measure_costs(self.costs, architecture, self.plan.target)

    def _step_ms(self, architecture: Architecture) -> float:
        if self.profile is None:
            return self._timer.step_ms(architecture, self.plan.target, QUICK, device_lock.exclusive)
        self.profile.refuse_if_too_large(architecture)
        return self.profile.step_ms(architecture)

    def submit(self, job: TrainingJob) -> None:
        self._pack.add(job)

    def take_finished(self, wait: bool) -> list[TrainingJob]:
        with using_threads(self.training_threads):
            return self._pack.take_finished(wait)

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
    return Evaluator(plan, fetch(), runtime, profile, packing, costs, donor, function, threads)
