"""Trainable parameters and multiply-accumulates (convolutions and classifier), without building the network."""

from functools import lru_cache
from typing import NamedTuple

from nas.architecture.value import Architecture, Block, Stem, strided
from nas.architecture.vocabulary import MBCONV


class Counts(NamedTuple):
    params: int
    macs: int


def count(architecture: Architecture, classes: int) -> Counts:
    blocks = architecture.blocks()
    last, size = blocks[-1], strided(blocks[-1].size, blocks[-1].stride)
    ends = count_ends(architecture.stem, architecture.resolution, last.channels, size, architecture.head, classes)
    return _total(ends, *map(count_block, blocks))


@lru_cache(maxsize=4096)
def count_ends(stem: Stem, resolution: int, last_channels: int, last_size: int, head: int, classes: int) -> Counts:
    """The stem, the head and the classifier."""
    return _total(
        _conv_bn(3 * 9, stem.channels, strided(resolution, stem.stride)),
        _conv_bn(last_channels, head, last_size),
        Counts(head * classes + classes, head * classes),
    )


def count_block(block: Block) -> Counts:
    inner, taps, out_size = (
        round(block.in_channels * block.expansion),
        block.kernel**2,
        strided(block.size, block.stride),
    )
    parts = [_squeeze_excite(inner, max(1, int(block.in_channels * block.se)))] if block.se else []
    if block.kind == MBCONV:
        if block.expansion != 1:
            parts.append(_conv_bn(block.in_channels, inner, block.size))
        parts += [_conv_bn(taps, inner, out_size), _conv_bn(inner, block.channels, out_size)]
    elif block.expansion == 1:
        parts.append(_conv_bn(block.in_channels * taps, block.channels, out_size))
    else:
        parts += [_conv_bn(block.in_channels * taps, inner, out_size), _conv_bn(inner, block.channels, out_size)]
    return _total(*parts)


def _conv_bn(fan_in: int, channels: int, out_size: int) -> Counts:
    return Counts((fan_in + 2) * channels, fan_in * channels * out_size**2)


def _squeeze_excite(channels: int, squeezed: int) -> Counts:
    weights = 2 * channels * squeezed
    return Counts(weights + channels + squeezed, weights)


def _total(*parts: Counts) -> Counts:
    return Counts(*map(sum, zip(*parts, strict=True)))
