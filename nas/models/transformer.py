"""A vision transformer as a teacher."""

from typing import Any

import torch
from torch import Tensor, nn


class TokenAndPatches(nn.Module):
    """Classifies the class token beside the mean of the patch tokens, as DINOv2's own linear evaluation does."""

    def __init__(self, backbone: Any, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(2 * backbone.num_features, classes)
        self.pretrained_cfg = {**backbone.pretrained_cfg, "classifier": "head"}

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.backbone.forward_features(x)
        patches = tokens[:, self.backbone.num_prefix_tokens :]
        return self.head(torch.cat([tokens[:, 0], patches.mean(1)], 1))


def patch_size_of(network: nn.Module) -> int | None:
    """Of a transformer with a class token, and None for any other network."""
    patch_size = getattr(getattr(network, "patch_embed", None), "patch_size", None)
    has_token = getattr(network, "cls_token", None) is not None and hasattr(network, "num_prefix_tokens")
    return patch_size[0] if patch_size and has_token else None
