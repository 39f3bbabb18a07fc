"""Putting workers on devices, and running a prepared search with them."""

import hashlib
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from optuna.samplers import BaseSampler
from optuna.storages.journal import BaseJournalBackend

from nas.data.portable import for_any_machine, for_this_machine
from nas.device.memory import available_bytes
from nas.device.runtime import Runtime
from nas.errors import require, require_positive
from nas.hosts import ray, turns
from nas.hosts.crew import MAX_WORKERS, Crew, Seat, local_devices
from nas.progress import duration, log
from nas.runs.conditions import Conditions
from nas.runs.search_record import COUNTED, Plan, SearchRecord
from nas.search.estimate import estimate_seconds, measure_speed
from nas.search.evaluator import DeviceEvaluator
from nas.search.homes import FolderHome
from nas.search.ray_journal import RayJournal
from nas.search.reporter import Reporter
from nas.search.schedule import Schedule
from nas.search.storage import file_journal
from nas.search.study import Study
from nas.search.supervisor import Job, Supervisor
from nas.search.worker import WORKERS, Worker
from nas.timing.profile import Profile
from nas.training.pack import MAX_PACK
from nas.training.pack_size import Packing, choose_packing
from nas.training.proxy import ProxyData, ProxyTrainer

T = TypeVar("T")
HANG_TIMEOUT = 600.0
_LEAST_ROUNDS = 4
_SAMPLE_PICTURES = 512


@dataclass(frozen=True, kw_only=True)
class Staffing:
    device: str | None
    workers: int | None
    ray: str | None
    hang_timeout: float
    sampler: BaseSampler | None  # the user's own
    pack: int | None = None

    def __post_init__(self) -> None:
        require_positive(workers=self.workers, hang_timeout=self.hang_timeout, pack=self.pack)
        require((self.pack or 1) <= MAX_PACK, f"--pack is limited to {MAX_PACK}")
        require((self.workers or 1) <= MAX_WORKERS, f"--workers is limited to {MAX_WORKERS:,}")
        require(self.hang_timeout >= 2, "--hang-timeout must be at least 2 seconds")

    @contextmanager
    def crew(self, home: FolderHome) -> Iterator[Crew]:
        with ExitStack() as stack:
            if self.ray is not None:
                stack.enter_context(ray.connected(self.ray))
                devices, resources = ray.placement(self.device, self.workers)
                crew = Crew(devices, partial(ray.RayHost, self.hang_timeout, resources))
            else:
                devices = local_devices(self.device, self.workers)
                # After a CUDA error a process is of no use, so even one GPU gets a worker that can be replaced.
                is_plain = devices in (["cpu"], ["mps"]) or (len(devices) == 1 and self.sampler)
                is_here = is_plain and not self.workers and not home.is_shared
                crew = Crew(devices) if is_here else Crew.spawned(devices, self.hang_timeout)
            stack.callback(crew.dismiss)
            yield crew

    def run(
        self,
        record: SearchRecord,
        home: FolderHome,
        crew: Crew,
        seats: Mapping[int, Seat],
        data: ProxyData,
        profile: Profile | None,
        started: float,
    ) -> SearchRecord:
        plan, study = record.plan, Study(home.journal(), record.plan)
        deadline = started + record.budget.seconds - record.seconds if record.budget.seconds else None
        packing = self._test_device(record, crew, seats, data, started)
        # The sampler learns nothing from trials that run together, so a search needs several rounds of them.
        at_once = self.pack or max(2, (record.budget.trials or 10**6) // (_LEAST_ROUNDS * len(seats)))
        schedule = Schedule(plan, record.budget, deadline, most_trials_at_once=at_once)
        if not home.is_shared:  # we hold the folder, so whoever had these is gone
            study.abandon(lambda _: True, "died", "the search was killed")
            study.search.set_note(WORKERS, len(seats))
        reporter = Reporter(record, home.folder, schedule, study, started)
        if crew.hosts:
            jobs = self._jobs(schedule, home, seats, data, profile, packing)
            Supervisor(crew, jobs, home, study, reporter).run()
            for job in jobs.values():
                shutil.rmtree(turns.folder_of(job.turns_key), ignore_errors=True)
        else:
            evaluator = DeviceEvaluator.at(seats[0].conditions, plan, lambda: data, profile, packing)
            worker = Worker("main", schedule, study.search, study.finals, evaluator, profile, self.sampler)
            worker.on_change = reporter.update
            try:
                worker.run()
            except BaseException:
                reporter.update()
                raise
        reporter.update(finished=True)
        return reporter.record

    def _test_device(
        self, record: SearchRecord, crew: Crew, seats: Mapping[int, Seat], data: ProxyData, started: float
    ) -> Packing:
        """Size the pack and estimate the search's time, on the first worker's device."""
        plan, budget, (place, seat) = record.plan, record.budget, next(iter(seats.items()))
        done, packing = sum(trial.state in COUNTED for trial in record.trials), Packing(self.pack or 1)
        if seat.unit != "cpu":
            sample = data.first(_SAMPLE_PICTURES)
            packing = crew.call(partial(_choose_packing, seat.conditions, plan, sample, self.pack), place)
        if packing.size > 1:
            gain = f", {packing.speedup:.1f} times as fast as one at a time" if packing.concurrent else ", in turn"
            log.info("Pack: up to %d networks train together on a device%s", packing.size, gain)
        if budget.trials and budget.trials > done and not budget.seconds:
            speed = crew.call(partial(measure_speed, seat.conditions, plan), place)
            seconds = estimate_seconds(
                plan, range(done, min(budget.trials, plan.search_space.size)), speed, packing.speedup
            )
            devices = len({(seat.machine, seat.unit) for seat in seats.values()})
            log.info("Estimated time: %s", duration(time.time() - started + seconds / devices))
        return packing

    def _jobs(
        self,
        schedule: Schedule,
        home: FolderHome,
        seats: Mapping[int, Seat],
        data: ProxyData,
        profile: Profile | None,
        packing: Packing,
    ) -> dict[int, Job]:
        open_journal: Callable[[], BaseJournalBackend]
        if home.is_shared or self.ray:
            open_journal = partial(_itself, home.journal() if home.is_shared else RayJournal(home.folder))
        else:
            open_journal = partial(file_journal, home.folder)
        fetch = _shipped(data) if self.ray else partial(_itself, data.map(for_this_machine))
        sharers = Counter((seat.machine, seat.unit) for seat in seats.values())
        plan = schedule.plan

        def job(seat: Seat) -> Job:
            crowd = sharers[seat.machine, seat.unit]
            key = hashlib.sha256(f"{plan.data.fingerprint} {plan.reference_ms} {seat.unit}".encode()).hexdigest()[:12]
            evaluator = partial(DeviceEvaluator.at, seat.conditions, plan, fetch, profile, packing, crowd)
            return Job(schedule, open_journal, evaluator, key, profile, self.sampler)

        return {place: job(seat) for place, seat in seats.items()}


def _choose_packing(conditions: Conditions, plan: Plan, sample: ProxyData, size: int | None) -> Packing:
    trainer = ProxyTrainer(sample, plan.proxy, Runtime.recorded_in(conditions))
    return choose_packing(trainer, plan.baseline_architecture, size)


def _itself(value: T) -> T:
    return value


def _shipped(data: ProxyData) -> Callable[[], ProxyData]:
    require(
        data.bytes < available_bytes() / 3,
        f"{data.bytes / 1e9:.0f} GB of pictures is too much to send through Ray from this machine. "
        "Lower --subset or --proxy-resolution, or start the nodes with --storage instead",
    )
    return ray.shipped(data.map(for_any_machine))
