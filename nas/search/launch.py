"""Running a search: it opens the storage and the workers' pool, and then runs the workers to the end."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from json import JSONDecodeError
from pathlib import Path

from nas.common.errors import explaining, require
from nas.common.progress import duration, log
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.device.memory import available_bytes
from nas.device.runtime import Runtime
from nas.executors import device_lock, ray
from nas.executors.pool import WorkerDevice, WorkerPool, open_pool
from nas.runs.conditions import Conditions
from nas.runs.search_record import COUNTED, Plan, SearchRecord
from nas.search.config import SearchOptions
from nas.search.prepare import PreparedSearch, prepare
from nas.search.samplers.choosing import Strategy
from nas.search.storage.folder import JOURNAL, FolderStorage, RayJournal
from nas.search.storage.postgres import open_postgres
from nas.search.storage.study import Study
from nas.search.workers.evaluator import Evaluator, make_evaluator
from nas.search.workers.reporter import Reporter
from nas.search.workers.schedule import Schedule
from nas.search.workers.supervisor import Supervisor, WorkerSpec
from nas.search.workers.worker import WORKERS, Worker, stopped_by
from nas.timing.serving import costs_of_run
from nas.training.proxies.pack_size import Packing, choose_packing
from nas.training.proxies.proxy import ProxyData, ProxyTrainer

_LEAST_ROUNDS = 4
_SAMPLE_PICTURES = 512


def run_search(
    data: DataSource,
    data_options: DataOptions,
    options: SearchOptions,
    folder: Path,
    command: str,
    started: float,
) -> SearchRecord:
    """The caller holds the folder's lock. `data` may be a Dataset that is open already."""
    with ExitStack() as stack:
        storage = FolderStorage(folder)
        if options.storage is not None:
            storage = stack.enter_context(open_postgres(folder, options.storage, options.study, options.hang_timeout))
        in_process = _in_process_devices(options)
        pool = stack.enter_context(
            open_pool(options.device, options.workers, options.ray, options.hang_timeout, in_process)
        )
        search = prepare(data, data_options, options, storage, pool)
        record = search.record
        if not record.command.endswith(command):  # a command that extends a run may leave out the first one's options
            search = replace(search, record=replace(record, command=f"{record.command}\n{command}".lstrip()))
        return _run_workers(search, options, storage, pool, started)


def _in_process_devices(options: SearchOptions) -> list[str]:
    """Device types whose single worker may run in this process. Not CUDA: its errors need a process restart.

    The exception is a search with the user's own Python objects, whose state would not come back from a worker.
    """
    if options.workers or options.storage is not None:
        return []
    has_objects = options.evaluator or options.pruner or not isinstance(options.sampler, str | None)
    return ["cpu", "mps", "cuda"] if has_objects else ["cpu", "mps"]


