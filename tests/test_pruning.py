"""Channel pruning: the surgery, the choice of channels, and `nas train` under a limit."""

import random
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import calibrated, small_network, with_lived_in_weights

from nas import Architecture, Stage, Stem, UserError, api, load_architecture
from nas.architecture.file import save_architecture
from nas.costs.counts import count, work_of_network
from nas.models.build import build_model
from nas.pruning.choosing import choose_widths
from nas.pruning.groups import MULTIPLE, Groups
from nas.pruning.importance import Importance
from nas.pruning.surgery import Surgery
from nas.training.monitor import Monitor
from nas.transfer.from_timm import from_timm

CLASSES = 3
DONORS = ["mobilenetv3_small_100", "mobilenetv4_conv_small", "efficientnet_b0", "mobilenetv2_100", "resnet18"]
QUICK = {"device": "cpu", "precision": "fp32", "batch_size": 8, "epochs": 4}


def wide_network():
    stages = (
        Stage("fused_mbconv", 3, 1, 1, 32, 1),
        Stage("mbconv", 3, 4, 2, 48, 3, se=0.25),
        Stage("basic", 3, 1, 1, 64, 2),
    )
    return Architecture(resolution=16, stem=Stem(32, 2), stages=stages, head=96, hidden=48)


def donor_network(name):
    return replace(from_timm(calibrated(timm.create_model(name)), name)[0], resolution=32)


def random_widths(groups, rng):
    widths = list(groups.widths)
    for group in groups.prunable:
        is_dropped = group in groups.removable and rng.random() < 0.3
        widths[group] = 0 if is_dropped else min(widths[group], rng.choice([8, 16, 16, 32, widths[group]]))
    return widths


