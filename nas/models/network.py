"""The module that an Architecture is built into. The Python export copies this definition."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from nas.blocks.block import Block, Conv
from nas.blocks.modules import ResidualBlock, conv_bn, global_pool


class Network(nn.Module):
    """A 3 × 3 stem, stages of blocks, a 1 × 1 head and a linear classifier. `stem` is (channels, stride)."""

    def __init__(
        self,
        in_channels: int,
        stem: tuple[int, int],
        stages: Sequence[Sequence[Block]],
        build_block: Callable[[Block], nn.Module],
        head: int,
        num_classes: int,
        dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        zero_gamma: bool = True,
    ) -> None:
        super().__init__()
        self.stem = conv_bn(Conv(in_channels, stem[0], 3, stem[1], "silu"))
        self.stages = nn.Sequential(*(nn.Sequential(*map(build_block, stage)) for stage in stages))
        self.head = conv_bn(Conv(stages[-1][-1].channels, head, activation="silu"))
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(head, num_classes)

        blocks = [block for stage in self.stages for block in stage.children()]
        for index, block in enumerate(blocks):
            if isinstance(block, ResidualBlock):
                block.drop = stochastic_depth * index / len(blocks)
                if zero_gamma:
                    block.zero_gamma()

    def forward(self, x: Tensor) -> Tensor:
        features = self.head(self.stages(self.stem(x)))
        return self.classifier(self.dropout(global_pool(features)))
