"""Inheriting a donor's weights. The donors are timm's networks with random weights, so nothing is downloaded."""

import copy
import random
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
import timm
import torch
from helpers import QUICK, calibrated, every_kind_of_network, with_lived_in_weights
from hypothesis import given, settings
from safetensors.torch import save_file
from strategies import architectures

from nas import UserError, api, load_space, save_architecture
from nas.costs.counts import count
from nas.export.formats import write_verified
from nas.export.source import Source
from nas.models.build import build_model, timm_spec
from nas.space.derived import space_from
from nas.space.parse import parse_space, space_document
from nas.transfer.donor import load_donor
from nas.transfer.inheritance import inherit

DONORS = ["mobilenetv2_100", "mobilenetv3_small_100", "mobilenetv3_large_100", "mobilenetv4_conv_small"]
DONORS += ["efficientnet_lite0", "efficientnet_b0", "resnet18", "resnet34"]
IMAGES = torch.randn(2, 3, 40, 40, generator=torch.Generator().manual_seed(0))


@cache
def original(name):
    return calibrated(timm.create_model(name))


@cache
def donor(name="efficientnet_b0"):
    return load_donor(original(name))


def inherited(architecture, source):
    model, share = inherit(build_model(architecture, 3), architecture, source)
    return model.eval().network, share


def with_stage(architecture, index, **changes):
    stages = list(architecture.stages)
    stages[index] = replace(stages[index], **changes)
    return replace(architecture, stages=stages)


@pytest.mark.parametrize("name", DONORS)
def test_each_donor_gives_timms_features_and_inherits_them_exactly(name):
    source, theirs = donor(name), original(name)
    shape, expected = (
        replace(source.architecture, resolution=40),
        theirs.forward_head(theirs.forward_features(IMAGES), True),
    )
    space = space_from(source.architecture, [40, 32])
    assert parse_space(space_document(space)) == space and space.architecture(space.baseline_picks).id == shape.id
    network, share = inherited(shape, source)
    for ours in (source.model.network, network):
        torch.testing.assert_close(ours.embed(IMAGES), expected, atol=1e-4, rtol=1e-4)
    assert share == 1 - sum(p.numel() for p in network.classifier.parameters()) / count(shape, 3).params
    folded = shape.hidden * ("v4" in name)  # its last batch norm's scales, which are now part of a linear layer
    assert count(shape, 1000).params + folded == sum(weight.numel() for weight in theirs.parameters())


@pytest.mark.parametrize("format", ["python", "onnx", "timm"])
@pytest.mark.parametrize("name", ["mobilenetv3_small_100", "mobilenetv4_conv_small", "efficientnet_lite0"])
def test_donors_and_their_cuts_export(name, format, tmp_path):
    space = space_from(donor(name).architecture, [32])
    early = {key: value for key, value in space.baseline_picks.items() if key.startswith("stage1")}
    cut = space.architecture(space.random_picks(random.Random(0)) | early)
    for network in (space.architecture(space.baseline_picks), cut):
        save_architecture(network, "a.json")
        assert api.resolve("a.json") == network
        model = with_lived_in_weights(build_model(network, 3))
        assert write_verified(Source(network, model, 3), format, tmp_path / f"{network.id}.out")[1] < 1e-4


@pytest.mark.parametrize("growth", [{"layers": 4}, {"kernel": 5}, {"expansion": 8}, {"channels": 32}])
def test_growing_leaves_the_function_as_it_was(growth):
    network, share = inherited(with_stage(donor().architecture, 1, **growth), donor())
    expected = original("efficientnet_b0").forward_features(IMAGES)
    torch.testing.assert_close(network.features(IMAGES), expected, atol=1e-3, rtol=1e-3)
    assert 0.9 < share < 1


