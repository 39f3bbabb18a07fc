"""Run by test_device.py, in a process of its own: Triton reads TRITON_INTERPRET as it is imported."""

import inspect
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from nas.device import depthwise, triton_depthwise


def values():
    torch.manual_seed(0)
    triton_depthwise._MAX_SPLITS = 2
    for channels, kernel, stride, height, width in (
        (8, 3, 1, 9, 8), (40, 3, 2, 7, 6), (5, 5, 2, 8, 5), (16, 5, 1, 2, 3), (8, 7, 2, 1, 1),
    ):  # fmt: skip
        inputs = (torch.randn(3, channels, height, width), torch.randn(channels, 1, kernel, kernel))
        inputs = [tensor.requires_grad_() for tensor in inputs]
        expected, found = (run(*inputs, stride) for run in (depthwise.default, depthwise.triton))
        upstream = torch.randn_like(expected)
        assert found.is_contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(
            *((output, *torch.autograd.grad(output, inputs, upstream)) for output in (found, expected)),
            atol=1e-4,
            rtol=1e-4,
        )


def compile_for_h100():
    for kernel, more in (
        (triton_depthwise.convolve, {"TRANSPOSED": False}),
        (triton_depthwise.convolve, {"TRANSPOSED": True}),
        (triton_depthwise.weight_gradient, {}),
    ):
        constants = {"VECTOR": 8, **triton_depthwise._TILE, **more}
        kinds = (
            dict.fromkeys(triton_depthwise._SIZES, "i32") | dict.fromkeys(constants, "constexpr") | {"sums": "*fp32"}
        )
        signature = {name: kinds.get(name, "*bf16") for name in inspect.signature(kernel.fn).parameters}
        aligned = {(place,): [["tt.divisibility", 16]] for place in range(3)}
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        built = triton.compile(source, target=GPUTarget("cuda", 90, 32))
        assert built.asm["cubin"] and "ld.global.v4" in built.asm["ptx"]  # 8 channels in one load


if __name__ == "__main__":
    globals()[sys.argv[1]]()
