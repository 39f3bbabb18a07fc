"""Several worker processes on one machine, and what happens when they fail."""

import os
import signal
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from fakes import FakeDevice, fake_plan
from helpers import QUICK, assert_exact, assert_gone, counted, is_under_way, search_words, start_nas, wait_until
from optuna.storages.journal import JournalFileSymlinkLock
from turns import take_turns

from nas import UserError, api
from nas.common.progress import log
from nas.executors import device_lock
from nas.executors.base import Executor, Lost, TaskRunner
from nas.executors.pool import WorkerDevice, WorkerPool, local_devices
from nas.runs.search_record import Budget, SearchRecord, Trial
from nas.search.resume import compatible_devices
from nas.search.storage.folder import FolderStorage, file_journal
from nas.search.storage.study import Study
from nas.search.workers import supervisor
from nas.search.workers.evaluator import make_evaluator
from nas.search.workers.reporter import Reporter
from nas.search.workers.schedule import MAX_ATTEMPTS, Schedule, is_stuck
from nas.search.workers.supervisor import Supervisor, WorkerSpec
from nas.search.workers.worker import Worker

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def supervise(folder, make_device, trials, pool):
    plan, budget = fake_plan("random", finalist_seeds=2), Budget(trials=trials)
    schedule, study = Schedule(plan, budget, None), Study(file_journal(folder), plan)
    reporter = Reporter(SearchRecord(plan=plan, budget=budget), folder, schedule, study, time.time())
    job = WorkerSpec(schedule, file_journal(folder), make_device, f"test-{os.getpid()}")
    Supervisor(pool, dict.fromkeys(range(len(pool.executors)), job), FolderStorage(folder), study, reporter).run()
    reporter.update(finished=True)
    return reporter.record


