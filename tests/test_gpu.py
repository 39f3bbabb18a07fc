"""Everything that only a CUDA device can show. `make gpu-check` runs these."""

import time

import pytest
import torch
from helpers import small_network

from nas import api
from nas.data.augment import Augmentation
from nas.device.runtime import choose_runtime
from nas.models.build import build_model
from nas.timing.timer import elapsed_ms
from nas.training.optimisation import Optimisation
from nas.training.step import TrainingStep

pytestmark = pytest.mark.gpu


def make_step(precision, mode, model=None, **augmentation):
    torch.manual_seed(0)
    settings = Augmentation(**{"size": 32, "flip": False, "shift": 0, **augmentation})
    return TrainingStep(
        model or build_model(small_network(), 3), choose_runtime("cuda", precision, mode), Optimisation(), settings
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


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_graph_and_eager_give_the_same_loss_curve(precision):
    graphed = make_step(precision, "graph")
    curve = loss_curve(graphed)
    assert graphed.mode == "graph"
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

    elapsed_ms(spin, runtime, 3)
    started = time.perf_counter()
    timed = elapsed_ms(spin, runtime)
    assert timed > 40  # 200 million cycles, at under 5 GHz
    assert timed == pytest.approx(1000 * (time.perf_counter() - started), rel=0.05)


def test_nvml_reads_this_card():
    bench = api.bench(small_network(), device="cuda", max_seconds=1)
    assert bench.conditions.driver and bench.conditions.device_name == torch.cuda.get_device_name()
    watts = 1000 * bench.results[0].joules_per_step / bench.results[0].step_ms
    assert 10 < watts < 2000


def test_the_device_works_on_after_running_out_of_memory():
    sizes = {"batch_size": (8192, 4), "resolution": 224}
    too_large, fits = api.bench("efficientnet-b0", device="cuda", precision="fp32", max_seconds=1, **sizes).results
    assert (too_large.status, fits.status, fits.mode) == ("out of memory", "measured", "graph")


def test_a_demo_search(tmp_path):
    result = api.search("demo", out=tmp_path, trials=8, finalist_seeds=2, device="cuda")
    assert result.record.plan.timed_on.mode == "graph"
    assert result.counted == 8 and result.best.accuracy > 0.8


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "rmsprop"])
def test_every_trick_survives_capture(pictures, trained, tmp_path, capsys, optimizer):
    tricks = {"mixup": 0.2, "cutmix": 0.5, "randaugment": 6, "jitter": 0.1, "cutout": 0.2, "min_area": 0.5, "ema": 0.99}
    settings = {"epochs": 40, "resizing": "progressive", "start_size": 12, "optimizer": optimizer, "teacher": trained}
    model = api.train(small_network(), pictures, out=tmp_path, device="cuda", **settings, **tricks)
    assert "eagerly" not in capsys.readouterr().err and model.record.test_accuracy > 0.8


def test_a_step_that_cannot_be_captured_runs_eagerly(capsys):
    model = build_model(small_network(), 3)
    model.register_forward_hook(lambda _module, _inputs, logits: logits * (logits.sum().item() != 0))
    step = make_step(None, "graph", model, flip=True)
    curve = loss_curve(step)
    assert step.mode == "eager" and "runs eagerly" in capsys.readouterr().err
    assert curve[-1] < 0.7 * curve[0]
