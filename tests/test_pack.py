"""Several proxies on one device: the scheduler on a CPU, and the CUDA path against simulated streams and graphs."""

import gc
import re
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import optuna
import pytest
import torch
from fakes import FakeDevice, fake_plan, replay
from helpers import QUICK, assert_exact, counted, is_under_way, search_words, small_space, start_nas, wait_until
from hypothesis import given
from hypothesis import strategies as st
from simulated_graphs import simulate

from nas import DataOptions, api
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.device.runtime import choose_runtime
from nas.device.streams import CudaStream, Stream
from nas.runs.search_record import Proxy, SearchRecord
from nas.search.workers.schedule import MAX_ATTEMPTS
from nas.training.proxies import pack_size
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import Pack
from nas.training.proxies.proxy import ProxyData, ProxyTrainer, ProxyTraining
from nas.training.proxies.timeline import ACTIVITIES, Timeline
from nas.training.scoring import score

PROXY = Proxy(steps=40, resolution=16, batch_size=8)
NETWORKS = small_space().sample(3)


@pytest.fixture(scope="module")
def data():
    """Hard enough that any change in training shows in the loss. The last scored batch is not full."""
    demo = discover("demo", DataOptions())
    some = [(demo.pictures.open(index), demo.labels[index]) for index in range(0, len(demo.labels), 16)]
    images = load(discover(some, DataOptions()), DataOptions(), Shape(16))
    return ProxyData.of(images, PROXY).in_memory(27)


def jobs():
    return [TrainingJob(network, 40, seed, (12,), is_finalist=True) for seed, network in enumerate(NETWORKS)]


def results(done):
    return [(job.curve, job.test_accuracy, job.failure) for job in done]


@pytest.fixture(scope="module")
def alone(data):
    for job in (done := jobs()):
        Pack(ProxyTrainer(data, PROXY, choose_runtime("cpu", "fp32"))).train(job)
    return results(done)


@pytest.mark.parametrize("device", ["cpu", "simulated cuda"])
def test_a_network_trains_the_same_alone_packed_or_joining_late(data, alone, monkeypatch, device):
    runtime = choose_runtime("cpu", "fp32") if device == "cpu" else simulate(monkeypatch)[0]
    pack, (*early, late) = Pack(ProxyTrainer(data, PROXY, runtime), concurrent=runtime.cuda_graph), jobs()
    brief = TrainingJob(NETWORKS[0], 40, 9, (5,), should_stop=lambda _: True)
    for job in (brief, *early):
        pack.add(job)
    assert pack.take_finished(wait=True) == [brief] and brief.curve[-1].step == 5
    pack.train(late)
    assert results([*early, late]) == alone


def test_graphs_in_a_pack_share_no_stream_or_random_state(data, monkeypatch):
    runtime, captures = simulate(monkeypatch)
    Pack(ProxyTrainer(data, PROXY, runtime), concurrent=True).train(*jobs())
    owners = {(stream, id(generator)) for stream, generator in captures}
    assert len(captures) == 6  # each network's training step and its scoring
    assert len(owners) == len({stream for stream, _ in owners} - {0}) == len({random for _, random in owners}) == 3


def test_a_stream_is_held_by_one_owner_and_reused_after_it(monkeypatch):
    simulate(monkeypatch)
    gc.collect()
    held = [CudaStream() for _ in range(20)]
    assert len({stream.handle.cuda_stream for stream in held}) == 20
    freed = held.pop(3).handle.cuda_stream
    assert CudaStream().handle.cuda_stream == freed


def test_the_host_queues_work_without_waiting_for_it(data, monkeypatch):
    timeline, (job, *_) = Timeline(), jobs()
    pack = Pack(ProxyTrainer(data, PROXY, simulate(monkeypatch)[0]), concurrent=True, timeline=timeline)
    pack.add(job)
    assert pack.take_finished(wait=False) == [] and not job.curve and not timeline.totals()["training"]
    assert pack.take_finished(wait=True) == [job]
    assert timeline.totals()["training"] == pytest.approx(job.training_seconds) and job.training_seconds > 0


def test_a_step_that_cannot_be_captured_goes_on_eagerly(data, alone, monkeypatch, capsys):
    runtime, (job, *_) = simulate(monkeypatch)[0], jobs()
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, output: (output.sum().item(), None)[1]):
        Pack(ProxyTrainer(data, PROXY, runtime), concurrent=True).train(job)
    assert results([job]) == alone[:1] and "runs eagerly" in capsys.readouterr().err


