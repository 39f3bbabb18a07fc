"""The user's own blocks, costs, evaluators, pruners, callbacks, modules and datasets."""

import csv
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch
from fakes import FakeDevice, fake_plan, replay
from helpers import CLASSES, QUICK, QUICK_FLAGS, picture, small_network, small_space
from torch import nn
from torch.utils.data import Subset

from nas import Stage, UserError, api, load_architecture, register_block, register_cost, save_architecture
from nas.blocks import registry
from nas.common.plugins import load_plugin
from nas.costs.counts import count
from nas.timing import custom
from nas.timing.traced_counts import count_module

EXAMPLES = Path(__file__).parents[1] / "examples"
SPACE = """\
resolution: 16
stem: {channels: 8}
defaults: {block: dilated, dilation: [1, 2], kernel: [3, 5]}
stages:
  - {channels: 16, stride: 2, layers: 1}
head: 16
"""


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    monkeypatch.setattr(registry, "_KINDS", dict(registry._KINDS))
    monkeypatch.setattr(custom, "_COSTS", {})


def dilated_network():
    load_plugin(EXAMPLES / "custom_block.py")
    return replace(
        small_network(), stages=(Stage("dilated", 5, 1, 2, 16, 2, extra={"dilation": 2}), small_network().stages[1])
    )


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("custom_block", "Dil-k"),
        ("custom_cost", "is over --cost-limit activations_kb=1.5"),
        ("custom_training", "is complete"),
        ("own_module_and_data", "accuracy of 1.0"),
    ],
)
def test_the_examples_run(capsys, name, sign):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert sign in capsys.readouterr().out


def test_a_block_is_counted_stored_scaled_and_exported(tmp_path):
    network = dilated_network()
    assert count(network, 3) == count_module(api.build_model(network, classes=3), network.input)
    save_architecture(network, tmp_path / "a.json")
    assert load_architecture(tmp_path / "a.json") == network and str(network).startswith("Dil-k5-16x2(dilation=2)")
    assert api.scale(network)["L"].stages[0].extra == (("dilation", 2),)
    assert max(api.export(network, out=tmp_path / name).difference for name in ("a.py", "a.onnx")) < 1e-4
    script = "import sys; sys.modules['nas'] = None; import a; print(a.build_model(3).stages[0][0].layers[0].dilation)"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).stdout.strip() == b"(2, 2)"
    with pytest.raises(UserError, match="no block like dilated"):
        api.export(network, format="timm", out=tmp_path / "b.py")


def test_plugins_reach_profiles_and_worker_processes(nas, pictures, tmp_path):
    (tmp_path / "space.yaml").write_text(SPACE)
    plugins = ("--plugin", EXAMPLES / "custom_block.py", "--plugin", EXAMPLES / "custom_cost.py")
    assert "--plugin FILE" in nas.error("profile", "--space", "space.yaml")
    flags = ("--batch-size", 8, "--held-out", 3, "--precision", "fp32")
    assert nas("profile", "--space", "space.yaml", *flags, *plugins)["held_out"] == 2
    words = ("--space", "space.yaml", "--profile", "profile.json", "--cost-weight", "activations_kb=-0.1", *plugins)
    found = nas("search", pictures, "--trials", 2, "--workers", 1, "--out", "run", *words, *QUICK_FLAGS)
    assert found["best"]["stages"].startswith("Dil") and found["best"]["custom_costs"] == {"activations_kb": 0.768}
    assert "--plugin FILE" in (tmp_path / "run" / "config.yaml").read_text()
    del registry._KINDS["dilated"]
    for words in (("show", "run"), ("describe", "run/best.json"), ("export", "run")):
        assert "nas.register_block()" in nas.error(*words)


def test_mistakes_in_a_block_are_explained(nas, tmp_path):
    with pytest.raises(UserError, match="is taken"):
        register_block("mb_conv", nn.Identity)
    register_block("lazy", lambda block: nn.Identity())
    lazy = replace(small_network(), stages=(Stage("lazy", 3, 1, 2, 8, 1),))
    with pytest.raises(UserError, match=r"into \(8, 8, 8\).*must give \(8, 4, 4\)"):
        api.describe(lazy)
    with pytest.raises(UserError, match="not defined at the top level"):
        api.export(replace(lazy, stages=(Stage("lazy", 3, 1, 1, 8, 1),)), out=tmp_path / "a.py")
    (tmp_path / "broken.py").write_text("import nas\nnas.regster_block\n")
    assert "broken.py, line 2: AttributeError" in nas.error("describe", "resnet18", "--plugin", "broken.py")