def test_cutting_drops_the_channels_that_do_nothing():
    source = calibrated(timm.create_model("efficientnet_b0"))
    with torch.no_grad():
        for block in source.blocks[2]:  # a third of its inner channels, and a fifth of its residual path
            for norm, dead in ((block.bn2, slice(0, None, 3)), (block.bn3, slice(0, None, 5))):
                norm.weight[dead] = norm.bias[dead] = 0
    sparse = load_donor(source)
    cut = with_stage(sparse.architecture, 2, channels=32, expansion=5, se=0.32)  # the second block keeps 160 of 240
    network, alive = inherited(cut, sparse)[0], [channel for channel in range(40) if channel % 5]
    expected = source.blocks[:3](source.bn1(source.conv_stem(IMAGES)))[:, alive]
    torch.testing.assert_close(network.stages[:3](network.stem(IMAGES)), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("stage", [0, 1])
def test_a_fused_convolution_is_the_product_of_the_two_that_it_replaces(stage):
    fused = inherited(with_stage(donor().architecture, stage, block="fused_mbconv", se=0), donor())[0].stages[stage][0]
    block = original("efficientnet_b0").blocks[stage][0]
    first, second = (block.conv_pw, block.conv_dw) if stage else (block.conv_dw, block.conv_pw)
    x = torch.randn(2, first.in_channels, 9, 9, generator=torch.Generator().manual_seed(0))
    scale = block.bn1.weight / (block.bn1.running_var + block.bn1.eps).sqrt()
    torch.testing.assert_close(fused.branch[0].conv(x), second(first(x) * scale[:, None, None]), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("stage", [0, 1])
def test_a_block_without_squeeze_excite_takes_over_its_typical_gates(stage):
    source = timm.create_model("efficientnet_b0")
    with torch.no_grad():
        for block in source.blocks[stage]:  # gates that differ between channels, but not between pictures
            block.se.conv_reduce.weight.zero_()
            block.se.conv_expand.bias.copy_(torch.linspace(-3, 3, len(block.se.conv_expand.bias)))
    gated = load_donor(calibrated(source))
    network = inherited(with_stage(gated.architecture, stage, se=0), gated)[0]
    torch.testing.assert_close(network.features(IMAGES), source.forward_features(IMAGES), atol=1e-3, rtol=1e-3)


@settings(max_examples=10)
@given(architectures(widths=(8, 24, 48)))
def test_any_network_can_inherit_from_either_family(architecture):
    for source in (donor(), donor("resnet18")):
        network, share = inherited(architecture, source)
        assert network(IMAGES).isfinite().all() and 0 < share < 1


@pytest.mark.parametrize("name", ["mobilenetv3_small_100", "mobilenetv4_conv_small", "resnet18"])
def test_every_cut_of_the_derived_space_inherits_and_is_no_larger_in_any_block(name):
    whole = donor(name).architecture
    for cut in space_from(whole, [40, 32]).sample(2):
        model, share = inherit(build_model(cut, 3), cut, donor(name), torch.rand(8, 3, 40, 40))
        assert share > 0.95 and model(IMAGES).isfinite().all()
        for own, theirs in zip(cut.blocks_by_stage(), whole.blocks_by_stage(), strict=True):
            pairs = zip(own, theirs, strict=False)
            assert all(a.kernel <= b.kernel and a.expanded_channels <= b.expanded_channels for a, b in pairs)


@pytest.mark.parametrize("name", ["mixnet_s", "test_vit", "resnet18d"])
def test_a_donor_that_computes_something_else_is_refused(name):
    with pytest.raises(UserError, match="cannot reproduce"):
        load_donor(with_lived_in_weights(timm.create_model(name)))


def test_a_searchs_donor_reaches_its_proxies_its_model_and_the_export(
    nas, offline_hub, short_mobilenets, pictures, tmp_path
):
    name = "timm:mobilenetv3_small_050.lamb_in1k"
    briefly = QUICK | {"proxy_steps": None, "finalist_steps": 2, "finalist_seeds": 1, "batch_size": 4}
    result = api.search(pictures, donor=name, out=tmp_path / "run", trials=2, **briefly)
    shown = nas("show", "run")
    assert (shown["space"], shown["donor"]) == ("donor", name) and shown["inherited"] > 0.5
    assert [trial.curve[-1].step for trial in result.record.trials] == [0, 0] and result.best.steps == 2
    assert "needs a --donor" in nas.error("search", pictures, "--proxy-steps", 0)
    assert "--donor was timm:mobile" in nas.error("search", pictures, "--out", "run", "--donor", "none")
    found = nas("train", "run/family/S.json", pictures, "--epochs", 1, "--learning-rate", 1e-9, "--out", "model")
    assert (found["donor"], found["inherited"]) == (name, result.best.inherited)
    stem = api.load_model("model").module().network.stem.conv.weight
    torch.testing.assert_close(stem, timm.create_model(name[5:]).conv_stem.weight)
    assert "apache-2.0" in (tmp_path / "model" / "report.html").read_text()
    exported = api.export("model", out=tmp_path / "a.py").path.read_text()
    assert f"DONOR = ('{name}', 'apache-2.0')" in exported and "import timm" not in exported
    api.scale(result, out="elsewhere")
    assert nas("train", "elsewhere/S.json", pictures, "--epochs", 1, "--out", "scaled")["donor"] == name
    assert nas("train", "run", pictures, "--donor", "none", "--epochs", 1, "--out", "scratch")["donor"] is None


def test_a_pretrained_tag_never_trains_from_random_weights(nas, offline_hub, pictures):
    words = (pictures, "--epochs", 1, "--resolution", 16)
    nas("train", "timm:test_resnet", *words, "--out", "plain")
    assert offline_hub == []
    nas("train", "timm:test_resnet.r160_in1k", *words, "--recipe", "default", "--out", "tagged")
    assert offline_hub == ["test_resnet.r160_in1k"] and "downloaded" in nas.stderr
    assert "must be timm:NAME" in nas.error("train", "efficientnet-b0", pictures, "--donor", "resnet18")


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("efficientnet_b0", {"layers": 1, "expansion": 2, "kernel": 3}),
        ("efficientnet_b0", {"block": "fused_mbconv", "se": 0}),
        ("resnet18", {"layers": 1}),
        ("mobilenetv3_small_100", {"layers": 1, "activation": "hardswish"}),
    ],
)
def test_refitting_brings_a_cut_network_nearer_the_donor(name, cut):
    source, generator = donor(name), torch.Generator().manual_seed(1)
    shape = replace(source.architecture, stages=source.architecture.stages[:2], head=0)
    fitting, unseen = torch.rand(2, 24, 3, 40, 40, generator=generator)
    before = copy.deepcopy(source.model.state_dict())

    def features(network, images):
        model = inherit(build_model(network, 3), network, source, images)[0].eval()
        return model.network.features((unseen - model.mean) / model.std).detach()

    expected = features(shape, None)
    plain, refitted = ((features(with_stage(shape, 1, **cut), each) - expected).std() for each in (None, fitting))
    assert refitted < plain and torch.equal(features(shape, fitting), expected)
    assert features(with_stage(shape, 1, **cut), torch.zeros_like(fitting)).isfinite().all()
    torch.testing.assert_close(source.model.state_dict(), before)


