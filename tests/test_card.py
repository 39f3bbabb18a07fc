"""The CUDA branches of whole commands, on a simulated card, and planted faults that show what the card notices."""

import gc
from dataclasses import replace
from types import SimpleNamespace

import gpu_check
import numpy as np
import pytest
import torch
from helpers import small_network, write_classes
from simulated_card import GIB, simulated_card
from test_fit import LARGER, hub, short_trainings  # noqa: F401

from nas import DataOptions, Workload, api, load_space
from nas.data.augmentation.augment import Augmentation
from nas.data.batches import Batches
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.device.runtime import choose_runtime
from nas.models.build import build_model
from nas.runs.model_record import Phase
from nas.timing.steps.long_runs import for_long_run
from nas.training.step.memory import estimate_training_bytes
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real card; run `make gpu-check`")
SIZES = pytest.mark.parametrize("card", [6, 80], indirect=True)


@pytest.fixture
def card(request):
    with simulated_card(getattr(request, "param", 6)) as card:
        yield card
        gc.collect()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Enough for a proxy's whole batch."""
    return write_classes(tmp_path_factory.mktemp("photos"), per_class=62, size=224)


def assert_clean(card, messages):
    assert not card.faults and card.replays and "eagerly" not in messages and not card.failed_allocations


@SIZES
def test_bench(nas, card):
    (found,) = nas("bench", "efficientnetv2-s", "--resolution", 224, "--max-seconds", 0.1)["results"]
    assert found["mode"] == "graph" and found["step_ms"] > 0 and 4 * GIB < found["peak_memory_bytes"] < 5.5 * GIB
    assert_clean(card, nas.stderr)


@pytest.mark.slow
@SIZES
def test_search(nas, card, photos, monkeypatch):
    monkeypatch.setattr("nas.training.proxies.pack_size._CHECKED_STEPS", 4)
    monkeypatch.setattr("nas.training.proxies.pack_size._LARGEST", 2)
    if card.size == 6 * GIB:  # a step in several passes is slow to simulate, and the larger card runs these in full
        monkeypatch.setattr("nas.training.proxies.pack_size._disagreement", lambda *_: None)
        monkeypatch.setattr("nas.training.step.graph.WARMUP_STEPS", 1)
        monkeypatch.setattr("nas.search.workers.schedule.Schedule.next_retraining", lambda *_: None)
    steps = ("--proxy-steps", 4, "--finalist-steps", 4, "--finalists", 1, "--finalist-seeds", 1)
    found = nas("search", photos, "--trials", 2, "--time", "1h", *steps)
    assert (found["space"], found["target"]["resolution"], found["proxy"]["batch_size"]) == ("efficientnetv2", 224, 128)
    assert [trial["state"] for trial in found["trials"] + found["finalists"]] == ["complete"] * (
        2 if card.size == 6 * GIB else 4
    )
    assert_clean(card, nas.stderr)


@SIZES
def test_train_keeps_its_recipe_and_splits_a_batch_that_would_not_fit_at_the_last_size(nas, card, photos):
    settings = (
        "--epochs",
        4,
        "--batch-size",
        128,
        "--resizing",
        "progressive",
        "--set",
        "stages=2",
        "--set",
        "randaugment=5",
    )
    found = nas("train", "efficientnetv2-s", photos, *settings)
    assert [epoch["size"] for epoch in found["history"]] == [75, 75, 224, 224] and found["device"] == "cuda:0"
    assert (found["recipe"]["batch_size"], found["recipe"]["accumulate"]) == (128, 1)
    assert ("passes, so that it fits" in nas.stderr) == (card.size == 6 * GIB)
    assert not card.faults and not card.failed_allocations


@pytest.mark.slow
@SIZES
def test_fit(nas, card, photos, hub, monkeypatch):  # noqa: F811
    monkeypatch.setattr("nas.fitting.listing.find_spec", lambda _: None)  # the weights are made up
    monkeypatch.setattr("nas.runs.fits.record.FitRecord.beats_chance", lambda *_: True)  # and so are the scores
    found = nas("fit", photos, "--time", "1h", "--trials", 1, "--resolution", 224, "--donor", LARGER)
    assert {"teacher", "L", "M", "S"} <= {model["name"] for model in found["models"]} and found["trials"] == 1
    assert api.load_model(f"{found['fit']}:S").record.conditions.mode == "graph"  # once pruning has finished
    assert "left out" not in found["summary"] and card.kernels["_linalg_eigh"] and card.kernels["_linalg_solve_ex"]
    assert_clean(card, nas.stderr)


def test_training_recovers_when_another_program_takes_the_memory_halfway(nas, card, photos, monkeypatch):
    monkeypatch.setattr("nas.training.monitor.Monitor.epoch_ended", lambda *_: setattr(card, "size", GIB))
    settings = ("--epochs", 2, "--batch-size", 128, "--resizing", "progressive", "--resolution", 224)
    found = nas("train", "resnet18", photos, *settings)
    assert len(found["history"]) == 2 and card.failed_allocations and "each update now takes" in nas.stderr


def step_and_batch(network, count=64, model=None, **augmentation):
    size, runtime = network.resolution, choose_runtime()
    step = TrainingStep(
        model or build_model(network, 10), runtime, Optimisation(), Augmentation(size=size, **augmentation)
    )
    pictures = torch.zeros(count, size, size, 3, dtype=torch.uint8, device="cuda").permute(0, 3, 1, 2)
    return step, (pictures, torch.zeros(count, dtype=torch.long, device="cuda"), 0.1)


