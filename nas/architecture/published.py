"""The published networks, as explicit tables: no single scaling rule reproduces them all."""

from typing import Any

from nas.architecture.specs import ModelSpec, ResNet
from nas.architecture.value import Architecture, Regularisation, Stage, Stem
from nas.common.units import letters

FUSED, MBCONV = "fused_mbconv", "mbconv"

# Block, kernel, expansion and stride of each stage.
_V2 = [(FUSED, 3, 1, 1), (FUSED, 3, 4, 2), (FUSED, 3, 4, 2), (MBCONV, 3, 4, 2), (MBCONV, 3, 6, 1), (MBCONV, 3, 6, 2),
       (MBCONV, 3, 6, 1)]  # fmt: skip
_V1 = [(MBCONV, 3, 1, 1), (MBCONV, 3, 6, 2), (MBCONV, 5, 6, 2), (MBCONV, 3, 6, 2), (MBCONV, 5, 6, 1), (MBCONV, 5, 6, 2),
       (MBCONV, 3, 6, 1)]  # fmt: skip

# Resolution, stem, widths, layers, head, then dropout, RandAugment and mixup. The strengths of S, M and L are the
# ends of Table 6's ramps. The B networks were released with AutoAugment, for which magnitude 10 stands in.
_TABLES: dict[str, Any] = {
    "v2-s": (384, 24, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15), 1280, (0.3, 15, 0)),
    "v2-m": (480, 24, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5), 1280, (0.4, 20, 0.2)),
    "v2-l": (480, 32, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7), 1280, (0.5, 25, 0.4)),
    "v2-xl": (512, 32, (32, 64, 96, 192, 256, 512, 640), (4, 8, 8, 16, 24, 32, 8), 1280, (0.4, 20, 0.5)),
    "v2-b0": (224, 32, (16, 32, 48, 96, 112, 192), (1, 2, 2, 3, 5, 8), 1280, (0.2, 10, 0)),
    "v2-b1": (240, 32, (16, 32, 48, 96, 112, 192), (2, 3, 3, 4, 6, 9), 1280, (0.2, 10, 0)),
    "v2-b2": (260, 32, (16, 32, 56, 104, 120, 208), (2, 3, 3, 4, 6, 10), 1408, (0.3, 10, 0)),
    "v2-b3": (300, 40, (16, 40, 56, 112, 136, 232), (2, 3, 3, 5, 7, 12), 1536, (0.3, 10, 0)),
    "-b0": (224, 32, (16, 24, 40, 80, 112, 192, 320), (1, 2, 2, 3, 3, 4, 1), 1280, (0.2, 10, 0)),
    "-b1": (240, 32, (16, 24, 40, 80, 112, 192, 320), (2, 3, 3, 4, 4, 5, 2), 1280, (0.2, 10, 0)),
    "-b2": (260, 32, (16, 24, 48, 88, 120, 208, 352), (2, 3, 3, 4, 4, 5, 2), 1408, (0.3, 10, 0)),
    "-b3": (300, 40, (24, 32, 48, 96, 136, 232, 384), (2, 3, 3, 5, 5, 6, 2), 1536, (0.3, 10, 0)),
    "-b4": (380, 48, (24, 32, 56, 112, 160, 272, 448), (2, 4, 4, 6, 6, 8, 2), 1792, (0.4, 10, 0)),
    "-b5": (456, 48, (24, 40, 64, 128, 176, 304, 512), (3, 5, 5, 7, 7, 9, 3), 2048, (0.4, 10, 0)),
    "-b6": (528, 56, (32, 40, 72, 144, 200, 344, 576), (3, 6, 6, 8, 8, 11, 3), 2304, (0.5, 10, 0)),
    "-b7": (600, 64, (32, 48, 80, 160, 224, 384, 640), (4, 7, 7, 10, 10, 13, 4), 2560, (0.5, 10, 0)),
}


def _efficientnet(suffix: str) -> Architecture:
    resolution, stem, widths, layers, head, (dropout, randaugment, mixup) = _TABLES[suffix]
    kinds = (_V2 if suffix.startswith("v2") else _V1)[: len(widths)]
    return Architecture(
        name=f"efficientnet{suffix}",
        resolution=resolution,
        stem=Stem(stem),
        stages=tuple(Stage(*kind, width, depth) for kind, width, depth in zip(kinds, widths, layers, strict=True)),
        head=head,
        regularisation=Regularisation(dropout, 0.2, randaugment, mixup),
    )


EFFICIENTNETS = {network.name: network for network in map(_efficientnet, _TABLES)}
# Without a letter, the name means what it does in torchvision and timm, which is variant b.
RESNETS = {
    f"resnet{depth}{suffix}": ResNet(name=f"resnet{depth}{suffix}", depth=depth, variant=suffix[1:] or "b")  # type: ignore[arg-type]
    for depth in (18, 50)
    for suffix in ("", "-a", "-b", "-c", "-d")
}
PUBLISHED: dict[str, ModelSpec] = {**EFFICIENTNETS, **RESNETS}


def find_published(name: str) -> ModelSpec | None:
    return next((spec for known, spec in PUBLISHED.items() if letters(known) == letters(name)), None)
