"""Choosing a device, its kernels and its settings. The GPU's answers are stood in for, where they are needed."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from helpers import small_network
from simulated_graphs import simulate

from nas import UserError
from nas.data.augmentation.augment import Augmentation
from nas.device import depthwise, kernel_trial, memory, selection
from nas.device.runtime import Runtime, choose_runtime
from nas.executors.pool import local_devices
from nas.models.build import build_model
from nas.timing.steps.long_runs import with_what_pays
from nas.training.step import training_step as step_module
from nas.training.step.optimisation import Optimisation
from nas.training.step.training_step import TrainingStep

CPU = torch.device("cpu")


@pytest.mark.parametrize(("check", "interpret"), [("values", "1"), ("compile_for_h100", "0")])
def test_the_triton_kernels(needs, tmp_path, check, interpret):
    needs(find_spec("triton"), "Triton")
    environment = os.environ | {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("triton_checks.py")
    done = subprocess.run([sys.executable, script, check], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_trial_drops_kernels_that_are_wrong_or_broken_and_notices_a_stall(monkeypatch, capsys):
    seen = set()

    def stalling(x, *rest):
        time.sleep(0 if x.shape in seen or len(x) == 2 else 0.3)
        seen.add(x.shape)
        return depthwise.default(x, *rest)

    def broken(*_):
        raise ImportError("no compiler")

    monkeypatch.setattr(kernel_trial, "_TIMED_SHAPE", (2, 8, 8))
    kernels = {"stalling": stalling, "wrong": lambda x, w, s: depthwise.default(x, w.flip(2), s), "broken": broken}
    times = kernel_trial.time_kernels({**kernels, "native": depthwise.native}, CPU, torch.float32)
    assert list(times) == ["stalling", "native"] and times["stalling"].first_call_seconds > kernel_trial.STALL_SECONDS
    warnings = capsys.readouterr().err
    assert "wrong depthwise kernel is not used: its results differ" in warnings and "no compiler" in warnings


def test_the_fastest_kernel_that_does_not_stall_is_chosen_once(monkeypatch, tmp_path):
    times = {"cudnn": (0.7, 1), "triton": (0.01, 2), "native": (0.0, 3)}
    answers = [{name: kernel_trial.KernelTimes(*pair) for name, pair in times.items() if name != "triton"}]
    assert kernel_trial.best_kernel({name: kernel_trial.KernelTimes(*pair) for name, pair in times.items()}) == "triton"
    monkeypatch.setenv("STEPNAS_CACHE", str(tmp_path / "new"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "H100")
    monkeypatch.setattr(kernel_trial, "time_kernels", lambda *_: answers.pop())
    assert [kernel_trial.depthwise_kernel_for(CPU, torch.float32) for _ in range(2)] == ["native"] * 2


@pytest.fixture
def cards(monkeypatch):
    capabilities = []
    for name, answer in {
        "is_available": lambda: True,
        "device_count": lambda: len(capabilities),
        "get_device_capability": capabilities.__getitem__,
        "get_device_name": lambda _: "Tesla V100",
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_120", "compute_120"],
        "set_device": lambda _: None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    return capabilities


def test_a_card_that_this_torch_has_no_kernels_for_is_not_used(cards, capsys):
    cards.append((7, 0))
    assert selection.choose_device(None) == CPU and "CUDA 12.6" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"no kernels for the Tesla V100 \(compute capability 7.0\).*Install"):
        selection.choose_device("cuda")
    cards += [(6, 1), (8, 9), (10, 0), (13, 0)]
    assert selection.choose_device(None) == torch.device("cuda", 2)
    assert local_devices("all", None) == ["cuda:2", "cuda:4"]


def test_a_gpu_run_from_before_kernels_were_recorded_keeps_its_settings(cards):
    cards.append((9, 0))
    older = replace(choose_runtime("cpu", "fp32").conditions(), device="cuda:0", tuning={"benchmark": "True"})
    assert Runtime.recorded_in(replace(older, mode="graph")) == Runtime(
        torch.device("cuda:0"), "tf32", "graph", cuda_graph=True, depthwise="cudnn", autotune=True
    )
    assert Runtime.recorded_in(replace(older, tuning={"tf32": "False"})).precision == "fp32"


def test_mps_is_offered_eagerly_and_only_where_it_exists(monkeypatch, capsys):
    if not torch.backends.mps.is_available():
        with pytest.raises(UserError, match="Apple silicon"):
            choose_runtime("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_runtime("mps") == Runtime(torch.device("mps"), "fp32", "eager")
    assert "never been run" in capsys.readouterr().err and local_devices("mps", None) == ["mps"]
    with pytest.raises(UserError, match="--mode eager"):
        choose_runtime("mps", mode="compile")


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage", "cache"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", "inactive_file"),
        ("0::/elsewhere", "", "memory.max", "memory.current", "inactive_file"),
        (
            "2:cpu:/\n4:memory:/job",
            "memory/job",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_free_memory_is_within_the_cgroups_limit(monkeypatch, tmp_path, membership, folder, limit, usage, cache):
    for place, most in ((tmp_path / folder, 1000), (tmp_path / folder / "step", "max")):
        place.mkdir(parents=True, exist_ok=True)
        for name, text in {limit: most, usage: 700, "memory.stat": f"anon 500\n{cache} 200"}.items():
            (place / name).write_text(f"{text}\n")
    (tmp_path / "own").write_text(f"{membership}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert (memory.total_bytes(), memory.available_bytes()) == (1000, 500)


def losses(runtime, model=None):
    torch.manual_seed(0)
    step = TrainingStep(model or build_model(small_network(), 3), runtime, Optimisation(), Augmentation(size=16))
    labels, curve = torch.arange(8) % 3, []
    for number in range(6):
        step((torch.rand(8, 3, 16, 16) * 50 + 60 * labels[:, None, None, None]).byte(), labels, 0.01 / (number + 1))
        curve.append(step.take_mean_loss())
    return step.runtime, curve


@pytest.mark.parametrize(("precision", "tf32"), [("fp32", False), ("tf32", True)])
def test_fp32_is_not_tf32_and_nothing_is_autotuned(precision, tf32):
    cudnn, seen, model = torch.backends.cudnn, set(), build_model(small_network(), 3)
    model.network.stem.conv.weight.register_hook(lambda _: seen.add((cudnn.allow_tf32, cudnn.benchmark)))
    losses(Runtime(CPU, precision, "eager"), model)
    assert seen == {(tf32, False)} and cudnn.allow_tf32


def test_a_compiled_step_is_captured_too(monkeypatch):
    graphed, captures = simulate(monkeypatch)
    calls, plain = [], losses(choose_runtime("cpu", "fp32"))[1]
    monkeypatch.setattr(step_module, "compiled", lambda model: lambda images: calls.append(1) or model(images))
    assert losses(compiling := replace(graphed, mode="compile")) == (compiling, plain)
    assert (len(captures), len(calls)) == (1, 4)  # the check, two warm-up steps and the capture; replays run no Python


def failing_compiler(model):
    return torch.compile(model, backend=lambda *_: 1 / 0)


@pytest.mark.parametrize("compiler", [failing_compiler, lambda model: lambda images: 9 * model(images)])
def test_a_compiled_model_that_fails_or_disagrees_is_not_used(monkeypatch, capsys, compiler):
    monkeypatch.setattr(step_module, "compiled", compiler)
    eager = Runtime(CPU, "fp32", "eager")
    assert losses(replace(eager, mode="compile")) == losses(eager)
    assert "torch.compile is not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("minutes", "shapes", "may_compile", "mode", "autotune"),
    [
        (10, 1, True, "graph", False),
        (60, 1, True, "compile", True),
        (60, 4, True, "graph", False),
        (600, 1, False, "graph", True),
    ],
)
def test_only_a_long_run_is_compiled_or_autotuned(minutes, shapes, may_compile, mode, autotune):
    chosen = with_what_pays(Runtime(CPU, "bf16", "graph", True, "triton"), 60 * minutes, 170, shapes, may_compile)
    assert (chosen.mode, chosen.autotune, chosen.cuda_graph) == (mode, autotune, True)


def test_a_kernel_that_was_chosen_on_a_busy_card_is_not_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("STEPNAS_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "V100")
    monkeypatch.setattr(torch.backends.cudnn, "version", Mock(side_effect=RuntimeError("not compatible with SM < 7.5")))
    monkeypatch.setattr(kernel_trial, "card_of", lambda _: Mock(disturbances=lambda: ["another process"]))
    monkeypatch.setattr(kernel_trial, "time_kernels", lambda *_: {"native": kernel_trial.KernelTimes(0, 1)})
    assert kernel_trial.depthwise_kernel_for(CPU, torch.float32) == "native" and not list(tmp_path.glob("*.txt"))


def test_a_programs_own_fp32_precision_is_kept():
    conv = torch.backends.cudnn.conv
    try:
        conv.fp32_precision = "ieee"
        with Runtime(CPU, "tf32", "eager").cudnn_settings():
            assert conv.fp32_precision == "tf32"
        assert conv.fp32_precision == "ieee"
    finally:
        torch.backends.cudnn.allow_tf32 = True
