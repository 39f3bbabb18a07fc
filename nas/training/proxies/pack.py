"""A pack: several proxies that train at once on one device. One small network leaves most of a GPU idle.

Each has its own stream, with its own graphs, memory and random state. The host keeps a few bursts of steps queued on
every stream, and is free for other work while the GPU runs them. On a CPU the members simply take turns.
"""

import time
from collections import deque
from collections.abc import Iterator

from nas.device.streams import ConcurrentStream, Event, Stream
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.proxy import ProxyTrainer, ProxyTraining
from nas.training.proxies.timeline import Timeline
from nas.training.step.graph import WARMUP_STEPS

BURST_STEPS = 16
_QUEUED_BURSTS = 3  # enough to keep the GPU busy during a proposal, few enough to drain quickly before a timing
_POLL_SECONDS = 0.0005
_SET_UP, _READ_RESULTS = "set up", "read results"


class _Member:
    def __init__(self, job: TrainingJob, stream: Stream, trainer: ProxyTrainer) -> None:
        self.job, self.stream = job, stream
        self.work = _work(job, stream, trainer)
        self.queued: deque[tuple[str, Event, Event]] = deque()  # an activity, its start and its end
        self.awaits_results = False
        self.has_ended = False

    def can_advance(self) -> bool:
        return not self.has_ended and len(self.queued) < (1 if self.awaits_results else _QUEUED_BURSTS)


def _work(job: TrainingJob, stream: Stream, trainer: ProxyTrainer) -> Iterator[str]:
    """Queues one piece of work at a time, and yields its activity. After _READ_RESULTS the stream must be idle."""
    if not job.steps:
        job.curve.append(trainer.score_probe(job))
        yield "scoring"
        return
    training = ProxyTraining(trainer, job, stream)
    if trainer.runtime.cuda_graph:  # warm-up and capture keep the host busy, not the GPU
        training.train(min(WARMUP_STEPS + 1, *job.rungs, job.steps))
    yield _SET_UP
    for end in (*job.rungs, job.steps):
        while training.steps_done < end:
            training.train(min(BURST_STEPS, end - training.steps_done))
            yield "training"
        training.score(trainer.validation)
        yield "scoring"
        yield _READ_RESULTS
        job.curve.append(training.read_curve_point())
        if end < job.steps and job.should_stop(job.curve):
            return
    if job.is_finalist and trainer.test is not None:
        training.score(trainer.test)
        yield "scoring"
        yield _READ_RESULTS
        job.test_accuracy = training.read_accuracy()


class Pack:
    """A job's result is the same whichever others it trains beside, and whenever it joins."""

    def __init__(self, trainer: ProxyTrainer, concurrent: bool = False, timeline: Timeline | None = None) -> None:
        self._trainer, self._concurrent, self._timeline = trainer, concurrent, timeline or Timeline()
        self._members: list[_Member] = []

    def add(self, job: TrainingJob) -> None:
        stream = (ConcurrentStream if self._concurrent else Stream)(self._trainer.runtime, job.seed)
        self._members.append(_Member(job, stream, self._trainer))

    def top_up(self) -> None:
        """Queue work for the GPU to do while the host does something else."""
        for _ in range(_QUEUED_BURSTS if self._concurrent else 0):
            self._advance_all()

    def take_finished(self, wait: bool) -> list[TrainingJob]:
        """With `wait`, train until a job ends, unless the pack is empty."""
        self.top_up()
        while wait and self._members and not self._finished():
            if not self._advance_all():
                time.sleep(_POLL_SECONDS)
        finished = self._finished()
        self._members = [member for member in self._members if member not in finished]
        return [member.job for member in finished]

    def train(self, *jobs: TrainingJob) -> None:
        """Train the jobs until all have finished."""
        for job in jobs:
            self.add(job)
        while self._members:
            self.take_finished(wait=True)

    def _finished(self) -> list[_Member]:
        return [member for member in self._members if member.has_ended and not member.queued]

    def _advance_all(self) -> bool:
        """Whether any member had something to do."""
        for member in self._members:
            self._account_for_done_work(member)
        ready = [member for member in self._members if member.can_advance()]
        for member in ready:
            self._advance(member)
        return bool(ready)

    def _advance(self, member: _Member) -> None:
        activity = None
        with member.stream.current():
            start = member.stream.record()
            with member.job.catching_failure():
                activity = next(member.work, None)
            end = member.stream.record()
        member.has_ended, member.awaits_results = activity is None, activity == _READ_RESULTS
        if activity in ("training", "scoring"):
            member.queued.append((activity, start, end))

    def _account_for_done_work(self, member: _Member) -> None:
        sharers = len(self._members) if self._concurrent else 1
        while member.queued and member.queued[0][2].has_passed():
            activity, start, end = member.queued.popleft()
            self._timeline.add(activity, start.time(), end.time())
            if activity == "training":
                member.job.training_seconds += (end.time() - start.time()) / sharers
            else:
                member.job.scoring_seconds += (end.time() - start.time()) / sharers