def _run_workers(
    search: PreparedSearch, options: SearchOptions, storage: FolderStorage, pool: WorkerPool, started: float
) -> SearchRecord:
    record = search.record
    budget = record.budget
    workers = len(search.devices)
    with explaining(
        (JSONDecodeError, UnicodeError, KeyError, TypeError),
        f"{storage.folder / JOURNAL} is damaged",
        f"The run can be shown but not resumed. Start another with {storage.new_run_flags}",
    ):
        study = Study(storage.journal(), record.plan)
    if options.evaluator:
        packing = Packing()
    else:
        packing = _size_pack(search, options.pack, pool)
        _announce_time(search, packing)
    deadline = started + budget.seconds - record.seconds if budget.seconds else None
    if search.adds_seeds and stopped_by(study.search, Schedule(record.plan, budget, None)):
        deadline = None
    # Concurrent trials cannot inform each other's proposals, so cap the pack to leave several rounds of them.
    at_once = options.pack or max(2, (budget.trials or 10**6) // (_LEAST_ROUNDS * workers))
    schedule = Schedule(record.plan, budget, deadline, most_trials_at_once=at_once)
    if not storage.is_shared:  # this command has the folder's lock, so any running trial was left by a killed one
        study.fail_orphans(lambda _: True, "died", "the search was killed")
        study.search.study.set_user_attr(WORKERS, workers)
    reporter = Reporter(record, storage.folder, schedule, study, started, options.callbacks or ())
    strategy = Strategy(
        None if isinstance(options.sampler, str) else options.sampler,
        options.pruner,
        search.profile,
        search.latency_table,
    )
    evaluators = _evaluators(search, options, packing, storage.folder)
    if pool.executors:
        journal = RayJournal(storage.folder) if options.ray is not None and not storage.is_shared else storage.journal()
        specs = {
            index: WorkerSpec(schedule, journal, evaluators[index], _device_key(record.plan, device), strategy)
            for index, device in search.devices.items()
        }
        Supervisor(pool, specs, storage, study, reporter).run()
        for spec in specs.values():
            shutil.rmtree(device_lock.folder_of(spec.device_key), ignore_errors=True)
    else:
        try:
            Worker("main", schedule, study.search, study.finals, evaluators[0](), strategy, reporter.update).run()
        except BaseException:
            reporter.update()
            raise
    reporter.update(finished=True)
    return reporter.record


def _size_pack(search: PreparedSearch, size: int | None, pool: WorkerPool) -> Packing:
    """On the first worker's device. `size` is the user's choice, if any."""
    plan = search.record.plan
    index, device = next(iter(search.devices.items()))
    packing = Packing(size or 1)
    if device.uuid != "cpu" and plan.proxy.steps:  # linear probes wait for the device, so they gain nothing in a pack
        sample = search.data.in_memory(_SAMPLE_PICTURES)
        packing = pool.call(partial(_choose_packing, device.conditions, plan, sample, size), index)
    if packing.size > 1:
        gain = f", {packing.speedup:.1f} times as fast as one at a time" if packing.concurrent else ", in turn"
        log.info("Pack: up to %d networks train together on a device%s", packing.size, gain)
    return packing


def _announce_time(search: PreparedSearch, packing: Packing) -> None:
    """How long the remaining trials and the finalists would train, if each had the baseline's step time."""
    record = search.record
    plan, budget = record.plan, record.budget
    # A study in a database may get any number of nodes, and a linear probe takes no steps to count.
    if budget.seconds or not budget.trials or record.study or not plan.proxy.steps:
        return
    trials = min(budget.trials, plan.search_space.size)
    trials_left = trials - sum(trial.state in COUNTED for trial in record.trials)
    if trials_left <= 0:
        return
    finalists = min(trials, plan.finalists + 1)  # with the baseline
    steps = trials_left * plan.proxy.steps + finalists * plan.finalist_seeds * plan.finalist_steps
    devices = len({(device.machine, device.uuid) for device in search.devices.values()})
    seconds = steps * plan.reference_ms / 1000 / packing.speedup / devices
    log.info("Estimated time: %s of training, at the baseline's speed", duration(seconds))


def _choose_packing(conditions: Conditions, plan: Plan, sample: ProxyData, size: int | None) -> Packing:
    trainer = ProxyTrainer(sample, plan.proxy, Runtime.recorded_in(conditions))
    return choose_packing(trainer, plan.baseline_architecture, size)


def _evaluators(
    search: PreparedSearch, options: SearchOptions, packing: Packing, folder: Path
) -> dict[int, Callable[[], Evaluator]]:
    """For each worker, a function that makes its evaluator in its own process."""
    plan, data = search.record.plan, search.data
    if options.ray is not None:
        require(
            data.bytes < available_bytes() / 3,
            f"{data.bytes / 1e9:.0f} GB of pictures is too much to send through Ray from this machine. "
            "Lower --subset or --proxy-resolution, or start the nodes with --storage instead",
        )
    fetch = ray.put_in_object_store(data.in_memory()) if options.ray is not None else lambda: data
    sharers = Counter((device.machine, device.uuid) for device in search.devices.values())
    shared = (plan, fetch, search.profile, packing, costs_of_run(plan, folder), options.evaluator, search.donor)
    return {
        index: partial(make_evaluator, device.conditions, *shared, sharers[device.machine, device.uuid])
        for index, device in search.devices.items()
    }


def _device_key(plan: Plan, device: WorkerDevice) -> str:
    """The same for all the workers of this run that share a device, even those of another command."""
    return hashlib.sha256(f"{plan.data.fingerprint} {plan.reference_ms} {device.uuid}".encode()).hexdigest()[:12]
