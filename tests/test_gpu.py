"""Everything that only a CUDA device can show. `make gpu-check` runs these."""

import time
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch
from helpers import small_network

from nas import DataOptions, api, load_space
from nas.data.augmentation.augment import Augmentation
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.device import kernel_trial
from nas.device.depthwise import GPU_KERNELS
from nas.device.runtime import DTYPES, choose_runtime
from nas.models.build import build_model
from nas.runs.search_record import Proxy
from nas.timing.timer import sample
from nas.training.proxies.job import TrainingJob
from nas.training.proxies.pack import Pack
from nas.training.proxies.proxy import ProxyData, ProxyTrainer
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep

pytestmark = pytest.mark.gpu


def make_step(precision, mode, model=None, device="cuda", **augmentation):
    torch.manual_seed(0)
    settings = Augmentation(**{"size": 32, "flip": False, "shift": 0, **augmentation})
    return TrainingStep(
        model or build_model(small_network(), 3), choose_runtime(device, precision, mode), Optimisation(), settings
    )


def batches(count):
    generator = torch.Generator().manual_seed(0)
    for _ in range(count):
        labels = torch.randint(3, (32,), generator=generator)
        pictures = torch.randint(120, (32, 32, 32, 3), generator=generator) + 60 * labels[:, None, None, None]
        yield pictures.to("cuda", torch.uint8).permute(0, 3, 1, 2), labels.cuda()


def loss_curve(step):
    curve = []
    for number, batch in enumerate(batches(40)):
        step(*batch, 0.005 * (1 - number / 40))  # a rate frozen into the graph would show
        curve.append(step.take_mean_loss())
    return curve


@pytest.mark.parametrize("precision", ["fp32", None, "fp16"])
def test_graph_and_eager_give_the_same_loss_curve(precision):
    graphed = make_step(precision, "graph")
    curve = loss_curve(graphed)
    assert graphed.runtime.mode == "graph"
    assert curve == pytest.approx(loss_curve(make_step(precision, "eager")), abs=0.03)
    assert curve[-1] < 0.7 * curve[0]


def test_a_step_never_waits_for_the_device():
    step, ready = make_step(None, "eager", flip=True, shift=0.1), list(batches(4))
    step(*ready[0], 0.001)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in ready:
            step(*batch, 0.001)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.take_mean_loss() > 0


def test_the_timer_covers_queued_work():
    runtime = choose_runtime("cuda")

    def spin():
        torch.cuda._sleep(200_000_000)

    sample(spin, runtime, 3)
    started = time.perf_counter()
    timed = sample(spin, runtime).ms
    assert timed > 40  # 200 million cycles, at under 5 GHz
    assert timed == pytest.approx(1000 * (time.perf_counter() - started), rel=0.05)


def test_nvml_reads_this_card():
    bench = api.bench(small_network(), device="cuda", max_seconds=1)
    assert bench.conditions.driver and bench.conditions.device_name == torch.cuda.get_device_name()
    watts = 1000 * bench.results[0].joules_per_step / bench.results[0].step_ms
    assert 10 < watts < 2000


def test_the_device_works_on_after_running_out_of_memory():
    sizes = {"batch_size": (4096, 4), "resolution": 224}
    torch.cuda.set_per_process_memory_fraction(2**31 / torch.cuda.get_device_properties(0).total_memory)
    try:
        too_large, fits = api.bench(small_network(), device="cuda", max_seconds=0.2, **sizes).results
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (too_large.status, fits.status, fits.mode) == ("out of memory", "measured", "graph")


def test_every_depthwise_kernel_agrees_with_the_cpu():
    runtime = choose_runtime("cuda")
    for name in ("native", "triton") if find_spec("triton") else ("native",):
        assert kernel_trial._works(name, GPU_KERNELS[name], runtime.device, DTYPES[runtime.precision])


def test_networks_in_a_pack_train_as_they_do_alone(capsys):
    proxy, runtime = Proxy(steps=100, resolution=28, batch_size=128), choose_runtime("cuda")
    data = ProxyData.of(load(discover("demo", DataOptions()), DataOptions(), Shape(28)), proxy)
    packed, alone = ([TrainingJob(network, 100, 0, (30,)) for network in load_space("tiny").sample(4)] for _ in "ab")
    Pack(ProxyTrainer(data, proxy, runtime), concurrent=True).train(*packed)
    Pack(ProxyTrainer(data, proxy, replace(runtime, mode="eager", cuda_graph=False))).train(*alone)
    assert "eagerly" not in capsys.readouterr().err
    for ours, plain in zip(packed, alone, strict=True):
        assert ours.curve[-1].loss == pytest.approx(plain.curve[-1].loss, rel=0.05)
        assert ours.curve[-1].accuracy == pytest.approx(plain.curve[-1].accuracy, abs=0.04)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_graph_is_captured_on_the_second_gpu_after_the_first():
    first = loss_curve(make_step(None, "graph"))
    try:
        step = make_step(None, "graph", device="cuda:1")
        assert loss_curve(step) == pytest.approx(first, abs=0.03) and step.runtime.mode == "graph"
    finally:
        torch.cuda.set_device(0)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "rmsprop"])
def test_every_trick_survives_capture(pictures, trained, tmp_path, capsys, optimizer):
    tricks = {"mixup": 0.2, "cutmix": 0.5, "randaugment": 6, "jitter": 0.1, "cutout": 0.2, "min_area": 0.5, "ema": 0.99}
    settings = {"epochs": 24, "resizing": "progressive", "start_size": 12, "optimizer": optimizer, "teacher": trained}
    model = api.train(small_network(), pictures, out=tmp_path, device="cuda", **settings, **tricks)
    assert "eagerly" not in capsys.readouterr().err and model.record.test_accuracy > 0.8


def test_a_step_that_cannot_be_captured_runs_eagerly(capsys):
    model = build_model(small_network(), 3)
    model.register_forward_hook(lambda _module, _inputs, logits: logits * (logits.sum().item() != 0))
    step = make_step(None, "graph", model, flip=True)
    curve = loss_curve(step)
    assert step.runtime.mode == "eager" and "runs eagerly" in capsys.readouterr().err
    assert curve[-1] < 0.7 * curve[0]
