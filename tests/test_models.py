from dataclasses import replace

import pytest
import timm
import torch
import torchvision
from helpers import small_network, with_lived_in_weights
from hypothesis import given
from hypothesis import strategies as st
from strategies import architectures
from torchvision.models.efficientnet import EfficientNet, FusedMBConvConfig, MBConvConfig

from nas import Block, Stem
from nas.architecture.published import PUBLISHED
from nas.blocks.modules import ResidualBlock
from nas.device.runtime import choose_runtime
from nas.export.timm import rename_for_timm
from nas.models.build import build_block, build_model
from nas.models.convolutions import adapt_convolutions
from nas.training.step.training_step import prepare_model


def assert_same_outputs(ours, theirs, size):
    theirs.load_state_dict(rename_for_timm(with_lived_in_weights(ours), theirs))
    images = torch.randn(2, 3, size, size)
    torch.testing.assert_close(ours(images), theirs.eval()(images), atol=1e-4, rtol=1e-4)


@given(architectures())
def test_sampled_networks_equal_torchvision(architecture):
    architecture = replace(architecture, stem=Stem(architecture.stem.channels, 2))
    width, settings = architecture.stem.channels, []
    for stage in architecture.stages:
        kind = MBConvConfig if stage.block == "mbconv" else FusedMBConvConfig
        settings.append(kind(stage.expansion, stage.kernel, stage.stride, width, stage.channels, stage.layers))
        width = stage.channels
    theirs = EfficientNet(settings, 0.0, num_classes=5, last_channel=architecture.head)
    assert_same_outputs(build_model(architecture, 5).network, theirs, architecture.resolution)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("efficientnet-b0", lambda: timm.create_model("efficientnet_b0")),
        ("resnet18", torchvision.models.resnet18),
        ("resnet18-d", lambda: timm.create_model("resnet18d")),
        ("resnet50-d", lambda: timm.create_model("resnet50d")),
    ],
)
def test_published_networks_equal_the_libraries(name, reference):
    assert_same_outputs(build_model(PUBLISHED[name], 1000).network, reference(), 45)


def test_zero_gamma_makes_exactly_the_skipped_blocks_the_identity():
    blocks = [module for module in build_model(small_network(), 3).modules() if isinstance(module, ResidualBlock)]
    assert [not block.branch.project.bn.weight.any() for block in blocks] == [True, False, True]


def test_stochastic_depth_drops_per_sample_and_keeps_the_mean():
    block = with_lived_in_weights(build_block(Block("mbconv", 3, 4, 1, 8, 8, 0.25, 4)))
    x = torch.randn(1, 8, 4, 4).expand(4000, -1, -1, -1)
    expected = block(x[:1])[0]
    block.drop, block.training = 0.25, True
    outputs = block(x)
    assert (outputs == x).flatten(1).all(1).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(outputs.mean(0), expected, atol=0.1, rtol=0.05)


@pytest.mark.parametrize("name", ["onednn", "native"])
@given(st.sampled_from([3, 5, 7, 9]), st.integers(1, 2), st.integers(1, 12), st.integers(1, 12))
def test_fast_depthwise_gradients_equal_autograd(name, kernel, stride, height, width):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(6, 6, kernel, stride, kernel // 2, groups=6, bias=False)
    x = torch.randn(2, 6, height, width).contiguous(memory_format=torch.channels_last).requires_grad_()
    upstream = torch.randn_like(conv(x))
    expected = torch.autograd.grad(conv(x), (x, conv.weight), upstream)
    adapt_convolutions(conv, name)
    assert type(conv) is not torch.nn.Conv2d
    torch.testing.assert_close(torch.autograd.grad(conv(x), (x, conv.weight), upstream), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_bf16_gradients_of_a_strided_convolution_are_right_on_the_smallest_maps(size):
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(48, 48, 3, 2, 1, bias=False), torch.randn(64, 48, size, size)
    (expected,) = torch.autograd.grad(conv(x).square().mean(), conv.weight)
    runtime = choose_runtime("cpu", "bf16")
    with runtime.autocast():
        loss = prepare_model(conv, runtime)(x.contiguous(memory_format=torch.channels_last)).float().square().mean()
    torch.testing.assert_close(
        torch.autograd.grad(loss, conv.weight)[0], expected, atol=0.03 * expected.abs().max(), rtol=0
    )
