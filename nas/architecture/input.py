"""A network's input format. The data, the architecture, the trained model and its exports each carry one."""

from dataclasses import dataclass, replace

from nas.blocks import choices
from nas.common.errors import require
from nas.common.options import parse_fields, parsed
from nas.common.units import Resolution


@dataclass(frozen=True)
class InputSpec:
    """The shape of one picture, and the range of its values as floats."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    channels: int
    height: int
    width: int
    value_range: tuple[float, float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        parse_fields(
            self,
            channels=choices.channels,
            height=choices.resolution,
            width=choices.resolution,
            value_range=lambda ends: tuple(map(float, ends)),
        )
        require(
            len(self.value_range) == 2 and self.value_range[0] < self.value_range[1], "value_range must be (low, high)"
        )

    @classmethod
    def rgb(cls, size: int) -> "InputSpec":
        return cls(3, size, size)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def stored_shape(self) -> tuple[int, int, int]:
        """Channels last, as decoded pictures are kept."""
        return self.height, self.width, self.channels

    @property
    def values(self) -> int:
        return self.channels * self.height * self.width

    @property
    def is_square_rgb(self) -> bool:
        return self == self.rgb(self.height)

    @property
    def resolution(self) -> Resolution:
        return Resolution(self.height, self.width)

    def resized(self, resolution: int) -> "InputSpec":
        """With this short side and the same aspect ratio, or with both sides if a Resolution gives them."""
        if sides := getattr(resolution, "sides", None):
            return replace(self, height=sides[0], width=sides[1])
        factor = parsed("resolution:", choices.resolution, resolution) / min(self.height, self.width)
        return replace(self, height=round(self.height * factor), width=round(self.width * factor))

    def __str__(self) -> str:
        low, high = self.value_range
        colours = "RGB" if self.channels == 3 else f"{self.channels}-channel"
        return f"{colours} floats in {low:g}..{high:g}" + (
            "" if self.height == self.width else f", {self.height} by {self.width}"
        )


RGB = InputSpec.rgb(224)


@dataclass(frozen=True)
class PixelFormat:
    """How a dataset's pictures are read. The default, 8-bit RGB, takes any picture as a viewer would show it."""

    channels: int = 3  # that the pictures have, besides alpha
    full_depth: bool = False  # values are kept as floats in their own units, not as 8 bits
    bands: tuple[int, ...] = ()  # the channels that are used, from 0; all if empty
    no_data: float | None = None  # a value that stands for a missing one
    contrasting_ground: bool = False  # transparency goes on a ground that the picture shows on, and not always on white

    @property
    def used_channels(self) -> int:
        return len(self.bands) or self.channels

    @property
    def is_viewable(self) -> bool:
        return self.channels in (1, 3) and not self.full_depth

    @property
    def dtype(self) -> str:
        return "float32" if self.full_depth else "uint8"

    def __str__(self) -> str:
        kind = {1: "grey", 3: "RGB"}.get(self.channels, f"{self.channels} bands")
        used = f" (using {','.join(str(band + 1) for band in self.bands)})" if self.bands else ""
        ground = " on a contrasting ground" if self.contrasting_ground else ""
        return f"{kind}{used} at {'full depth' if self.full_depth else '8 bits'}{ground}"