class Faulty(FakeDevice):
    """Each fault strikes once, whichever process meets it first."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def train_proxy(self, *arguments):
        for fault in ("cuda", "hang", "kill"):
            try:
                (self.folder / fault).touch(exist_ok=False)
            except FileExistsError:
                continue
            if fault == "cuda":
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
            os.kill(os.getpid(), signal.SIGSTOP if fault == "hang" else signal.SIGKILL)
        return super().train_proxy(*arguments)

    def step_ms(self, architecture):
        time.sleep(0.05)
        return super().step_ms(architecture)


@posix_only
def test_a_worker_that_crashes_hangs_or_is_killed_is_replaced(tmp_path):
    before = set(psutil.Process().children())
    record = supervise(tmp_path, partial(Faulty, tmp_path), 12, WorkerPool.spawned(["cpu"] * 2, hang_timeout=4))
    assert_exact(record, 12)
    reasons = " ".join(trial.reason for trial in record.trials if trial.lost)
    assert all(sign in reasons for sign in ("illegal memory access", "no heartbeat", "signal 9"))
    assert set(psutil.Process().children()) <= before


class InlineExecutor(Executor):
    """Runs its tasks at once, so that many deaths cost no start-ups."""

    def __init__(self):
        super().__init__(60)

    def _send(self, task):
        runner = TaskRunner.__new__(TaskRunner)
        runner._send = self._inbox.put
        runner.run(task)

    def kill(self):
        pass


@pytest.fixture
def inline_pool(monkeypatch):
    monkeypatch.setattr(device_lock, "join", lambda key: None)
    monkeypatch.setattr(supervisor, "_POLL_SECONDS", 0)
    return WorkerPool(["cpu"], InlineExecutor)


def test_a_network_that_always_crashes_is_given_up(tmp_path, inline_pool):
    class Poisoned(FakeDevice):
        def step_ms(self, architecture):
            if architecture != fake_plan().baseline_architecture:
                poison.setdefault("id", architecture.id)
            if architecture.id == poison.get("id"):
                raise RuntimeError("CUDA error: unspecified launch failure")
            return super().step_ms(architecture)

    poison = {}
    record = supervise(tmp_path, Poisoned, 5, inline_pool)
    assert_exact(record, 5)
    assert [trial.id for trial in record.trials if trial.lost] == [poison["id"]] * MAX_ATTEMPTS


def test_a_search_in_which_every_trial_fails_stops_with_the_cause(tmp_path, inline_pool):
    class Broken(FakeDevice):
        def step_ms(self, architecture):
            raise RuntimeError("CUDA error: uncorrectable ECC error")

    with pytest.raises(UserError, match=r"8 workers in a row failed.*uncorrectable ECC"):
        supervise(tmp_path, Broken, 1000, inline_pool)
    assert len(SearchRecord.load(tmp_path).trials) == 8


def test_workers_that_all_die_at_once_do_not_stop_the_search():
    def died(id):
        return Trial(number=0, id=id, state="failed", lost="died", reason="killed", picks={}, params=1, macs=1)

    once = [died(id) for id in "abcdefgh"]
    assert not is_stuck(once * (MAX_ATTEMPTS - 1))
    with pytest.raises(UserError, match=r"8 trials in a row failed.*killed"):
        is_stuck(once * MAX_ATTEMPTS)


def test_a_faulty_device_leaves_the_last_attempt_to_another_worker(tmp_path, inline_pool):
    plan = fake_plan("random", finalist_seeds=2)
    other = Study(file_journal(tmp_path), plan)
    healthy = Worker("other", Schedule(plan, Budget(trials=4), None), other.search, other.finals, FakeDevice())
    healthy._claim(other.search, other.search.study.sampler, plan.search_space.baseline_picks, None)
    ended, starts = [], []

    class BrokenForAWhile(FakeDevice):
        def step_ms(self, architecture):
            starts.append(bool(ended))
            if len(starts) == 2:
                threading.Timer(0.3, end_the_other_trial).start()
            if len(starts) <= 2:
                raise RuntimeError("CUDA error: unspecified launch failure")
            return super().step_ms(architecture)

    def end_the_other_trial():
        ended.append(True)
        other.fail_orphans("other".__eq__, "interrupted", "interrupted")

    assert_exact(supervise(tmp_path, BrokenForAWhile, 4, inline_pool), 4)
    assert starts[:3] == [False, False, True]


def test_a_device_that_has_vanished_costs_only_its_own_worker():
    plan, host = fake_plan(), InlineExecutor()
    host.submit(
        partial(make_evaluator, replace(plan.trained_on, device="cuda:63"), plan, None, None, None, {}, None, None, 1)
    )
    assert isinstance(lost := host.poll(), Lost) and "its device is gone" in lost.reason


def test_the_result_of_a_worker_given_up_for_dead_is_dropped(tmp_path):
    plan = fake_plan("random", finalist_seeds=1)
    own, other = (Study(file_journal(tmp_path), plan) for _ in range(2))

    class Slow(FakeDevice):
        def train_proxy(self, *arguments):
            if len(self.trained) == 1:
                other.fail_orphans(lambda _: True, "died", "its node stopped answering")
            return super().train_proxy(*arguments)

    Worker("slow", Schedule(plan, Budget(trials=3), None), own.search, own.finals, Slow()).run()
    trials = other.search.trials()
    assert [trial.state for trial in trials] == ["complete", "failed", "complete", "complete"]
    assert trials[1].id == trials[2].id


def test_nobody_works_while_another_times(tmp_path):
    pool = WorkerPool.spawned(["cpu"] * 3, 60)
    try:
        tasks = [partial(take_turns, f"turns-{os.getpid()}", tmp_path, name) for name in "abc"]
        assert pool.call_each(dict(enumerate(tasks))) == [[], [], []]
    finally:
        pool.shutdown()


@posix_only
@pytest.mark.slow
def test_pre_emption_spends_no_retry_and_a_killed_parent_leaves_no_orphans(nas, pictures, tmp_path):
    run = tmp_path / "run"
    words, kept = search_words(pictures, run, 8, "--workers", 2, "--proxy-steps", 40), []
    for stop, code in ((signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        process = start_nas(*words, start_new_session=True)
        wait_until(partial(is_under_way, run, len(kept) + 1), process)
        assert "another command is writing" in nas.error(*words)
        assert not nas("show", run)["finished"]
        workers = psutil.Process(process.pid).children()
        (os.killpg if stop == signal.SIGTERM else os.kill)(process.pid, stop)  # as a scheduler and the kernel do
        assert "Traceback" not in process.communicate()[1] and process.returncode == code
        assert len(workers) == 2
        assert_gone(workers)
        kept = counted(SearchRecord.load(run))
        if stop == signal.SIGTERM:
            assert {trial.lost for trial in SearchRecord.load(run).trials} <= {None, "interrupted"}
            assert not is_under_way(run)
    nas(*words, "--workers", 1)
    record = SearchRecord.load(run)
    assert_exact(record, 8)
    assert all(trial in record.trials for trial in kept)
    assert len({trial.worker for trial in record.retrainings + counted(record)}) > 2


@posix_only
def test_a_full_disk_loses_no_finished_trial(pictures, tmp_path, finished_run):
    import resource
    import shutil

    run = shutil.copytree(finished_run.folder, tmp_path / "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = (run / "study.log").stat().st_size + 5000  # the journal is cut off in the middle of a line
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        log.disabled = True
        with pytest.raises(OSError, match="too large"):
            api.search(pictures, out=run, trials=9, device="cpu")
    finally:
        log.disabled = False
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = counted(SearchRecord.load(run))
    Path(run, ".study.lock").write_text("left by a dead process")
    record = api.search(pictures, out=run, trials=7, **QUICK).record
    assert len(kept) >= 4 and counted(record)[: len(kept)] == kept and len(counted(record)) == 7


def test_each_gpu_gets_one_worker(monkeypatch):
    assert local_devices("cpu", 3) == ["cpu"] * 3
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_arch_list", list)
    assert local_devices(None, None) == ["cuda:0"]
    assert local_devices("all", None) == ["cuda:0", "cuda:1", "cuda:2"]
    assert local_devices("CUDA:2, cuda:0", None) == ["cuda:2", "cuda:0"]
    assert local_devices(None, 2) == ["cuda:0", "cuda:1"]
    for device, workers, message in (
        ("cuda,cuda:0", None, "twice"),
        ("cuda:0,cuda:5", None, "3 GPU"),
        ("all", 4, "fit"),
    ):
        with pytest.raises(UserError, match=message):
            local_devices(device, workers)


def test_another_kind_of_device_trains_only_under_a_profile(capsys):
    plan, options = fake_plan(), api.SearchOptions()
    plan = replace(plan, trained_on=replace(plan.trained_on, device="cuda:0"))
    same = WorkerDevice(replace(plan.trained_on, device="cuda:1"), "a", "1")
    other = WorkerDevice(replace(plan.trained_on, device_name="NVIDIA T4"), "b", "2")
    assert compatible_devices(plan, [other, same], options, "--out") == {1: same}
    assert "on b is left out" in capsys.readouterr().err
    with pytest.raises(UserError, match="now NVIDIA T4"):
        compatible_devices(plan, [other], options, "--out")
    assert compatible_devices(replace(plan, profile_id="a100"), [other, same], options, "--out") == {0: other, 1: same}


@posix_only
def test_optunas_own_lock_on_the_journal_does_it_no_harm(tmp_path):
    file_journal(tmp_path).append_logs([{"a": 1}])
    theirs = JournalFileSymlinkLock(str(tmp_path / "study.log"))  # as optuna-dashboard takes it
    theirs.acquire()
    file_journal(tmp_path).append_logs([{"b": 2}])
    theirs.release()
    assert list(file_journal(tmp_path).read_logs(0)) == [{"a": 1}, {"b": 2}]
