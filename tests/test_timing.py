import itertools
from dataclasses import astuple, replace

import numpy as np
import pynvml
import pytest
import torch
import torchvision
from helpers import QUICK, small_network, small_space
from scipy import stats

from nas import UserError, api, load_space, save_architecture
from nas.device import nvml
from nas.device.runtime import choose_runtime
from nas.runs.conditions import Workload
from nas.scaling.coverage import blocks_of, widened_spaces
from nas.scaling.rule import MAX_GROWTH, grow
from nas.timing import timer
from nas.timing.latency.measure import Sample
from nas.timing.profile import BlockTable, Profile
from nas.timing.steps.benchmark_step import BenchmarkStep
from nas.timing.timer import Sampling, median_of, time_interleaved
from nas.training.step.memory import estimate_training_bytes

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="describes a machine without a GPU")


@pytest.fixture
def fake_time(monkeypatch):
    """Actions return how long they pretend to take."""
    monkeypatch.setattr(timer, "sample", lambda action, *_: Sample(action(), False))


@pytest.mark.parametrize("size", [6, 7, 20, 101])
def test_the_interval_is_scipys(size):
    samples = np.random.default_rng(size).lognormal(size=size)
    assert astuple(median_of(samples))[1:] == tuple(stats.quantile_test(samples).confidence_interval(0.95))


def test_drift_cancels_in_the_ratio(fake_time):
    slowdown = (1 + call / 40 for call in itertools.count())
    actions = [lambda: 10 * next(slowdown), lambda: 30 * next(slowdown)]
    timings = time_interleaved(actions, choose_runtime("cpu"), Sampling(tolerance=0.01, seconds=60, min_rounds=40))
    assert timings.tight
    assert timings.absolute(1).value / timings.absolute(0).value == pytest.approx(3, rel=0.02)
    assert timings.absolute(0).relative_error > 0.05  # and the absolute time owns up to it


def test_the_time_cap_is_reported(fake_time):
    rng = np.random.default_rng(0)
    assert not time_interleaved([lambda: rng.uniform(1, 9)], choose_runtime("cpu"), Sampling(0.001, seconds=0)).tight


def test_bench_mixes_our_models_and_timms(nas):
    save_architecture(small_network(), "a.json")
    flags = ("--resolution", 32, "--batch-size", "2,4", "--classes", 10, "--max-seconds", 0.1, "--device", "cpu")
    found = nas("bench", "a.json", "timm:test_resnet", "--stages", *flags)
    assert found["device"] == "cpu" and found["conditions"]["driver"] is None
    assert [result["batch_size"] for result in found["results"]] == [2, 4, 2, 4]
    for result in found["results"]:
        assert 0 < result["step_ms_low"] <= result["step_ms"] <= result["step_ms_high"]
        assert result["peak_memory_bytes"] > 16 * result["params"] and result["inference_ms"] > 0
        assert result["joules_per_step"] is None
    assert list(found["results"][0]["stages"]) == ["stem", "stage 1", "stage 2", "head", "classifier"]


def test_a_batch_that_does_not_fit_is_reported(nas):
    save_architecture(small_network(), "a.json")
    fits, too_large = nas("bench", "a.json", "--batch-size", "2,900000000", "--max-seconds", 0.1, "--device", "cpu")[
        "results"
    ]
    assert fits["status"] == "measured"
    assert (too_large["status"], too_large["batch_size"], too_large["step_ms"]) == ("out of memory", 900000000, None)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_memory_estimate_is_near_the_measured_peak(precision):
    network, workload = small_network(64), Workload(resolution=64, batch_size=16, classes=10)
    measured = BenchmarkStep(network, workload, choose_runtime("cpu", precision)).peak_bytes()
    assert sum(
        estimate_training_bytes(network, Workload(resolution=network.resolution, batch_size=16, classes=10), precision)
    ) == pytest.approx(measured, rel=0.35)


@needs_no_gpu
def test_cuda_without_a_gpu_is_an_error(nas):
    assert "torch can use no GPU" in nas.error("bench", "resnet18", "--device", "cuda")


@needs_no_gpu
def test_a_gpu_that_torch_cannot_use_is_warned_of(monkeypatch, capsys):
    monkeypatch.setattr(nvml, "gpu_count", lambda: 1)
    assert choose_runtime().device.type == "cpu"
    assert "GPU that torch cannot use" in capsys.readouterr().err


