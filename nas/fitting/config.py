"""The options of `nas fit`."""

from dataclasses import dataclass
from typing import Any

from nas import units
from nas.errors import require
from nas.files import PathLike
from nas.options import option
from nas.search.config import SearchOptions

DEFAULT_DONOR = "timm:efficientnet_b0.ra_in1k"
DEFAULT_REFERENCES = ("timm:resnet18.a1_in1k", "timm:mobilenetv3_small_100.lamb_in1k")
STOCK = "resnet18-d"
DEFAULT_SECONDS = 1800.0
# These suit only a search by itself: the later stages run on one device of this machine, with our own training.
SEARCH_ONLY = ("storage", "study", "ray", "preset", "evaluator")


@dataclass(frozen=True, kw_only=True)
class FitOptions(SearchOptions):
    time: float | None = option("for everything, such as 10m or 2h (default 30m)", units.seconds)
    out: PathLike | None = option("default: results/fits/ and the data's name", units.path, "DIR", is_path=True)
    donor: Any = option(
        f"the pretrained model that searched networks start from (default {DEFAULT_DONOR})", metavar="timm:NAME|none"
    )
    references: list[str] | None = option(
        f"a pretrained model to fine-tune and compare; may be repeated (default {' and '.join(DEFAULT_REFERENCES)})",
        units.words,
        "timm:NAME|none",
        flag="--reference",
    )
    unlabelled: PathLike | None = option(
        "a folder or archive of more pictures, from which the searched networks learn through a teacher",
        units.path,
        "PATH",
        is_path=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in SEARCH_ONLY:
            require(getattr(self, name) is None, f"fit does not take {name}. Use `nas search` for that")
        if self.profile is not None:
            from nas.costs.latency_profile import is_latency_profile  # slow to import

            require(is_latency_profile(self.profile), "fit trains here, so its --profile must be a latency profile")
        require(self.donor is None or isinstance(self.donor, str), "fit's donor is timm:NAME or none")
        for name in self.references or ():
            is_known = name.lower().startswith("timm:") or self.references == ["none"]
            require(is_known, f"--reference {name} must be timm:NAME, or none by itself")
