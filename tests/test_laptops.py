"""CPUs without oneDNN, Apple's MPS, cards whose fp16 is broken, and Windows' WDDM. All but the first are faked."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pynvml
import pytest
import torch
from helpers import small_network
from hypothesis import given
from hypothesis import strategies as st
from simulated_card import simulated_card

from nas import UserError
from nas.common.progress import warn_once
from nas.data.augmentation.augment import Augmentation
from nas.device import cpu, depthwise, mps, nvml, precision_check, selection
from nas.device import runtime as runtime_module
from nas.device.runtime import Runtime, choose_runtime, exact_runtime
from nas.device.trial_network import TrialNetwork
from nas.executors.pool import local_devices, open_pool
from nas.models.build import build_model
from nas.training.distributed import ranks
from nas.training.scoring import infer
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep, prepare_model

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_fresh_trials(monkeypatch, tmp_path):
    monkeypatch.setenv("STEPNAS_CACHE", str(tmp_path / "cache"))
    for module in (cpu, mps, precision_check):
        monkeypatch.setattr(module, "_SIDE", 16)
    warn_once.cache_clear()


def uses_nnpack():
    return torch._C._get_nnpack_enabled()


@pytest.fixture
def without_onednn(monkeypatch):
    """The shifted kernel without NNPACK seems the fastest. The list gets each kernel that is timed."""
    timed = []

    def seconds(_network, kernel):
        timed.append(kernel)
        return (1 if kernel is depthwise.KERNELS["shifted"] else 5) + uses_nnpack()

    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(TrialNetwork, "seconds", seconds)
    return timed


@given(st.sampled_from([3, 5, 7]), st.integers(1, 2), st.integers(1, 12), st.integers(1, 12), st.booleans())
def test_the_shifted_kernel_equals_pytorchs(size, stride, height, width, is_channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    x = torch.randn(2, 6, height, width).contiguous(memory_format=layout).requires_grad_()
    weight = torch.randn(6, 1, size, size, requires_grad=True)
    found, expected = depthwise.shifted(x, weight, stride), depthwise.default(x, weight, stride)
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(expected)
    gradients = [torch.autograd.grad(output, (x, weight), upstream) for output in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_shifted_kernel_rounds_to_bf16_only_once():
    x, weight = torch.randn(2, 6, 9, 9).bfloat16(), torch.randn(6, 1, 7, 7).bfloat16()
    expected = depthwise.default(x.float(), weight.float(), 1).bfloat16()
    torch.testing.assert_close(depthwise.shifted(x, weight, 1), expected)


def test_a_cpu_with_onednn_runs_no_trial(monkeypatch, needs):
    needs(torch.backends.mkldnn.is_available(), "oneDNN")
    monkeypatch.setattr(TrialNetwork, "random", Mock(side_effect=AssertionError("a trial ran")))
    assert choose_runtime("cpu").depthwise == "onednn"


def test_without_onednn_the_fastest_kernels_are_chosen_once_in_fp32(without_onednn):
    random_state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):  # as a user's program may call it
        assert choose_runtime("cpu") == Runtime(CPU, "fp32", "eager", depthwise="shifted", nnpack=False)
    assert torch.equal(torch.get_rng_state(), random_state)
    without_onednn.clear()
    assert exact_runtime("cpu") == choose_runtime("cpu") and not without_onednn


@pytest.mark.parametrize("kernel", [lambda x, w, s: depthwise.default(x, w.flip(2), s), Mock(side_effect=RuntimeError)])
def test_a_cpu_kernel_that_is_wrong_or_broken_is_not_chosen(without_onednn, monkeypatch, capsys, kernel):
    monkeypatch.setitem(depthwise.KERNELS, "shifted", kernel)
    assert choose_runtime("cpu").depthwise is None
    assert "`shifted` is not used" in capsys.readouterr().err


def test_a_damaged_or_unwritable_cache_only_repeats_the_trial(without_onednn, monkeypatch, tmp_path):
    chosen = choose_runtime("cpu")
    (verdict,) = (tmp_path / "cache").glob("*.txt")
    verdict.write_bytes(b"\xff")
    assert choose_runtime("cpu") == chosen and verdict.read_text() == "shifted"
    monkeypatch.setenv("STEPNAS_CACHE", str(verdict / "under a file"))
    assert choose_runtime("cpu") == chosen


def test_steps_and_frozen_passes_run_the_chosen_kernels(without_onednn, monkeypatch):
    runtime, model, seen = choose_runtime("cpu"), build_model(small_network(), 3), set()

    def watched(*arguments):
        seen.add((torch.is_grad_enabled(), uses_nnpack()))
        return depthwise.shifted(*arguments)

    monkeypatch.setitem(depthwise.KERNELS, "shifted", watched)
    pictures = torch.randint(256, (4, 3, 16, 16), dtype=torch.uint8)
    infer(prepare_model(model, runtime), pictures, runtime)
    TrainingStep(model, runtime, Optimisation(), Augmentation(size=16))(pictures, torch.arange(4) % 3, 0.01)
    assert seen == {(False, False), (True, False)} and uses_nnpack()


def test_a_resumed_run_keeps_its_cpu_kernels(without_onednn, monkeypatch):
    began = choose_runtime("cpu")
    assert Runtime.recorded_in(replace(began.conditions(), tuning={})) == Runtime(CPU, "fp32", "eager")
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", True)
    assert Runtime.recorded_in(began.conditions()) == began


def test_a_run_that_began_with_onednn_resumes_without_it(without_onednn, capsys):
    conditions = Runtime(CPU, "fp32", "eager", depthwise="onednn").conditions()
    assert Runtime.recorded_in(conditions).depthwise == "shifted" and "began with oneDNN" in capsys.readouterr().err


@pytest.fixture
def mac(monkeypatch):
    """A Mac whose GPU is the CPU under another name. Its `seconds` are against the CPU's 1, and it applies `fault`."""
    gpu = SimpleNamespace(seconds=0.5, fault=lambda tensor: tensor, trials=0)

    def to(network, _device):
        gpu.trials += 1
        return Mock(results=lambda: [gpu.fault(each) for each in network.results()], seconds=lambda: gpu.seconds)

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(TrialNetwork, "to", to)
    monkeypatch.setattr(TrialNetwork, "seconds", lambda *_: 1)
    return gpu


