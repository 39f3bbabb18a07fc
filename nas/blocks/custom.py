"""A kind of block that a user wrote as a torch module. Its counts come from running it once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nas.blocks.block import Block
from nas.blocks.kind import BlockKind
from nas.blocks.work import Work
from nas.common.errors import require

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True, eq=False)
class ModuleKind(BlockKind):
    module: Callable[[Block], "nn.Module"]

    def build(self, block: Block) -> "nn.Module":
        return self.module(block)

    def python(self) -> tuple[str, list[Callable[..., Any]]]:
        return f"{getattr(self.module, '__name__', '')}(block)", [self.module]

    def work(self, block: Block) -> Work:
        import torch
        from torch.utils.flop_counter import FlopCounterMode

        convolutions: list[tuple[torch.nn.Conv2d, int]] = []  # each with the number of values that it wrote
        with torch.random.fork_rng([]), torch.no_grad():
            module = self.module(block).eval()
            for layer in module.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    layer.register_forward_hook(lambda conv, _, output: convolutions.append((conv, output.numel())))
            with FlopCounterMode(display=False) as counter:
                shape = tuple(module(torch.zeros(1, *block.input_shape)).shape[1:])
        require(
            shape == block.output_shape,
            f"the block {self.name} turns an input of shape {block.input_shape} into {shape}. With {block.channels} "
            f"channels and a stride of {block.stride}, it must give {block.output_shape}",
        )
        wide = [(conv, conv.weight[0].numel() * outputs) for conv, outputs in convolutions if max(conv.kernel_size) > 1]
        depthwise = sum(macs for conv, macs in wide if conv.groups == conv.in_channels > 1)
        dense = sum(macs for _, macs in wide) - depthwise
        return Work(
            params=sum(weight.numel() for weight in module.parameters()),
            dense_macs=dense,
            pointwise_macs=counter.get_total_flops() // 2 - dense - depthwise,
            depthwise_macs=depthwise,
            activations=sum(outputs for _, outputs in convolutions),
            layers=max(1, len(convolutions)),
        )
