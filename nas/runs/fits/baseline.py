"""What a fit records of the user's existing model: one to be made faster, or an earlier fit's to be updated."""

from dataclasses import dataclass, field

from nas.architecture.input import PixelFormat
from nas.architecture.specs import ModelSpec
from nas.runs.fits.jobs import Kind
from nas.statistics.intervals import Interval

BASELINE = "baseline"  # its name in the table, if it was given as --donor
EARLIER = "earlier"  # the folder that holds what was copied from --init or --donor


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The model that the fit's own are compared with. It decides how the pictures are prepared."""

    source: str  # the path that the user gave
    name: str  # in the table or, for an update, in the earlier fit
    network: ModelSpec
    classes: list[str]
    pixels: PixelFormat
    framing: str | None = None  # crop, pad or squash, if that is known
    is_file: bool = False  # of weights. Nothing is then known of the pictures that it has seen


@dataclass(frozen=True, kw_only=True)
class Predecessor:
    """A model of the earlier fit, which an update makes again from the new pictures."""

    name: str
    kind: Kind
    network: ModelSpec
    accuracy: float  # on the earlier validation split
    is_main: bool  # it is searched or recommended, so it gets its time first


@dataclass(frozen=True, kw_only=True)
class AgainstBaseline:
    """A model's scores on the test split, which the baseline has not seen either."""

    pictures: int  # of the classes that both know
    accuracy: float  # on those
    baseline_accuracy: float
    gain: Interval
    new_classes: dict[str, float] = field(default_factory=dict)  # its score on each class that the baseline lacks