@pytest.mark.parametrize(("seconds", "device"), [(0.5, "mps"), (2, "cpu")])
def test_auto_takes_mps_only_if_it_is_faster(mac, seconds, device):
    mac.seconds = seconds
    assert [choose_runtime().device.type for _ in range(2)] == [device] * 2 and mac.trials == 1
    assert choose_runtime("mps").device.type == "mps" and choose_runtime("cpu").device == CPU


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda tensor: tensor * 1.1, "its results differ"),
        (lambda tensor: tensor * torch.nan, "its results are NaN"),
        (Mock(side_effect=NotImplementedError("no such operator")), "no such operator"),
    ],
)
def test_auto_leaves_an_mps_that_is_wrong_or_broken(mac, capsys, fault, reason):
    mac.fault = fault
    assert choose_runtime().device == CPU and f"MPS is not used: {reason}" in capsys.readouterr().err


def test_under_auto_what_mps_cannot_do_goes_to_the_cpu_without_a_trial(mac):
    assert local_devices(None, 3) == ["cpu"] * 3
    assert choose_runtime(mode="compile").device == exact_runtime(None).device == CPU
    assert selection.without_mps("Auto", "has no float64") == "cpu" and mac.trials == 0
    with pytest.raises(UserError, match=r"--device mps has one worker\. Use --device cpu"):
        local_devices("mps", 3)


def test_a_searchs_worker_takes_mps_unless_the_mode_or_the_data_rule_it_out(mac):
    with open_pool(None, None, None, 60, in_process=["cpu", "mps"]) as pool:
        assert not pool.executors
        assert pool.describe_devices(None, None)[0].conditions.device == "mps"
        assert pool.describe_devices(None, "compile")[0].conditions.device == "cpu"
        pool.avoid_mps("has no float64")
        assert pool.describe_devices(None, None)[0].conditions.device == "cpu"