def test_check_proxy_sets_the_probe_against_training(nas, offline_hub, short_mobilenets, pictures, monkeypatch):
    monkeypatch.setattr("nas.statistics.ranking._RESAMPLES", 20)
    monkeypatch.setattr("nas.search.plan._MAX_EPOCHS", 1)
    found = nas("check-proxy", pictures, "--donor", "timm:mobilenetv3_small_050", "--networks", 4)
    assert [proxy["steps"] for proxy in found["proxies"]] == [0] and found["long_steps"] == 10


def test_without_the_hub_a_download_is_refused_at_once(monkeypatch):
    ask = Mock(side_effect=ConnectionError("no route"))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", ask)
    monkeypatch.setattr(timm, "create_model", None)
    with pytest.raises(UserError, match="cannot be reached: no route"):
        load_donor("timm:efficientnet_b0.ra_in1k")
    assert ask.call_count == 1


def test_cached_weights_are_loaded_without_asking_the_hub(monkeypatch, tmp_path):
    save_file((theirs := timm.create_model("test_resnet")).state_dict(), file := tmp_path / "model.safetensors")
    monkeypatch.setattr("nas.models.hub.cached_weights", lambda _: str(file))
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: pytest.fail("it asked"))
    ours = build_model(timm_spec("timm:test_resnet.r160_in1k"), 1000, pretrained=True).network
    assert torch.equal(ours.fc.weight, theirs.fc.weight)


@pytest.mark.parametrize(("name", "size"), [("tf_efficientnetv2_b0", 40), ("tf_mobilenetv3_small_075", 50)])
def test_tensorflows_padding_and_epsilon_give_timms_features_in_every_runtime(name, size):
    theirs = calibrated(timm.create_model(name, num_classes=0))
    for norm in (each for each in theirs.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.running_var *= 2  # or so deep a random network would blow rounding errors up
    donor = load_donor(theirs)
    network, width = replace(donor.architecture, resolution=size), theirs.head_hidden_size
    assert (network.padding, network.batch_norm_epsilon) == ("same", 1e-3)
    assert network.id != replace(network, padding="symmetric").id
    space = load_space(space_document(space_from(network, [size])))
    assert space.architecture(space.baseline_picks).id == network.id

    model = inherit(build_model(network, width), network, donor)[0]
    model.network.classifier.load_state_dict({"weight": torch.eye(width), "bias": torch.zeros(width)})
    images = model.mean + model.std * torch.randn(2, 3, size, size)
    expected = theirs((images - model.mean) / model.std)
    assert (model(images) - expected).abs().max() < 1e-4 * expected.abs().max()
    for format, suffix in (("onnx", "onnx"), ("litert", "tflite"), ("python", "py"), ("timm", "py")):
        source = Source(network, model, width, list(map(str, range(width))))
        assert write_verified(source, format, Path(f"{format}/a.{suffix}"))[1] < 1e-4


def test_a_network_with_tensorflows_padding_is_pruned_and_keeps_it(pictures):
    network = every_kind_of_network()[-1]
    model = api.train(network, pictures, epochs=2, max_params=0.8 * api.describe(network, classes=3).params, out="m")
    assert api.resolve("m/architecture.json").padding == "same"
    assert api.evaluate(api.export(model, out="a.onnx").path, pictures).accuracy == model.record.test_accuracy