def test_cards_are_found_by_uuid_and_missing_readings_are_none(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    handles = {"GPU-b": "second", "MIG-m": "slice"}
    monkeypatch.setattr(nvml, "_started", lambda: True)
    for name, answer in {
        "GetHandleByUUID": lambda uuid: handles.get(uuid) or unsupported(),
        "GetDeviceHandleFromMigDeviceHandle": {"slice": "board"}.get,
        "GetTotalEnergyConsumption": unsupported,
        "GetCurrentClocksEventReasons": unsupported,
        "GetCurrentClocksThrottleReasons": lambda _: 0x40 | 0x04 | 0x01,
        "GetComputeRunningProcesses": lambda _: ["us", "another"],
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answer)
    card = nvml.Card.with_uuid("b")
    assert (card.handle, nvml.Card.with_uuid("m").handle, nvml.Card.with_uuid("x")) == ("second", "board", None)
    assert card.joules() is None and card.power_capped()
    assert card.disturbances() == [
        "the GPU is throttled: hardware thermal limit",
        "1 other process is using the GPU",
    ]


def test_coverage_is_exactly_the_spaces_blocks():
    space = small_space(layers="0..2", channels=[8, 16])
    assert blocks_of(space) == {block for picks in space.all_picks() for block in space.architecture(picks).blocks()}


def test_family_coverage_holds_every_scaled_network():
    space = load_space("tiny")
    table = BlockTable(
        [(block, 1.0) for each in widened_spaces(space, None) for block in blocks_of(each, deepened=True)]
    )
    rng = np.random.default_rng(0)
    for network in space.sample(60):
        scaled = grow(network, rng.uniform(0, MAX_GROWTH), max_resolution=int(rng.integers(32, 90)))
        assert all(table.ms(block) for block in scaled.blocks())


@pytest.fixture(scope="module")
def profile_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "profile.json"
    space = small_space(block="fused", expansion=1)
    made = api.profile(space, out=path, batch_size="8", held_out="4", device="cpu", precision="fp32")
    assert (made, made.id) == (Profile.load(path), Profile.load(path).id)
    return path


def test_a_stock_network_is_timed_with_the_classes_of_the_run_beside_it(finished_run):
    timed = api.bench("resnet18", finished_run.folder, resolution=16, batch_size=2, max_seconds=0.1, device="cpu")
    reference = torchvision.models.resnet18(num_classes=finished_run.record.plan.target.classes)
    assert timed.results[0].params == sum(parameter.numel() for parameter in reference.parameters())


def test_a_search_with_a_profile_predicts_and_says_so(nas, profile_file, pictures, tmp_path):
    space, made = small_space(block="fused", expansion=1), Profile.load(profile_file)
    result = api.search(pictures, space=space, out=tmp_path / "run", trials=3, profile=profile_file, **QUICK)
    assert [trial.step_ms for trial in result.record.trials] == [
        made.step_ms(space.architecture(trial.picks)) for trial in result.record.trials
    ]
    text = nas.text("show", result.folder)
    assert "predicted for" in text and f"nas bench {result.folder}:{result.best.id}" in text
    (predicted,) = nas("bench", result.folder, "--profile", profile_file)["results"]
    assert (predicted["status"], predicted["step_ms"]) == ("predicted", pytest.approx(result.best.step_ms))


def test_a_profile_refuses_what_it_does_not_cover(nas, profile_file, pictures, tmp_path):
    with pytest.raises(UserError, match="does not cover the space"):
        api.search(pictures, space=small_space(), out=tmp_path / "run", profile=profile_file)
    save_architecture(small_space(block="fused", expansion=1).sample(1)[0], "a.json")
    assert "--batch-size 8, not 16" in nas.error("bench", "a.json", "--profile", profile_file, "--batch-size", 16)
    assert "--family" in nas.error("scale", "a.json", "--profile", profile_file, "--step-ms", "100,200,300")


def test_a_profile_knows_the_targets_memory(profile_file):
    made = Profile.load(profile_file)
    cramped = replace(made, conditions=replace(made.conditions, memory_bytes=1000))
    network = small_space(block="fused", expansion=1).sample(1)[0]
    assert api.bench(network, profile=cramped).results[0].status == "out of memory"


def test_a_profile_of_the_other_kind_is_refused(profile_file):
    with pytest.raises(UserError, match="a latency-profile is needed here"):
        api.bench("efficientnet-b0", profile=Profile.load(profile_file), runtime="onnxruntime")


def test_a_named_network_is_timed_at_the_size_of_the_others(trained):
    named = ("timm:test_resnet", "resnet18")
    timed = api.bench(named[0], trained.folder, named[1], batch_size=2, max_seconds=0.1, device="cpu").results
    assert [result.input for result in timed] == [trained.input] * 3
    file = api.export(trained, out="model.onnx").path
    timed = api.bench("efficientnet-b0", file, max_seconds=0.1).results
    assert [result.resolution for result in timed] == [trained.input.height] * 2