def test_a_cost_is_a_reward_term_and_a_limit(nas, pictures, tmp_path):
    register_cost("depth", lambda architecture, workload: len(architecture.blocks()) * workload.batch_size)
    settings = {"space": small_space(), "out": tmp_path / "run", "sampler": "random", "w": 0, "v": 0, **QUICK}
    result = api.search(pictures, trials=2, cost_weights={"depth": -0.5}, cost_limits="depth=20", **settings)
    assert result.record.trials[0].reason == "depth 24 is over --cost-limit depth=20"
    assert result.best.reward == pytest.approx(result.best.accuracy * (16 / 24) ** -0.5)
    with (tmp_path / "run" / "trials.csv").open() as file:
        assert next(csv.DictReader(file))["cost_depth"] == "24.0"
    custom._COSTS.clear()
    assert "depth^-0.5" in nas.text("show", "run")
    assert "nas.register_cost()" in nas.error("search", pictures, "--out", "run", "--trials", 3)


def test_the_sampler_learns_a_cost_and_keeps_within_its_limit():
    class Measuring(FakeDevice):
        def custom_costs(self, architecture):
            return {"macs": count(architecture, 10).macs}

    plan = fake_plan(w=0, v=0)
    macs = count(plan.baseline_architecture, 10).macs
    objective = replace(plan.objective, cost_limits={"macs": macs})
    limited = replace(plan, objective=objective, baseline=replace(plan.baseline, custom={"macs": macs}))
    free, trials = (replay(each, Measuring(), 14) for each in (plan, limited))
    assert sum(trial.macs > macs for trial in free) > 7 and sum(trial.state == "rejected" for trial in trials) < 7


def test_an_evaluator_a_pruner_and_callbacks(pictures, tmp_path):
    class SecondIsBad(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number <= 1 and len(trial.intermediate_values) == 2

    def evaluator(job):
        for step in range(1, job.steps + 1):
            if job.report(step, step / 100):
                return None
        return 0.9 if job.is_finalist else 0.5

    seen, parts = [], {"evaluator": evaluator, "pruner": SecondIsBad()}
    settings = {"space": small_space(), "out": tmp_path, **QUICK, "proxy_steps": 20, "finalist_seeds": 1}
    result = api.search(pictures, trials=3, callbacks=[lambda _, trial: seen.append(trial)], **parts, **settings)
    assert [(trial.state, trial.accuracy) for trial in seen] == [
        ("complete", 0.5), ("pruned", 0.12), ("complete", 0.5), ("complete", 0.9), ("complete", 0.9),
    ]  # fmt: skip
    assert result.best.accuracy == 0.9 and api.judge(result).winner.test_accuracy is None
    with pytest.raises(UserError, match=r"needs its SecondIsBad passed as pruner.*evaluator"):
        api.search(pictures, trials=4, **settings)
    with pytest.raises(UserError, match=r"not a function\. Pass one from Python"):
        api.search(config=tmp_path / "config.yaml", out=tmp_path / "again")
    with pytest.raises(UserError, match="share from 0 to 1"):
        api.search(pictures, evaluator=lambda job: 93.5, **settings | {"out": tmp_path / "percent"})


def little_module(outputs=1000):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, outputs))


def test_a_module_is_accepted_wherever_a_timm_name_is(nas, pictures, tmp_path):
    module, settings = little_module(), {"epochs": 1, "device": "cpu"}
    assert api.describe(module, classes=3, resolution=16).params == 8 * 28 + 3 * 9
    trained = api.train(module, pictures, out=tmp_path / "a", **settings)
    assert api.evaluate(trained, pictures).accuracy == trained.record.test_accuracy
    torch.testing.assert_close(module.state_dict(), little_module().state_dict())
    assert "module=" in nas.error("evaluate", "a", pictures)
    assert api.train(little_module(), pictures, out=tmp_path / "a", **settings).module()

    nn.init.constant_(module[0].weight, 0.5)
    tuned = api.train(little_module(3), pictures, init=module, learning_rate=1e-9, out=tmp_path / "b", **settings)
    torch.testing.assert_close(tuned.module().network[0].weight, module[0].weight)
    student = api.train(small_network(), pictures, teacher=module, out=tmp_path / "c", **settings)
    assert student.record.teacher == "<Sequential>" and (tmp_path / "c" / "teacher" / "model.json").exists()
    with pytest.raises(UserError, match=r"shape \(2, 8, 14, 14\)"):
        api.train(module[:2], pictures, out=tmp_path / "d")


class Pictures:
    classes = CLASSES

    def __len__(self):
        return 60

    def __getitem__(self, index):
        return picture(CLASSES[index % 3], index), index % 3


def test_the_users_splits_are_kept_as_given():
    parts = {"train": range(39), "val": range(39, 51), "test": range(51, 60)}
    datasets = {name: Subset(Pictures(), indices) for name, indices in parts.items()}
    arrays = {
        name: (np.stack([np.asarray(Pictures()[n][0]) for n in indices]) / 255, [CLASSES[n % 3] for n in indices])
        for name, indices in parts.items()
    }
    found = [api.inspect_data(data) for data in (datasets, arrays, datasets | {"test": arrays["test"]})]
    assert found[0].splits == {"train": 39, "validation": 12, "test": 9} and list(found[0].classes) == list(CLASSES)
    assert len({summary.fingerprint for summary in found}) == 1
