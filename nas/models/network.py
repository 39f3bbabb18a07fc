"""The module that an Architecture is built into. The Python export copies this definition."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from nas.blocks.block import Block, Conv
from nas.blocks.modules import ResidualBlock, conv_bn, global_pool


class Network(nn.Module):
    """A stem, stages of blocks, a 1 × 1 head (none if `head` is 0) and a linear classifier."""

    def __init__(
        self,
        stem: Conv,
        max_pool: bool,
        stages: Sequence[Sequence[Block]],
        build_block: Callable[[Block], nn.Module],
        head: int,
        num_classes: int,
        dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        zero_gamma: bool = True,
    ) -> None:
        super().__init__()
        self.stem = conv_bn(stem)
        if max_pool:
            self.stem.add_module("pool", nn.MaxPool2d(3, 2, 1))
        self.stages = nn.Sequential(*(nn.Sequential(*map(build_block, stage)) for stage in stages))
        width = stages[-1][-1].channels
        self.head = conv_bn(Conv(width, head, activation="silu")) if head else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(head or width, num_classes)

        blocks = [block for stage in self.stages for block in stage.children()]
        for index, block in enumerate(blocks):
            if isinstance(block, ResidualBlock):
                block.drop = stochastic_depth * index / len(blocks)
                if zero_gamma:
                    block.zero_gamma()

    def features(self, x: Tensor) -> Tensor:
        return self.head(self.stages(self.stem(x)))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.dropout(global_pool(self.features(x))))