def test_a_proxys_convolutions_see_one_input_shape_each_on_a_gpu(data, monkeypatch):
    shapes = {}

    def note(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            shapes.setdefault(module, set()).add(inputs[0].shape)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        Pack(ProxyTrainer(data, PROXY, simulate(monkeypatch)[0])).train(jobs()[0])
    assert len(shapes) > 3 and {len(seen) for seen in shapes.values()} == {1}


@pytest.mark.parametrize("balanced", [False, True])
def test_padding_is_not_scored(data, balanced):
    trainer = ProxyTrainer(data, replace(PROXY, balanced=balanced), runtime := choose_runtime("cpu", "fp32"))
    training = ProxyTraining(trainer, jobs()[0], Stream(runtime, 0))
    training.train(40)
    training.score(trainer.validation)
    one_by_one = score(training.step.model, trainer.validation, runtime, 1)
    assert training.read_accuracy() == one_by_one.accuracy(balanced) > 0
    assert (score(training.step.model, trainer.validation, runtime, 8).outputs == one_by_one.outputs).all()


def test_a_diverging_network_leaves_the_others_as_they_were(data, alone, monkeypatch):
    train, (doomed, *others) = ProxyTraining.train, jobs()

    def spoil(training, steps):
        if training.steps_done == 12 and training._steps == 41:
            torch.nn.init.constant_(training.step.model.network.classifier.weight, float("nan"))
        train(training, steps)

    monkeypatch.setattr(ProxyTraining, "train", spoil)
    doomed.steps = 41
    Pack(ProxyTrainer(data, PROXY, choose_runtime("cpu", "fp32"))).train(doomed, *others)
    assert "nan" in doomed.failure and results(others) == alone[1:]


@pytest.mark.parametrize(("speeds", "size"), [({2: 1.3, 4: 1.7, 8: 1.91, 16: 2.0}, 8), ({2: 1.0, 4: 1.0}, 2)])
def test_the_pack_grows_while_that_pays(data, monkeypatch, speeds, size):
    monkeypatch.setattr(pack_size, "_start", lambda *_: None)
    monkeypatch.setattr(pack_size, "_train_together", lambda pack, _: len(pack) / speeds.get(len(pack), 1))
    trainer = ProxyTrainer(data, PROXY, simulate(monkeypatch)[0])
    assert pack_size._fastest(trainer, NETWORKS[0], None) == pack_size.Packing(size, True, speeds[size])
    free = iter([100, 95, 90, 80])
    monkeypatch.setattr(type(trainer.runtime), "free_bytes", lambda _: next(free))
    assert pack_size._fastest(trainer, NETWORKS[0], None).size == min(size, 4)


def test_a_pack_is_checked_against_the_plain_step(data, monkeypatch, capsys):
    trainer = ProxyTrainer(data, PROXY, simulate(monkeypatch)[0])
    monkeypatch.setattr(pack_size, "BURST_STEPS", 6)
    assert pack_size.choose_packing(trainer, NETWORKS[0], 2).concurrent
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
    assert pack_size.choose_packing(trainer, NETWORKS[0], None) == pack_size.Packing(1, False)
    assert "so they take turns" in capsys.readouterr().err


class Cramped(FakeDevice):
    """It has memory for two networks, and none for the third one that it is shown."""

    def __init__(self):
        super().__init__(capacity=4)
        self.seen, self.packs = [], []

    def submit(self, job):
        self.seen += [job.architecture.id] * (job.architecture.id not in self.seen)
        job.is_surplus = len(self.jobs) >= 2 or self.seen.index(job.architecture.id) == 2
        super().submit(job)
        self.packs.append(len(self.jobs))

    def train(self, job):
        if job.is_surplus:
            raise MemoryError("out of memory")
        super().train(job)


def test_only_a_network_that_does_not_fit_alone_is_rejected():
    trials = replay(fake_plan("random"), device := Cramped(), 12)
    assert [trial.id for trial in trials if trial.state != "complete"] == [device.seen[2]]
    assert len(device.trained) == len(set(device.trained)) == 12 and max(device.packs[-4:]) == 2


def test_a_network_that_crashes_its_pack_takes_no_other_with_it():
    class Crashing(FakeDevice):
        def train_proxy(self, architecture, *rest):
            if architecture == fake_plan().baseline_architecture:
                raise RuntimeError("CUDA error: an illegal memory access")
            return super().train_proxy(architecture, *rest)

    storage = optuna.storages.InMemoryStorage()
    for _ in range(MAX_ATTEMPTS):
        with pytest.raises(RuntimeError):
            replay(fake_plan(), Crashing(capacity=4), 6, storage)
    trials = replay(fake_plan(), Crashing(capacity=4), 6, storage)
    lost, complete = ({trial.id for trial in trials if trial.state == state} for state in ("failed", "complete"))
    assert len(lost) == 4 and lost - complete == {fake_plan().baseline_architecture.id}


def test_a_kill_in_the_middle_of_a_pack_loses_and_repeats_no_finished_trial(nas, pictures, tmp_path):
    run = tmp_path / "run"
    words = search_words(pictures, run, 9, "--pack", 4, "--proxy-steps", 40)
    process = start_nas(*words)
    wait_until(partial(is_under_way, run, 4), process)
    process.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    assert "Traceback" not in process.communicate()[1] and not nas("show", run)["finished"]
    kept = counted(SearchRecord.load(run))
    with (run / "study.log").open("ab") as journal:
        journal.write(b'{"op_code":8,"worker_id":"torn')
    shown = nas(*words)
    assert_exact(record := SearchRecord.load(run), 9)
    assert all(trial in record.trials for trial in kept) and any(trial.lost for trial in record.trials)
    assert re.search(r"Estimated time: \d", nas.stderr)
    assert list(shown["seconds"]) == ["training", "timing", "scoring", "proposing", "other"]
    assert min(shown["seconds"].values()) > 0 and sum(shown["seconds"].values()) == pytest.approx(record.seconds)
    assert shown["total_seconds"] == record.seconds


def test_a_packed_search_gives_the_accuracies_of_an_unpacked_one(pictures, tmp_path):
    settings = {"space": small_space(), "trials": 4, "sampler": "random", **QUICK, "finalist_seeds": 1}
    one, four = (api.search(pictures, out=tmp_path / str(pack), pack=pack, **settings).record for pack in (1, 4))
    assert {trial.id: trial.curve for trial in four.trials} == {trial.id: trial.curve for trial in one.trials}


@given(st.lists(st.tuples(st.sampled_from(ACTIVITIES), st.integers(0, 40), st.integers(0, 9)), max_size=12))
def test_each_moment_counts_for_one_activity(spans):
    timeline, owners = Timeline(), np.full(50, len(ACTIVITIES))
    for activity, start, length in spans:
        timeline.add(activity, start, start + length)
        owners[start : start + length] = owners[start : start + length].clip(max=ACTIVITIES.index(activity))
        assert list(timeline.totals().values()) == np.bincount(owners, minlength=5)[:4].tolist()
