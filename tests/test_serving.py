"""Latency, MACs and memory as limits, and profiles from a machine without torch."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from fakes import FakeDevice, fake_plan, replay
from helpers import QUICK_FLAGS, SAMPLES, SMALL_SPACE, small_network

from nas import api, load_architecture, load_space
from nas.costs.built_in import BUILT_IN_COSTS
from nas.costs.counts import count, serving_memory_mb
from nas.export.onnx.graph import network_model
from nas.runs.conditions import Serving
from nas.search.samplers.cost_model import CostModel
from nas.timing.latency import timer as latency
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.profiling import manifest_for

BOARD = Serving(machine="board", onnxruntime="1", provider="CPUExecutionProvider", threads=1)


@pytest.fixture(autouse=True)
def brief(monkeypatch, tmp_path):
    monkeypatch.setattr(latency, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(latency, "_CAREFUL_SECONDS", 0)
    (tmp_path / "space.yaml").write_text(SMALL_SPACE)


def block_ms(block):
    """Of an imagined board, on which 5 × 5 kernels are far slower than their MACs suggest."""
    return 1e-5 * np.prod(block.output_shape) * block.expansion * (7 if block.kernel == 5 else 1)


def board_ms(network):
    return 0.05 + sum(map(block_ms, network.blocks()))


def board_profile(space):
    manifest = manifest_for(space, 10, 20)
    ms = [*map(board_ms, manifest.networks), *(0.002 + block_ms(block) for block in manifest.blocks)]
    return LatencyProfile(**vars(manifest), serving=BOARD, ms=ms)


def test_the_sampler_knows_latency_before_any_trial():
    plan, space = fake_plan(latency_weight=-0.1), load_space("tiny")
    plan = replace(plan, baseline=replace(plan.baseline, custom={"latency_ms": board_ms(plan.baseline_architecture)}))
    picks, profile = [trial.picks for trial in replay(fake_plan("random"), FakeDevice(), 20)], board_profile(space)
    predicted = CostModel(plan, [], None, profile)(picks).cost.custom["latency_ms"]
    assert profile.error < 0.01
    assert predicted == pytest.approx([board_ms(space.architecture(each)) for each in picks], rel=0.03)


def test_the_timed_graph_is_the_exported_one(trained, tmp_path):
    def operators(model):
        settings = onnxruntime.SessionOptions()
        settings.optimized_model_filepath, settings.log_severity_level = str(tmp_path / "optimised.onnx"), 3
        onnxruntime.InferenceSession(model, settings)
        return sorted(node.op_type for node in pytest.importorskip("onnx").load(tmp_path / "optimised.onnx").graph.node)

    exported = api.export(trained, out=tmp_path / "a.onnx").path.read_bytes()
    assert operators(network_model(trained.record.spec, 3).SerializeToString()) == operators(exported)


def test_memory_is_the_weights_and_the_largest_blocks_values():
    # The strided MBConv holds its input, and the outputs of its expansion, depthwise and projection layers.
    values = 8 * 8 * 8 + 32 * 8 * 8 + 32 * 4 * 4 + 16 * 4 * 4
    assert serving_memory_mb(small_network(), 3) == pytest.approx(4e-6 * (count(small_network(), 3).params + values))


def test_a_search_keeps_to_serving_limits_and_so_does_its_family(nas, pictures):
    words = ("search", pictures, "--space", "space.yaml", "--trials", 3, *QUICK_FLAGS)
    found = nas(*words, "--max-macs", "30k", "--max-memory-mb", 1, "--latency-weight", -0.2, "--out", "run")
    best, baseline = found["best"], found["baseline"]
    assert best["macs"] <= 30_000 and found["serving"]["threads"] == 1
    factors = (best["step_ms"] / baseline["step_ms"]) ** -0.07 * (best["params"] / baseline["params"]) ** -0.05
    latency_factor = (best["latency_ms"] / baseline["custom"]["latency_ms"]) ** -0.2
    assert best["reward"] == pytest.approx(best["accuracy"] * factors * latency_factor)
    assert count(load_architecture("run/family/L.json"), 3).macs <= 30_000
    assert "is over --max-latency-ms" in nas.error(*words, "--max-latency-ms", 1e-4, "--out", "never")


def test_show_and_scale_take_limits_that_the_search_did_not_have(nas, finished_run):
    least = min(trial.macs for trial in finished_run.record.trials)
    found = nas("show", finished_run.folder, "--max-macs", least, "--latency-weight", -0.1)
    assert found["best"]["macs"] == least and all(trial["latency_ms"] > 0 for trial in found["trials"])
    family = nas("scale", "efficientnet-b0", "--max-macs", "900M")
    assert family["S"]["macs"] < family["M"]["macs"] < family["L"]["macs"] <= 9e8
    assert "cannot grow" in nas.error("scale", "efficientnet-b0", "--max-memory-mb", 2)


def test_a_kit_runs_without_torch_and_a_search_follows_its_profile(nas, pictures, tmp_path):
    nas("profile", "--space", "space.yaml", "--classes", 3, "--kit", "kit")
    blocked = "import sys, runpy; sys.modules.update(dict.fromkeys(['torch', 'nas', 'onnx', 'scipy', 'PIL']))"
    script = f"{blocked}; runpy.run_path('kit/measure.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script, "--passes", "1"], check=True)
    document = json.loads((tmp_path / "kit/profile.json").read_text())
    (tmp_path / "slow.json").write_text(json.dumps(document | {"ms": [1000 * ms for ms in document["ms"]]}))
    words = ("search", pictures, "--space", "space.yaml", *QUICK_FLAGS, "--out", "run")
    nas(*words, "--trials", 1, "--profile", "slow.json")
    found, profile = nas(*words, "--trials", 2), LatencyProfile.load("slow.json")
    expected = profile.latency_ms(api.resolve("run"))
    assert found["best"]["latency_ms"] == pytest.approx(expected) and found["serving"]["profile_id"] == profile.id
    assert nas("bench", "run", "--profile", "slow.json")["results"][0]["latency_ms"] == pytest.approx(expected)
    assert "new or empty" in nas.error("profile", "--kit", "kit")


def test_the_kept_latency_profile_means_what_it_meant():
    profile = LatencyProfile.load(SAMPLES / "latency-profile-v1.json")
    assert profile.latency_ms(profile.networks[-1]) == pytest.approx(board_ms(profile.networks[-1]), rel=0.02)


def test_bench_gives_latencies_with_intervals(nas, trained):
    nas("export", trained.folder, "--preprocess", "--out", "a.onnx")
    found = nas("bench", trained.folder, "a.onnx", "--runtime", "onnxruntime", "--max-seconds", 0.05)
    for result in found["results"]:
        assert 0 < result["latency_ms_low"] <= result["latency_ms"] <= result["latency_ms_high"]
        assert result["params"] == trained.record.params
    assert "--provider nope is unknown" in nas.error("bench", trained.folder, "--provider", "nope")


def test_compare_pairs_models_and_says_when_the_data_differs(nas, trained, finished_run, pictures):
    nas("train", trained.folder / "architecture.json", pictures, "--epochs", 1, "--validation", 0.3, "--out", "brief")
    nas("export", trained.folder, "--out", "a.onnx")
    found = nas("compare", trained.folder, "a.onnx", "brief", finished_run.folder, "--max-seconds", 0.05)
    first, exported, brief, run = found["rows"]
    assert first["accuracy"] == trained.record.test_accuracy and run["accuracy"] == finished_run.best.accuracy
    assert (exported["difference_low"], exported["difference_high"], run["difference"]) == (0, 0, None)
    assert brief["difference"] == pytest.approx(brief["accuracy"] - first["accuracy"])
    assert all(row["latency_ms"] > 0 for row in found["rows"]) and run["step_ms"] > 0
    assert "and brief were trained on different data" in found["warnings"][0]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_not_replaced_by_the_cpu(nas, monkeypatch):
    listed = [*onnxruntime.get_available_providers(), "CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)  # as when cuDNN is missing
    assert "could not start CUDAExecutionProvider" in nas.error("bench", "efficientnet-b0", "--provider", "cuda")


@pytest.mark.parametrize("name", BUILT_IN_COSTS)
def test_each_built_in_cost_has_a_flag_that_limits_it(name):
    option = BUILT_IN_COSTS[name].limit
    objective = api.SearchOptions(**{option: 2}).objective()
    assert objective.limits == {name: 2} and not objective.broken_limit(0, None, {name: 2})
    assert objective.broken_limit(0, None, {name: 3}).endswith(f"is over {api.SearchOptions.flag(option)} 2")
