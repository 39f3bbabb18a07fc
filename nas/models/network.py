"""The module that an Architecture is built into. The Python export copies this definition."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from nas.blocks.block import Block, Ends
from nas.blocks.modules import ResidualBlock, apply_conventions, conv_bn, global_pool, hidden_layer


class Network(nn.Module):
    """A stem, stages of blocks, a head and a linear classifier."""

    def __init__(
        self,
        ends: Ends,
        stages: Sequence[Sequence[Block]],
        build_block: Callable[[Block], nn.Module],
        num_classes: int,
        dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        zero_gamma: bool = True,
    ) -> None:
        super().__init__()
        self.stem = conv_bn(ends.stem)
        if ends.max_pool:
            self.stem.add_module("pool", nn.MaxPool2d(3, 2, 1))
        self.stages = nn.Sequential(*(nn.Sequential(*map(build_block, stage)) for stage in stages))
        self.head = conv_bn(ends.head) if ends.head else nn.Identity()
        self.hidden = hidden_layer(ends)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(ends.features, num_classes)
        apply_conventions(self, ends)

        blocks = [block for stage in self.stages for block in stage.children()]
        for index, block in enumerate(blocks):
            if isinstance(block, ResidualBlock):
                block.drop = stochastic_depth * index / len(blocks)
                if zero_gamma:
                    block.zero_gamma()

    def features(self, x: Tensor) -> Tensor:
        return self.head(self.stages(self.stem(x)))

    def embed(self, x: Tensor) -> Tensor:
        """What the classifier is given."""
        return self.hidden(global_pool(self.features(x)))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.embed(x)))
