"""Keeping one command's workers going: it starts them, replaces the lost ones and hands their trials back."""

import itertools
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from optuna.samplers import BaseSampler
from optuna.storages.journal import BaseJournalBackend

from nas.errors import UserError
from nas.hosts import turns
from nas.hosts.crew import Crew
from nas.hosts.host import Done, Lost, Refused
from nas.progress import log
from nas.search.evaluator import Evaluator
from nas.search.homes import FolderHome
from nas.search.reporter import Reporter
from nas.search.schedule import MAX_FAILURES_IN_A_ROW, Schedule
from nas.search.study import Study
from nas.search.worker import WORKERS, Worker
from nas.timing.profile import Profile

_LOOK_SECONDS = 0.05
_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """All that a worker needs, wherever it runs."""

    schedule: Schedule
    open_journal: Callable[[], BaseJournalBackend]
    make_evaluator: Callable[[], Evaluator]
    turns_key: str  # the same for the workers that share a device
    profile: Profile | None = None
    sampler: BaseSampler | None = None

    def run(self, name: str, inherited: int) -> None:
        study = Study(self.open_journal(), self.schedule.plan)
        if self.sampler:
            self.sampler.reseed_rng()  # every copy would propose the same networks
        evaluator = self.make_evaluator()
        Worker(name, self.schedule, study.search, study.finals, evaluator, self.profile, self.sampler).run(inherited)


@dataclass
class _Post:
    job: Job
    worker: str = ""
    has_begun: bool = False
    deaths: int = 0  # in a row, with no result between them
    resting_for: frozenset[tuple[str, int | None]] = frozenset()  # running jobs, until one of which ends it stays empty


class Supervisor:
    """`jobs` has one for each of the crew's places that is to work."""

    def __init__(self, crew: Crew, jobs: Mapping[int, Job], home: FolderHome, study: Study, reporter: Reporter) -> None:
        self._crew, self._home, self._study, self._reporter = crew, home, study, reporter
        self._posts = {place: _Post(job) for place, job in jobs.items()}
        self._node, self._numbers = uuid.uuid4().hex[:6], itertools.count()
        self._inherited = len(study.search.trials())

    def run(self) -> None:
        try:
            self._call_the_roll()
            for place in self._posts:
                self._start(place)
            self._watch()
        except BaseException:
            self._crew.dismiss()
            self._home.hurry()
            with suppress(UserError, OSError):  # the first error says more
                # Read afresh: a signal may have come in the middle of a replay.
                self._study = self._reporter.study = Study(self._home.journal(), self._reporter.record.plan)
                self._leave()
                self._reporter.update()
            raise
        self._crew.dismiss()
        self._leave()

    def _watch(self) -> None:
        last_report = 0.0
        while not any(self._attend(place) for place in list(self._posts)):
            if time.monotonic() > last_report + _REPORT_SECONDS:
                self._call_the_roll()
                self._reporter.update_if_due()
                last_report = time.monotonic()
            time.sleep(_LOOK_SECONDS)

    def _start(self, place: int) -> None:
        post = self._posts[place]
        post.worker, post.has_begun = f"{self._node}.{next(self._numbers)}", False
        # Turns first, since even the job's imports would disturb another worker's timing.
        self._crew.hosts[place].submit(partial(turns.join, post.job.turns_key))

    def _restart(self, place: int) -> None:
        self._posts[place].resting_for = frozenset()
        self._crew.restart(place)
        self._start(place)

    def _attend(self, place: int) -> bool:
        """Whether the search is over. A worker returns only once nothing is left to do and nothing is running."""
        post, host = self._posts[place], self._crew.hosts[place]
        if post.resting_for:
            if not post.resting_for <= self._study.running():
                self._restart(place)
            return False
        match host.outcome():
            case Done() if post.has_begun:
                return True
            case Done():
                post.has_begun = True
                host.submit(partial(post.job.run, post.worker, self._inherited))
            case Refused(reason):
                raise UserError(reason)
            case Lost() as lost:
                self._replace(place, lost)
        return False

    def _replace(self, place: int, lost: Lost) -> None:
        post, device = self._posts[place], self._crew.devices[place]
        self._crew.hosts[place].kill()
        self._call_the_roll()  # several slow kills must not silence this node
        self._study.abandon(post.worker.__eq__, "interrupted" if lost.interrupted else "died", lost.reason)
        post.deaths = 1 if self._study.has_results_of(post.worker) else post.deaths + 1
        if post.deaths < MAX_FAILURES_IN_A_ROW:
            log.warning("a worker on %s is replaced: %s", device, lost.reason)
            # The device may be at fault. Then a worker on another should get the trial's last attempt.
            post.resting_for = self._study.running() if post.deaths > 1 else frozenset()
            if not post.resting_for:
                self._restart(place)
            return
        del self._posts[place]
        cause = f"{post.deaths} workers in a row failed on {device}"
        if not self._posts:
            raise UserError(f"{cause}, so the search stops. The last: {lost.reason}")
        log.warning("%s, so the others go on without it. The last: %s", cause, lost.reason)

    def _call_the_roll(self) -> None:
        workers, gone = self._home.roll_call(self._node, len(self._posts), self._reporter.seconds)
        if gone:
            self._study.abandon(lambda worker: worker.partition(".")[0] in gone, "died", "its node stopped answering")
        if workers != self._study.search.note(WORKERS):
            self._study.search.set_note(WORKERS, workers)

    def _leave(self) -> None:
        self._study.abandon(lambda worker: worker.startswith(f"{self._node}."), "interrupted", "interrupted")
        self._home.leave(self._node, self._reporter.seconds)