def operated(parent, seed):
    """After a step, so that the optimizer has state to cut."""
    rng, groups = random.Random(seed), Groups.of(parent, CLASSES)
    model = with_lived_in_weights(build_model(parent, CLASSES, zero_gamma=False)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    surgery, images = Surgery(model, groups, optimizer), torch.rand(4, *parent.input.shape)
    model(images).sum().backward()
    optimizer.step()
    widths = random_widths(groups, rng)
    surgery.keep(
        [
            torch.tensor(sorted(rng.sample(range(a), b)), dtype=torch.long)
            for a, b in zip(groups.widths, widths, strict=True)
        ]
    )
    return model, optimizer, groups, widths, images


@pytest.mark.parametrize("name", [None, *DONORS])
def test_the_pruned_architecture_rebuilds_the_pruned_network(name, tmp_path):
    parent = donor_network(name) if name else wide_network()
    for seed in range(2 if name else 12):
        model, optimizer, groups, widths, images = operated(parent, seed)
        save_architecture(groups.architecture(widths), tmp_path / "pruned.json")
        pruned = load_architecture(tmp_path / "pruned.json")
        rebuilt = build_model(pruned, CLASSES).eval()
        rebuilt.network.load_state_dict(model.network.state_dict())
        torch.testing.assert_close(rebuilt(images), model.eval()(images), atol=1e-4, rtol=1e-4)
        assert count(pruned, CLASSES).params == sum(weight.numel() for weight in model.parameters())
        assert groups.work(np.array(widths)).macs == work_of_network(pruned, CLASSES).macs
        assert {id(w) for group in optimizer.param_groups for w in group["params"]} == set(map(id, model.parameters()))
        model.train()(images).sum().backward()
        optimizer.step()
        assert all(state["step"] == 2 for state in optimizer.state.values())


def test_removing_channels_that_give_a_constant_changes_nothing():
    parent = replace(wide_network(), hidden=0)
    groups, model = Groups.of(parent, CLASSES), with_lived_in_weights(build_model(parent, CLASSES))
    head = next(layer.outputs for layer in groups.layers if layer.name == "head")
    model.network.head.bn.weight.data[32:] = 0
    surgery, images = Surgery(model, groups, torch.optim.SGD(model.parameters())), torch.rand(4, 3, 16, 16)
    before = model(images).detach()
    surgery.keep([torch.arange(32 if group == head else width) for group, width in enumerate(groups.widths)])
    torch.testing.assert_close(model(images), before, atol=1e-5, rtol=1e-4)


def test_importance_is_the_squared_change_in_loss_from_scaling_a_channel():
    groups = Groups.of(parent := wide_network(), CLASSES)
    model, images = with_lived_in_weights(build_model(parent, CLASSES)), torch.rand(4, 3, 16, 16)
    writers = Surgery(model, groups, torch.optim.SGD(model.parameters())).writers()
    gates = [torch.ones(width, requires_grad=True) for width in groups.widths]
    for group, layer in writers:
        layer.register_forward_hook(lambda _, __, y, gate=gates[group]: y * gate.view(-1, *[1] * (y.ndim - 2)))
    model(images).square().sum().backward()
    (importance := Importance(groups.widths, writers, torch.device("cpu"))).update()
    for group in groups.prunable:
        expected = 0.05 * gates[group].grad.square().numpy()
        assert importance.by_group()[group] == pytest.approx(expected, rel=0.02, abs=1e-4 * float(expected.max()))


@pytest.mark.parametrize("share", [0.9, 0.5, 0.2])
def test_the_choice_meets_its_share_in_multiples_and_spares_what_matters(share):
    groups = Groups.of(parent := donor_network("mobilenetv4_conv_small"), CLASSES)
    rng, precious = np.random.default_rng(0), max(groups.removable)
    importance = [rng.random(width) * (1e6 if group == precious else 1) for group, width in enumerate(groups.widths)]
    widths = choose_widths(groups, importance, {"macs": share})
    macs = count(groups.architecture(widths), CLASSES).macs / count(parent, CLASSES).macs
    assert share - 0.1 < macs <= share and widths[precious] == groups.widths[precious]
    assert all(width % MULTIPLE == 0 or width == own for width, own in zip(widths, groups.widths, strict=True))


@pytest.fixture(scope="module")
def parent_model(tmp_path_factory, pictures):
    return api.train(wide_network(), pictures, out=tmp_path_factory.mktemp("parent"), **QUICK)


def test_a_trained_model_is_pruned_to_a_limit_and_every_export_takes_it(nas, parent_model, pictures):
    limit = parent_model.record.params // 5
    flags = ("--epochs", 8, "--batch-size", 8, "--precision", "fp32", "--set", "ema=0.9")
    found = nas("train", parent_model.folder, pictures, "--max-params", limit, "--out", "small", *flags)
    assert 0.7 * limit < found["params"] == found["costs"]["params"] <= limit and found["validation_accuracy"] == 1
    assert found["recipe"]["schedule"] == "trapezoid" and api.resolve("small/parent.json") == parent_model.record.spec
    assert api.resolve("small/architecture.json") == api.resolve("small")
    for format, file in (("onnx", "a.onnx"), ("python", "a.py"), ("safetensors", "b.safetensors")):
        nas("export", "small", "--format", format, "--out", file)  # each checks its file against the model
    assert onnxruntime.InferenceSession("a.onnx").get_outputs()[0].shape == ["batch", 3]
    assert "It was pruned to" in nas.text("train", "--config", "small/config.yaml", "--out", "small")
    assert "the limits was" in nas.error(
        "train", "--config", "small/config.yaml", "--out", "small", "--max-params", "9k"
    )


def test_a_timm_model_is_pruned_to_a_measured_latency_and_its_macs(offline_hub, short_mobilenets, pictures):
    name, settings = "timm:mobilenetv3_small_100.lamb_in1k", QUICK | {"resolution": 64, "epochs": 1}
    whole = api.train(name, pictures, max_latency_ms=1000, out="whole", **settings).record
    assert whole.spec == whole.pruning.parent
    limits = {"max_latency_ms": 0.7 * whole.pruning.costs["latency_ms"], "max_macs": count(whole.spec, 3).macs / 2}
    record = api.train(name, pictures, out="pruned", **limits, **settings).record
    assert record.pruning.costs["latency_ms"] <= limits["max_latency_ms"] and record.inheritance.donor == name
    assert count(record.spec, 3).macs <= limits["max_macs"] and "latency_ms" in record.pruning.intervals
    api.export("pruned", format="timm", out="pruned.py")


def test_the_limit_is_reached_even_with_no_time(parent_model, pictures):
    record = api.train(parent_model, pictures, max_macs="400k", max_seconds=1e-3, out="hasty", **QUICK).record
    assert count(record.spec, 3).macs <= 400_000 and not record.kept_probe


@pytest.mark.parametrize("stopped_after", [1, 3])
def test_an_interrupted_pruning_serves_and_ends_as_an_unbroken_one(parent_model, pictures, monkeypatch, stopped_after):
    settings = QUICK | {"max_params": "30k", "teacher": parent_model.folder, "cache_teacher": True}
    unbroken = api.train(parent_model, pictures, out="unbroken", **settings).record
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("nas.training.run._PARAMS_SAVED_A_SECOND", 1e30)
        patch.setattr(Monitor, "epoch_ended", Mock(side_effect=[*[None] * (stopped_after - 1), KeyboardInterrupt]))
        api.train(parent_model, pictures, out="broken", **settings)
    assert len(api.predict("broken", pictures / "red/0.png").predictions) == 1
    resumed = api.train(parent_model, pictures, out="broken", **settings).record
    assert resumed.spec == unbroken.spec and resumed.history[-1].loss == pytest.approx(
        unbroken.history[-1].loss, rel=0.05
    )


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_other_tasks_are_pruned_from_fresh_weights(task):
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 255, (80, 3))
    images = np.broadcast_to(values[:, None, None], (80, 16, 16, 3)).astype(np.uint8)
    targets = values[:, 0] if task == "regression" else (values > 128).astype(int)
    record = api.train(wide_network(), (images, targets), task=task, max_params="40k", **QUICK | {"epochs": 12}).record
    assert record.params <= 40_000 and record.validation_accuracy > 0.7


@pytest.mark.parametrize(
    ("arch", "settings", "message"),
    [
        (small_network(), {"max_params": 100}, "pruned as far as it goes"),
        ("resnet18", {"max_params": "1M"}, "cannot be pruned"),
        (small_network(), {"runtime": "litert"}, "needs --max-latency-ms"),
    ],
)
def test_what_cannot_be_pruned_is_refused(pictures, arch, settings, message):
    with pytest.raises(UserError, match=message):
        api.train(arch, pictures, **settings)
