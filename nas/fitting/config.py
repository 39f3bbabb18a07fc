"""The options of `nas fit`, and the copy of them in its folder, from which it resumes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas.architecture.specs import DONOR_FORMS, is_pretrained, is_timm
from nas.common import config, units
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.options import option
from nas.common.units import is_none
from nas.costs.reward import Objective
from nas.data.options import DataOptions
from nas.runs.folders import changes, refuse_changes
from nas.search.config import SearchOptions, donor_name
from nas.space.library import is_built_in, load_space
from nas.space.parse import space_document

# Cheapest first. All are under Apache-2.0.
DEFAULT_DONORS = (
    "timm:mobilenetv3_small_100.lamb_in1k",
    "timm:mobilenetv4_conv_small.e2400_r224_in1k",
    "timm:mobilenetv3_large_100.ra_in1k",
)
DEFAULT_SECONDS = 1800.0
# These suit only a search by itself: the later steps run on one device of this machine, with our own training.
SEARCH_ONLY = ("storage", "study", "ray", "preset", "evaluator")
# A resumed fit may change the first five. Its own record, or its search's, checks the others.
_MAY_CHANGE = (
    "time",
    "trials",
    "device",
    "workers",
    "pack",
    "precision",
    "mode",
    "donor",
    "profile",
    "latency_profile",
)
_UNSTATED = {"seed": 0, "references": ["none"]}
_PATHS = ("labels", "profile", "latency_profile", "warm_start", "unlabelled")


@dataclass(frozen=True, kw_only=True)
class FitOptions(SearchOptions):
    time: float | None = option("how long everything may take, such as 10m or 2h (default 30m)", units.seconds)
    out: PathLike | None = option(
        "the folder to write (default: under results/fits/)", units.path, "DIR", is_path=True, in_config_file=False
    )
    donor: Any = option(
        "the pretrained model to start from (default: three MobileNets)",
        donor_name,
        "timm:NAME|FILE|none",
        is_path=True,
    )
    references: list[str] | None = option(
        "another pretrained model to fine-tune and compare; may be repeated",
        units.words,
        "timm:NAME",
        flag="--reference",
        repeats=True,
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
            from nas.timing.latency.profile import LatencyProfile  # slow to import

            require(LatencyProfile.accepts(self.profile), "fit trains here, so its --profile must be a latency profile")
        is_named = self.donor is None or is_none(self.donor) or is_pretrained(self.donor)
        require(is_named, f"fit's --donor is {DONOR_FORMS}")
        for name in self.references or ():
            is_known = is_timm(name) or (is_none(name) and len(self.references or ()) == 1)
            require(is_known, f"--reference {name} must be timm:NAME, or none by itself")

    def objective_of_cuts(self) -> Objective:
        """Cuts are compared at equal latency, where the paper's exponents would outweigh their accuracy."""
        return SearchOptions.merged({"w": 0.1 * Objective.w, "v": 0.1 * Objective.v}, self).objective()


def _plain(options: FitOptions, reading: DataOptions) -> dict[str, Any]:
    given = reading.for_config_file() | {name: options.as_recorded(name) for name in options.for_config_file()}
    given |= {name: config.absolute(given[name]) for name in _PATHS if name in given}
    given |= {name: given[name].text for name in ("resolution", "proxy_resolution") if name in given}
    if options.space is not None and not is_built_in(options.space):
        given["space"] = space_document(load_space(options.space))
    return given


def write_fit_config(folder: Path, source: str, options: FitOptions, reading: DataOptions, seconds: float) -> None:
    settings = {"data": config.absolute(source), **_plain(options, reading), "time": seconds}
    if settings.pop("profile", None) or settings.get("latency_profile"):
        settings["latency_profile"] = "latency-profile.json"  # the fit's own copy, which moves with it
    config.write_config(folder, "fit", settings)


def resumed_options(folder: Path, options: FitOptions, reading: DataOptions) -> tuple[FitOptions, DataOptions]:
    """An option that is left out has the value that the fit began with, and one that has changed is refused."""
    if not (file := folder / config.FILE_NAME).exists():
        return options, reading
    stored = config.read_config(file, (FitOptions, DataOptions), ["data"])
    if "space" in stored and not is_built_in(stored["space"]):
        stored["space"] = space_document(load_space(stored["space"]))
    before = {options.flag(name): stored.get(name, _UNSTATED.get(name)) for name in options.declared()}
    given = _plain(options, DataOptions()).items()
    refuse_changes(folder, changes(before, {options.flag(name): v for name, v in given if name not in _MAY_CHANGE}))
    if options.profile or options.latency_profile:
        stored |= {"profile": None, "latency_profile": None}
    return FitOptions.merged(stored | options.given()), DataOptions.merged(stored, reading)