def test_torchrun_on_a_mac_trains_on_the_cpu(mac, monkeypatch):
    monkeypatch.setattr(ranks, "under_torchrun", lambda: True)
    monkeypatch.setattr(ranks, "distributed", Mock(get_rank=lambda: 0, get_world_size=lambda: 2))
    with ranks.process_group(None) as own:
        assert own.device == "cpu"
    with pytest.raises(UserError, match="cannot train under torchrun"), ranks.process_group("mps"):
        pass


@pytest.fixture
def older_card(monkeypatch):
    """A card without bf16. Its arithmetic is the CPU's, with `fault` applied to the pictures."""
    card = SimpleNamespace(fault=lambda tensor: tensor, checks=0)
    real_to = TrialNetwork.to

    def to(network, _device, dtype):
        card.checks += 1
        return real_to(replace(network, pictures=card.fault(network.pictures)), CPU, dtype)

    monkeypatch.setenv("STEPNAS_DEPTHWISE", "cudnn")
    monkeypatch.setattr(runtime_module, "choose_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GeForce GTX 1660")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    monkeypatch.setattr(TrialNetwork, "to", to)
    return card


@pytest.mark.parametrize(("asked", "chosen"), [(None, "fp16"), ("bf16", "bf16")])
def test_a_sound_card_passes_the_precision_check_once(older_card, asked, chosen):
    assert [choose_runtime(precision=asked).precision for _ in range(2)] == [chosen] * 2 and older_card.checks == 1


@pytest.mark.parametrize(("factor", "reason"), [(torch.nan, "are NaN"), (0, "differ from the CPU's")])
def test_a_card_with_broken_fp16_trains_in_fp32(older_card, capsys, factor, reason):
    older_card.fault = lambda tensor: tensor * factor
    assert choose_runtime().precision == "fp32"
    assert f"fp16 fails a check on this GPU: its results {reason}" in capsys.readouterr().err
    with pytest.raises(UserError, match=rf"--precision fp16 fails a check.*{reason}.*Use --precision fp32"):
        choose_runtime(precision="fp16")
    assert choose_runtime(precision="fp32").precision == "fp32" and older_card.checks == 2


def test_a_full_card_is_not_taken_for_a_broken_or_a_sound_one(older_card):
    older_card.fault = Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory"))
    assert choose_runtime().precision == "fp16"
    older_card.fault = lambda tensor: tensor * torch.nan
    assert choose_runtime().precision == "fp32"


@pytest.mark.skipif(torch.cuda.is_available(), reason="the simulated card would take the real one's place")
def test_the_precision_check_keeps_its_tensors_on_the_card():
    with simulated_card(6) as card:
        problem = precision_check.precision_problem(torch.device("cuda", 0), torch.float16)
    assert "differ" in problem  # since this card makes its values up
    assert card.kernels["convolution_backward"] and not card.faults


US, TRAINER, DESKTOP = [1], [2], [3, 4, 5]


@pytest.mark.parametrize(
    ("system", "model", "computing", "drawing", "expected"),
    [
        ("Windows", pynvml.NVML_DRIVER_WDDM, US + DESKTOP, DESKTOP, []),
        ("Windows", pynvml.NVML_DRIVER_WDDM, US + DESKTOP + TRAINER, DESKTOP, ["1 other process is using the GPU"]),
        ("Windows", pynvml.NVML_DRIVER_WDDM, US + DESKTOP, None, []),
        ("Windows", None, US + DESKTOP, DESKTOP, []),
        ("Windows", pynvml.NVML_DRIVER_WDM, US + TRAINER, None, ["1 other process is using the GPU"]),
        ("Linux", None, US + DESKTOP, DESKTOP, ["3 other processes are using the GPU"]),
    ],
)
def test_desktop_programs_under_wddm_are_not_other_processes(monkeypatch, system, model, computing, drawing, expected):
    def query(answer):
        unsupported = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return Mock(side_effect=unsupported) if answer is None else Mock(return_value=answer)

    def processes(pids):
        return pids and [SimpleNamespace(pid=pid) for pid in pids]

    monkeypatch.setattr(nvml, "_started", lambda: True)
    monkeypatch.setattr(nvml.platform, "system", lambda: system)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", query(0))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentDriverModel", query(model))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", query(processes(computing)))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGraphicsRunningProcesses", query(processes(drawing)))
    assert nvml.Card("card").disturbances() == expected
