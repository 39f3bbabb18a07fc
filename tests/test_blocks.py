"""Every built-in block against timm's, and inputs that are not square RGB."""

import json
import math
import random
from dataclasses import replace
from functools import partial

import onnxruntime
import pytest
import timm
import torch
from fakes import FakeDevice, fake_plan, replay
from helpers import small_network, with_lived_in_weights
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import SEModule, get_act_layer
from timm.models.resnet import BasicBlock, downsample_conv

from nas import (
    Architecture,
    InputSpec,
    Stage,
    StageSpace,
    Stem,
    UserError,
    api,
    load_architecture,
    load_space,
    save_architecture,
)
from nas.blocks import registry
from nas.blocks.choices import ACTIVATIONS
from nas.costs.counts import count
from nas.export.timm import rename_for_timm
from nas.models.build import build_block
from nas.search.samplers.cost_model import CostModel
from nas.space.parse import parse_space, space_document
from nas.timing.traced_counts import count_module


def assert_equals(block, theirs):
    """In outputs, parameters and MACs."""
    ours, work = with_lived_in_weights(build_block(block)), registry.work(block)
    theirs.load_state_dict(rename_for_timm(ours, theirs))
    x = torch.randn(2, *block.input_shape)
    torch.testing.assert_close(ours(x), theirs.eval()(x), atol=1e-4, rtol=1e-4)
    assert count_module(theirs, InputSpec(*block.input_shape)) == (work.params, work.macs)


def test_uib_blocks_equal_those_of_timms_mobilenetv4():
    blocks = [
        each
        for stage in timm.create_model("mobilenetv4_conv_medium").blocks
        for each in stage
        if hasattr(each, "dw_mid")
    ]
    variants = {}
    for theirs in blocks:
        start, middle = (getattr(layer, "conv", None) for layer in (theirs.dw_start, theirs.dw_mid))
        variants[
            start and start.kernel_size[0], middle and middle.kernel_size[0], middle.stride[0] if middle else 1
        ] = theirs
    assert {(bool(start), bool(middle)) for start, middle, _ in variants} >= {
        (True, True),
        (True, False),
        (False, False),
    }
    for (start, middle, stride), theirs in variants.items():
        expand, channels = theirs.pw_exp.conv, theirs.pw_proj.conv.out_channels
        stage = Stage(
            "uib",
            middle or 1,
            expand.out_channels / expand.in_channels,
            stride,
            channels,
            1,
            extra={"start_kernel": start or 0},
        )
        assert_equals(stage.blocks(expand.in_channels, 9)[0], theirs)


@given(st.sampled_from([8, 16]), st.integers(1, 2), st.sampled_from([0, 0.25]), st.sampled_from(ACTIVATIONS))
def test_basic_blocks_equal_timms(channels, stride, se, activation):
    (block,) = Stage("basic", 3, 6, stride, channels, 1, se, activation).blocks(8, 9, 12)
    act = get_act_layer(activation.replace("hardswish", "hard_swish"))
    shortcut = None if block.keeps_shape else downsample_conv(8, channels, 1, stride)
    attention = partial(SEModule, rd_channels=2, act_layer=act) if se else None
    assert_equals(block, BasicBlock(8, channels, stride, shortcut, act_layer=act, attn_layer=attention))


@given(
    st.sampled_from(["mbconv", "fused_mbconv", "uib"]),
    st.sampled_from([1, 3, 5]),
    st.integers(1, 2),
    st.sampled_from([0, 0.25]),
    st.sampled_from(ACTIVATIONS),
    st.sampled_from([0, 3]),
)
def test_every_choice_survives_the_timm_export(tmp_path_factory, kind, kernel, stride, se, activation, start):
    picked = {
        "block": kind,
        "kernel": kernel,
        "stride": stride,
        "se": se,
        "activation": activation,
        "start_kernel": start,
    }
    stage = Stage.from_choices({**picked, "expansion": 2, "channels": 16, "layers": 2})
    network = Architecture(resolution=12, stem=Stem(8), stages=(stage,), head=16)
    assert api.export(network, format="timm", classes=3, out=tmp_path_factory.mktemp("timm") / "a.py").difference < 1e-4


@pytest.mark.parametrize(
    "network", replace(load_space("wide"), resolution=24).sample(4), ids=lambda network: network.id
)
def test_networks_of_the_wide_space_are_counted_stored_and_exported(tmp_path, network):
    assert count(network, 7) == count_module(api.build_model(network, classes=7), network.input)
    save_architecture(network, tmp_path / "a.json")
    assert load_architecture(tmp_path / "a.json").id == network.id
    assert api.export(network, out=tmp_path / "a.py").difference < 1e-4


def test_the_wide_space_is_searched_from_smalls_baseline():
    wide, small = load_space("wide"), load_space("small")
    assert wide.architecture(wide.baseline_picks) == small.architecture(small.baseline_picks)
    assert parse_space(json.loads(json.dumps(space_document(wide)))) == wide
    plan = fake_plan(space=wide)
    trials = replay(plan, FakeDevice(), 10)
    picks = [wide.random_picks(random.Random(seed)) for seed in range(20)]
    assert CostModel(plan, trials)(picks).cost.params.tolist() == [
        count(wide.architecture(each), 10).params for each in picks
    ]
    rewards = [plan.objective.reward(trial.accuracy, trial.cost, plan.baseline) for trial in trials]
    assert max(rewards[5:]) > max(rewards[:5])


def test_choices_that_a_block_lacks_make_no_other_network():
    stage = StageSpace(block=["basic", "uib", "mbconv"], channels=8, layers=1, extra={"start_kernel": [0, 3]})
    assert stage.size == len(set(stage.stages(8))) == 2 + 12 + 6
    with pytest.raises(UserError, match="start_kernel is not a choice of basic"):
        replace(stage, block="basic")
    with pytest.raises(UserError, match="start_kernel: 4 is unknown"):
        replace(stage, extra={"start_kernel": 4})


def test_the_input_travels_from_the_architecture_to_its_export(pictures, tmp_path):
    strip = replace(small_network(), input=InputSpec(5, 32, 96, (-1, 1)))
    assert strip.input.shape == (5, 16, 48) and strip.id != small_network().id
    assert count(strip, 3) == count_module(api.build_model(strip, classes=3), strip.input)
    save_architecture(strip, tmp_path / "a.json")
    assert load_architecture(tmp_path / "a.json") == strip and api.scale(strip)["L"].input.shape == (5, 32, 96)
    assert math.isfinite(api.bench(strip, batch_size=2, classes=3, max_seconds=0.05, device="cpu").results[0].step_ms)
    assert all(
        api.export(strip, format=kind, out=tmp_path / f"{kind}.py").difference < 1e-4 for kind in ("python", "timm")
    )
    session = onnxruntime.InferenceSession(api.export(strip, out=tmp_path / "a.onnx").path)
    assert session.get_inputs()[0].shape == ["batch", 5, 16, 48]
    assert session.get_modelmeta().custom_metadata_map["value_range"] == "[-1.0, 1.0]"
    assert api.train(strip, pictures, epochs=1, out=tmp_path / "model").input.shape == (3, 16, 48)
