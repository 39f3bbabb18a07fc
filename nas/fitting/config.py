"""The options of `nas fit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas import units
from nas.config import absolute, write_config
from nas.data.options import DataOptions
from nas.errors import require
from nas.files import PathLike
from nas.options import option
from nas.runs.fit_record import FitRecord
from nas.search.config import SearchOptions
from nas.space.parse import space_document
from nas.space.space import SearchSpace

DEFAULT_DONOR = "timm:efficientnet_b0.ra_in1k"
DEFAULT_REFERENCES = ("timm:resnet18.a1_in1k", "timm:mobilenetv3_small_100.lamb_in1k")
STOCK = "resnet18-d"
DEFAULT_SECONDS = 1800.0
# These suit only a search by itself: the later stages run on one device of this machine, with our own training.
SEARCH_ONLY = ("storage", "study", "ray", "preset", "evaluator")


@dataclass(frozen=True, kw_only=True)
class FitOptions(SearchOptions):
    time: float | None = option("how long everything may take, such as 10m or 2h (default 30m)", units.seconds)
    out: PathLike | None = option("the folder to write (default: under results/fits/)", units.path, "DIR", is_path=True)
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
        donor = "none" if self.donor is None else self.donor
        is_named = isinstance(donor, str) and (donor.lower() == "none" or donor.lower().startswith("timm:"))
        require(is_named, "fit's --donor is timm:NAME or none")
        for name in self.references or ():
            is_known = name.lower().startswith("timm:") or self.references == ["none"]
            require(is_known, f"--reference {name} must be timm:NAME, or none by itself")


def write_fit_config(folder: Path, source: str, options: FitOptions, reading: DataOptions, record: FitRecord) -> None:
    given = {name: options.as_recorded(name) for name in options.for_config_file() if name != "out"}
    paths = {
        name: absolute(value)
        for name, value in (given | reading.given()).items()
        if name in ("space", "labels", "profile", "latency_profile", "warm_start") and isinstance(value, str)
    }
    settings = {"data": absolute(source), **reading.for_config_file(), **given, **paths}
    settings |= {
        "resolution": getattr(options.resolution, "text", None),
        "proxy_resolution": getattr(options.proxy_resolution, "text", None),
    }
    settings |= {
        "time": record.budget_seconds,
        "donor": record.donor or "none",
        "references": record.references or ["none"],
        "unlabelled": record.unlabelled,
    }
    if isinstance(options.space, SearchSpace):
        settings["space"] = space_document(options.space)
    write_config(folder, "fit", settings)