def test_a_step_never_waits_and_randaugment_adds_at_most_half_to_its_kernels(card):
    def kernels(**augmentation):
        step, batch = step_and_batch((space := load_space("tiny")).architecture(space.baseline_picks), **augmentation)
        step(*batch)
        card.waits = 0
        for _ in range(3):
            card.kernels.clear()
            step(*batch)
        assert card.waits == 0 and step.runtime.mode == "graph" and not card.faults
        return card.kernels.total()

    assert kernels() < kernels(randaugment=10) <= 1.5 * kernels()
    assert kernels(randaugment=10, mixup=0.2, cutmix=0.2, jitter=0.2, cutout=0.2, min_area=0.5) > kernels()


@pytest.mark.parametrize("name", ["efficientnetv2-b0", "resnet18"])
def test_the_estimate_of_memory_is_a_little_over_the_cards_count(card, name):
    network = replace(api.resolve(name), resolution=160)
    step, batch = step_and_batch(network)
    step(*batch), step(*batch)
    assert (
        0.95
        < sum(estimate_training_bytes(network, Workload(resolution=160, batch_size=64, classes=10), "bf16")) / card.peak
        < 1.4
    )


def test_pinned_memory_is_bounded(card, pictures):
    examples = load(discover(pictures, DataOptions()), DataOptions()).examples("train", Shape(16))
    assert len(list(Batches(examples, torch.device("cuda", 0), resident=False).shuffled(4, 100, 0))) == 100
    assert 1 < card.most_pinned <= 8


def planted(hook):
    """Four steps of a network whose outputs go through this function."""
    model = build_model(small_network(), 10)
    model.register_forward_hook(lambda _, __, logits: hook(logits))
    step, batch = step_and_batch(small_network(), 8, model)
    for _ in range(4):
        step(*batch)
    return step, batch


def test_the_card_notices_tensors_on_different_devices(card):
    with pytest.raises(RuntimeError, match="same device"):
        planted(lambda logits: logits + torch.zeros(10))


@pytest.mark.parametrize(
    "wait", [lambda x: x.sum().item(), lambda x: x.cpu(), lambda x: torch.tensor([1], device=x.device)]
)
def test_the_card_notices_a_wait_in_warm_up_or_during_a_capture(card, wait):
    assert planted(lambda logits: (wait(logits), logits)[1])[0].runtime.mode == "eager" and not card.faults
    planted(lambda logits: (card.capturing and wait(logits), logits)[1])
    assert card.faults == ["operation not permitted when stream is capturing"]


def test_the_card_notices_allocations_during_a_capture(card):
    kept = []
    planted(lambda logits: (kept.append(torch.zeros_like(logits)), logits + kept[-1])[1])
    planted(lambda logits: (card.capturing and torch.zeros(1).pin_memory(), logits)[1])
    assert ["reset it" in card.faults[0], "pinned" in card.faults[1]] == [True, True]


def test_the_card_notices_a_graph_whose_memory_is_gone(card):
    kept = [torch.ones(10, device="cuda")]
    step, batch = planted(lambda logits: logits + kept[0])
    kept.clear()
    with pytest.raises(RuntimeError, match="has been freed"):
        step(*batch)


def test_the_card_notices_a_use_across_streams_without_an_event(card, monkeypatch):
    planted(lambda logits: logits)
    assert not card.faults
    for stream in card._streams[1:]:
        monkeypatch.setattr(stream, "wait_stream", lambda _: None)
    planted(lambda logits: logits)
    assert "races with stream 0" in card.faults[0]


def test_the_card_notices_memory_beyond_its_size(card):
    kept = [torch.empty(GIB, dtype=torch.uint8, device="cuda") for _ in range(5)]
    with pytest.raises(torch.OutOfMemoryError):
        kept[0].clone()
    kept.pop()
    assert kept[0].clone().is_cuda and card.failed_allocations == 1


def test_the_gpu_check_can_make_its_data(tmp_path):
    with np.load(gpu_check.demo_at_64_px(tmp_path / "demo.npz")) as arrays:
        assert arrays["images"].shape == (len(arrays["labels"]), 64, 64, 3)


def test_a_long_training_is_timed_before_it_chooses_how_to_run(card):
    network, runtime = small_network(), choose_runtime()
    phases = [Phase(first_epoch=1, last_epoch=10, size=16, randaugment=0, mixup=0, cutmix=0, dropout=0)]
    workload = Workload(resolution=16, batch_size=8, classes=3)
    short, long = (for_long_run(runtime, network, workload, phases, steps, False) for steps in (100, 10**7))
    assert (short.autotune, long.autotune) == (False, True) and card.replays and not card.faults


def test_energy_is_the_cards_count_over_the_steps(card, monkeypatch):
    meter = SimpleNamespace(joules=lambda: 0.2 * card.ms, power_capped=bool, disturbances=list, name=str)  # 200 W
    monkeypatch.setattr("nas.device.runtime.card_of", lambda _: meter)
    monkeypatch.setattr("nas.timing.bench._ENERGY_WINDOW_MS", 20)
    (found,) = api.bench(small_network(), max_seconds=0.1).results
    assert found.joules_per_step == pytest.approx(0.2 * found.step_ms, rel=0.02)
