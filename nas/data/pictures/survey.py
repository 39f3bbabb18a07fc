"""What a sample of the pictures is like: their size, aspect ratio, channels and depth."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nas.architecture.input import PixelFormat
from nas.common.errors import require
from nas.common.progress import counted
from nas.data.options import DataOptions
from nas.data.pictures.pixels import Shape

_CLEARLY_OBLONG = 1.6  # a mix of ordinary photos stays square, which is cheaper
MUCH_CROPPED, _MOSTLY_CROPPED = 0.4, 0.55  # of a picture. A 16:9 photo loses 0.44
_A_KIND = 0.04  # of the sample, which is two of its pictures
_MOST_OBLONG = 16
_LEAST_SHORT_SIDE = 32


class _Sampled(NamedTuple):
    height: int
    width: int
    channels: int
    is_deep: bool
    may_have_alpha: bool


def _may_have_alpha(values: np.ndarray) -> bool:
    """Files often declare infrared as alpha. Real alpha is mostly fully opaque or clear, or has one value all over."""
    last = values[..., -1]
    if values.shape[2] not in (2, 4):
        return False
    opaque = np.iinfo(last.dtype).max if last.dtype.kind in "ui" else 1
    is_even = values.dtype == np.uint8 and last.min() == last.max()
    return bool(is_even or (np.isin(last, (0, opaque)).mean() > 0.7 and (last == opaque).mean() > 0.02))


@dataclass(frozen=True)
class Survey:
    sample: list[_Sampled]

    @classmethod
    def of(cls, pictures: Iterable[np.ndarray]) -> "Survey":
        return cls([_Sampled(*values.shape, values.dtype != np.uint8, _may_have_alpha(values)) for values in pictures])  # type: ignore[call-arg]

    @property
    def size(self) -> int:
        """The median short side."""
        return max(8, statistics.median_low(min(each.height, each.width) for each in self.sample))

    @property
    def aspect(self) -> tuple[int, int]:
        """The median height and width, if the pictures agree on their shape or are far from square."""
        median = sorted(self.sample, key=lambda each: each.width / each.height)[len(self.sample) // 2]
        ratio = median.width / median.height
        agreeing = statistics.fmean(abs(math.log(each.width / each.height / ratio)) < 0.05 for each in self.sample)
        if max(ratio, 1 / ratio) < (1.1 if agreeing >= 0.9 else _CLEARLY_OBLONG):
            return 1, 1
        longest = _MOST_OBLONG * min(median.height, median.width)
        return min(median.height, longest), min(median.width, longest)

    def shape(
        self, resolution: int | None, limit: int, framing: str | None, aspect: tuple[int, int] | None = None
    ) -> Shape:
        """`resolution` is the user's, and `limit` the network's own. Pictures are not enlarged unless the user asks."""
        aspect = getattr(resolution, "sides", None) or aspect or self.aspect
        return Shape(
            int(resolution or min(self.size, same_area(limit, aspect))), framing or self.framing_for(aspect), aspect
        )

    def framing_for(self, aspect: tuple[int, int]) -> str:
        """Cropping, unless that would throw away much of an average picture, or most of any one kind of picture."""
        ratios = np.array([each.width / each.height * aspect[0] / aspect[1] for each in self.sample])
        lost = 1 - np.minimum(ratios, 1 / ratios)
        return "squash" if lost.mean() > MUCH_CROPPED or np.mean(lost >= _MOSTLY_CROPPED) >= _A_KIND else "crop"

    def pixels(self, options: DataOptions, holds_8_bits: bool = False) -> PixelFormat:
        """`holds_8_bits` is for arrays that are ordinary pictures in another type."""
        is_deep = self._keeps_full_depth(options.depth, holds_8_bits)
        bands = tuple(band - 1 for band in options.bands)
        channels = self._channels(options, bands)
        if (options.channels, channels) in (("rgb", 4), ("grey", 2)):  # the last channel is a band, and not alpha
            bands = tuple(range(channels - 1))
        elif options.channels in ("rgb", "grey"):
            require(
                channels in (1, 3),
                f"the pictures have {channels} bands. Give --channels the numbers to use, such as 4,3,2",
            )
            require(not (is_deep and options.channels == "grey" and channels > 2), "give --channels one band's number")
            channels = 3 if options.channels == "rgb" else 1
        require(
            max(bands, default=0) < channels,
            f"--channels {options.channels}: the pictures have {counted(channels, 'channel')}",
        )
        return PixelFormat(channels, is_deep, bands, options.no_data if is_deep else None)

    def _keeps_full_depth(self, depth: str, holds_8_bits: bool) -> bool:
        deep = sum(each.is_deep for each in self.sample)
        if depth == "auto":
            return not holds_8_bits and 2 * deep > len(self.sample)
        return depth == "full" and deep > 0

    def _channels(self, options: DataOptions, bands: tuple[int, ...]) -> int:
        """How many the pictures have, not counting alpha unless the user asks for it."""
        counts = Counter(each.channels for each in self.sample)
        commonest = counts.most_common(1)[0][0]
        if commonest > 4:
            return commonest
        has_alpha = statistics.fmean(each.may_have_alpha for each in self.sample) > 0.5
        is_last_wanted = options.channels == "all" or commonest - 1 in bands
        # If many pictures lack the last channel, it can only be alpha. A few such pictures are skipped instead.
        is_mixed = statistics.fmean(each.channels < commonest for each in self.sample) > 0.1
        if commonest in (1, 3) or ((has_alpha or is_mixed) and not is_last_wanted):
            return 3 if max(counts) >= 3 else 1
        return commonest


def same_area(size: int, aspect: tuple[int, int]) -> int:
    """The short side at which an oblong picture costs about what a square of this size does."""
    return min(size, max(_LEAST_SHORT_SIDE, round(size / math.sqrt(max(aspect) / min(aspect)))))
