"""A block of your own, searched beside MBConv and then exported.

The command line can use it too: nas search photos/ --space my-space.yaml --plugin custom_block.py
"""

from torch import nn

import nas
from nas import api


class DilatedBlock(nn.Module):
    """A dilated depthwise convolution, then a 1 × 1 one. nas.Block gives the sizes that it must have."""

    def __init__(self, block: nas.Block):
        super().__init__()
        width, dilation = block.in_channels, block.choice("dilation")
        padding = dilation * (block.kernel // 2)
        self.layers = nn.Sequential(
            nn.Conv2d(width, width, block.kernel, block.stride, padding, dilation, groups=width, bias=False),
            nn.Conv2d(width, block.channels, 1, bias=False),
            nn.BatchNorm2d(block.channels),
            nn.ReLU(),
        )
        self.has_skip = block.keeps_shape

    def forward(self, x):
        return x + self.layers(x) if self.has_skip else self.layers(x)


nas.register_block("dilated", DilatedBlock, short_name="Dil", choices={"dilation": [1, 2]}, has_expansion=False)

if __name__ == "__main__":
    space = nas.SearchSpace(
        resolution=16,
        stem=nas.Stem(8),
        stages=[
            nas.StageSpace(block="dilated", channels=16, layers="1..2", extra={"dilation": [1, 2]}),
            nas.StageSpace(block=["dilated", "mbconv"], channels=24, stride=2, layers=1, kernel=3, expansion=4),
        ],
        head=32,
    )
    # The budgets are tiny, so that this ends in seconds. Leave them out for a real search.
    quick = {"trials": 3, "proxy_steps": 20, "finalists": 1, "finalist_seeds": 1, "subset": 500}
    result = api.search("demo", space=space, out="custom-block-run", **quick)
    print(result.winner, api.describe(result))
    print("Wrote", api.export(result, format="python", out="custom-block-model.py").path)
