"""A guard against a fault in oneDNN: in bf16, a strided convolution over a 1 × 1 map gets a garbage weight gradient."""

from torch import Tensor, nn
from torch.nn import functional as F


class _GuardedConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] > 1 or x.shape[3] > 1:
            return super().forward(x)
        return F.conv2d(x, self.weight, self.bias, 1, self.padding, self.dilation, self.groups)  # the same one output


def guard_strided(model: nn.Module) -> None:
    for conv in model.modules():
        if type(conv) is nn.Conv2d and max(conv.stride) > 1 and conv.padding == tuple(k // 2 for k in conv.kernel_size):
            conv.__class__ = _GuardedConv
