"""Keeping one command's workers going: it starts them, replaces the lost ones and requeues their trials."""

import itertools
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from optuna.storages.journal import BaseJournalBackend

from nas.common.errors import UserError
from nas.common.progress import log
from nas.executors import device_lock
from nas.executors.base import Done, Lost, TaskError
from nas.executors.pool import WorkerPool
from nas.search.samplers.choosing import Strategy
from nas.search.storage.folder import FolderStorage
from nas.search.storage.study import Study
from nas.search.workers.evaluator import Evaluator
from nas.search.workers.reporter import Reporter
from nas.search.workers.schedule import MAX_FAILURES_IN_A_ROW, Schedule
from nas.search.workers.worker import WORKERS, Worker

_POLL_SECONDS = 0.05
_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerSpec:
    """All that a worker needs. It is pickled and sent to an executor."""

    schedule: Schedule
    journal: BaseJournalBackend
    make_evaluator: Callable[[], Evaluator]
    device_key: str  # the same for the workers that share a device
    strategy: Strategy = field(default_factory=Strategy)

    def run(self, name: str, earlier_trials: int) -> None:
        study = Study(self.journal, self.schedule.plan)
        if self.strategy.sampler:
            self.strategy.sampler.reseed_rng()  # otherwise every worker's copy would propose the same networks
        Worker(name, self.schedule, study.search, study.finals, self.make_evaluator(), self.strategy).run(
            earlier_trials
        )


@dataclass
class _WorkerState:
    spec: WorkerSpec
    name: str = ""
    has_device_lock: bool = False
    losses_in_a_row: int = 0  # with no result between them
    restart_after: frozenset[tuple[str, int | None]] = frozenset()  # it is restarted once one of these trials ends


class Supervisor:
    """`specs` maps the pool index of each executor in use to its WorkerSpec."""

    def __init__(
        self,
        pool: WorkerPool,
        specs: Mapping[int, WorkerSpec],
        storage: FolderStorage,
        study: Study,
        reporter: Reporter,
    ) -> None:
        self._pool, self._storage, self._study, self._reporter = pool, storage, study, reporter
        self._workers = {index: _WorkerState(spec) for index, spec in specs.items()}
        self._node, self._numbers = uuid.uuid4().hex[:6], itertools.count()
        self._earlier_trials = len(study.search.trials())

    def run(self) -> None:
        try:
            self._send_heartbeat()
            for index in self._workers:
                self._start(index)
            self._watch()
        except BaseException:
            self._pool.shutdown()
            self._storage.shorten_retries()
            with suppress(UserError, OSError):  # the first error is the one to report
                # A signal may have come while Optuna was reading the journal, so the study is opened again.
                self._study = self._reporter.study = Study(self._storage.journal(), self._reporter.record.plan)
                self._leave()
                self._reporter.update()
            raise
        self._pool.shutdown()
        self._leave()

    def _watch(self) -> None:
        last_report = 0.0
        while not any(self._poll(index) for index in list(self._workers)):
            if time.perf_counter() > last_report + _REPORT_SECONDS:
                self._send_heartbeat()
                self._reporter.update_if_due()
                last_report = time.perf_counter()
            time.sleep(_POLL_SECONDS)

    def _start(self, index: int) -> None:
        worker = self._workers[index]
        worker.name, worker.has_device_lock = f"{self._node}.{next(self._numbers)}", False
        # Join the device lock first, since even the worker's imports would disturb another worker's timing.
        self._pool.executors[index].submit(partial(device_lock.join, worker.spec.device_key))

    def _restart(self, index: int) -> None:
        self._workers[index].restart_after = frozenset()
        self._pool.restart(index)
        self._start(index)

    def _poll(self, index: int) -> bool:
        """Whether the search is over. A worker returns only once nothing is left to do and nothing is running."""
        worker = self._workers[index]
        if worker.restart_after:
            if not worker.restart_after <= self._study.running():
                self._restart(index)
            return False
        match self._pool.executors[index].poll():
            case Done() if worker.has_device_lock:
                return True
            case Done():
                worker.has_device_lock = True
                self._pool.submit(index, partial(worker.spec.run, worker.name, self._earlier_trials))
            case TaskError(reason):
                raise UserError(reason)
            case Lost() as lost:
                self._replace(index, lost)
        return False

    def _replace(self, index: int, lost: Lost) -> None:
        worker, device = self._workers[index], self._pool.devices[index]
        self._pool.executors[index].kill()
        self._send_heartbeat()  # a kill can be slow, and other nodes must not declare this one dead
        self._study.fail_orphans(worker.name.__eq__, "interrupted" if lost.interrupted else "died", lost.reason)
        worker.losses_in_a_row = 1 if self._study.has_results_of(worker.name) else worker.losses_in_a_row + 1
        if worker.losses_in_a_row < MAX_FAILURES_IN_A_ROW:
            log.warning("a worker on %s is replaced: %s", device, lost.reason)
            # After two losses the device may be at fault, so a worker on another device should get the last attempt.
            worker.restart_after = self._study.running() if worker.losses_in_a_row > 1 else frozenset()
            if not worker.restart_after:
                self._restart(index)
            return
        del self._workers[index]
        cause = f"{worker.losses_in_a_row} workers in a row failed on {device}"
        if not self._workers:
            raise UserError(f"{cause}, so the search stops. The last: {lost.reason}")
        log.warning("%s, so the others go on without it. The last: %s", cause, lost.reason)

    def _send_heartbeat(self) -> None:
        workers, dead = self._storage.send_heartbeat(self._node, len(self._workers), self._reporter.seconds)
        if dead:
            self._study.fail_orphans(lambda name: name.partition(".")[0] in dead, "died", "its node stopped answering")
        if workers != self._study.search.study.user_attrs.get(WORKERS):
            self._study.search.study.set_user_attr(WORKERS, workers)

    def _leave(self) -> None:
        self._study.fail_orphans(lambda name: name.startswith(f"{self._node}."), "interrupted", "interrupted")
        self._storage.leave(self._node, self._reporter.seconds)
