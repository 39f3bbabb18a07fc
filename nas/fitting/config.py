"""The options of `nas fit`, and the copy of them in its folder, from which it resumes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas.architecture.specs import DONOR_FORMS, is_pretrained, is_timm
from nas.common import config, units
from nas.common.errors import UserError, require
from nas.common.files import PathLike
from nas.common.options import option
from nas.common.units import is_none
from nas.costs.built_in import BUILT_IN_COSTS
from nas.costs.reward import Objective
from nas.data.options import DataOptions
from nas.runs.conditions import read_batch_size
from nas.runs.fits.record import FitRecord
from nas.runs.fits.result import FitResult, model_in
from nas.runs.folders import changes, refuse_changes
from nas.search.config import SearchOptions, donor_name
from nas.space.library import is_built_in, load_space
from nas.space.parse import space_document
from nas.timing.serving import exponent

# Cheapest first. All are under Apache-2.0.
DEFAULT_DONORS = (
    "timm:mobilenetv3_small_100.lamb_in1k",
    "timm:mobilenetv4_conv_small.e2400_r224_in1k",
    "timm:mobilenetv3_large_100.ra_in1k",
)
# It has only ReLU and no squeeze-excite. MobileNetV3 loses several points in int8, and gains little speed.
INT8_DONORS = DEFAULT_DONORS[1:2]
DEFAULT_SECONDS = 1800.0
# These suit only a search by itself: the later steps run on one device of this machine, with our own training.
SEARCH_ONLY = ("storage", "study", "ray", "preset", "evaluator")
# These steer the search that --space starts.
NEEDS_SPACE = (
    *("sampler", "warm_start", "pruner", "callbacks", "workers", "pack", "hang_timeout", "early_stopping", "subset"),
    *("proxy_steps", "proxy_epochs", "proxy_resolution", "finalists", "finalist_seeds", "finalist_steps"),
)
_MAY_CHANGE = ("time", "trials", "teacher", "device", "workers", "pack", "precision", "mode")  # in a resumed fit
_CHECKED_BY_RECORD = ("init", "donor", "profile", "latency_profile")  # since the files that they name may have moved
_UNSTATED = {"seed": 0, "references": ["none"]}
_PATHS = ("labels", "profile", "latency_profile", "warm_start", "unlabelled")


# An update takes these from the earlier fit, unless they are given.
_INHERITED = (
    *(cost.limit for cost in BUILT_IN_COSTS.values()),
    *("min_accuracy", "cost_limits", "cost_weights", "latency_weight", "w", "v", "quantize", "latency_profile"),
    *("runtime", "provider", "threads", "teacher", "balanced", "flip", "batch_size"),
)
_NOT_FOR_UPDATES = ("donor", "speedup", "space", "trials", "references", "resolution", "fit")


def _donor(value: Any) -> Any:
    """A fit stands for one of its models."""
    return donor_name(model_in(value))


def _speedup(value: Any) -> float:
    times = units.number(str(value).lower().removesuffix("x"))
    require(1 < times <= 1000, f"must be over 1 and at most 1,000, not {value}")
    return times


def _fit(value: Any) -> str | None:
    return config.absolute(value.folder if isinstance(value, FitResult) else units.path(value))


@dataclass(frozen=True, kw_only=True)
class FitOptions(SearchOptions):
    time: float | None = option("how long everything may take, such as 10m or 2h (default 30m)", units.seconds)
    out: PathLike | None = option(
        "the folder to write (default: under results/fits/)", units.path, "DIR", is_path=True, in_config_file=False
    )
    donor: Any = option(
        "the pretrained model to start from, or a model of your own to make faster (default: three MobileNets)",
        _donor,
        "timm:NAME|FILE|MODEL|none",
        is_path=True,
    )
    speedup: float | None = option(
        "make the model that --donor names at least this many times as fast, such as 2", _speedup, "TIMES"
    )
    init: PathLike | None = option(
        "an earlier fit to update with these pictures. Its networks are kept, and trained on", _fit, "FIT", is_path=True
    )
    all_new: bool = option(
        "declare that a fine-tuned --donor file has seen none of the pictures", units.boolean, default=False
    )
    drop_classes: bool = option("let an update forget classes that the pictures lack", units.boolean, default=False)
    teacher: str | None = option(
        "the frozen model that every network learns from (default: DINOv2-Small, or none with --donor none)",
        donor_name,
        "timm:NAME|none",
    )
    quantize: str | None = option("make, score and time every model as an all-integer LiteRT file", choices=("int8",))
    space: Any = option("let a search of this space, a name or a YAML file, pick the network to prune", is_path=True)
    trials: int | None = option(
        "how many more networks to prune after L, M and S (default: as many as pay, within the time)", units.count, "N"
    )
    w: float | None = option(
        "how much a slow step counts. A trial's reward is accuracy * step time^w * parameters^v (default -0.007)",
        exponent,
    )
    v: float | None = option("how much parameters count in that reward (default -0.005)", exponent)
    batch_size: int | None = option(
        "how many pictures are in a batch (default: 32 on a CPU with a donor, and else 64)", read_batch_size, "N"
    )
    references: list[str] | None = option(
        "another pretrained model to fine-tune and compare; may be repeated",
        units.words,
        "timm:NAME",
        flag="--reference",
        repeats=True,
    )
    unlabelled: PathLike | None = option(
        "a folder or archive of more pictures, which the teacher labels for every network",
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
        require(not (self.speedup and self.max_latency_ms), "give --speedup or --max-latency-ms, not both")
        self._check_names_of_models()
        if self.init:
            self._check_update()
        if self.is_int8:
            self._check_int8()

    def _check_names_of_models(self) -> None:
        is_named = self.donor is None or is_none(self.donor) or is_pretrained(self.donor)
        may_be_folder = isinstance(self.donor, str) and not Path(self.donor).is_file()  # a resumed fit's may have gone
        require(is_named or may_be_folder, f"fit's --donor is a model's folder, {DONOR_FORMS}")
        is_teacher = self.teacher is None or is_none(self.teacher) or is_timm(self.teacher)
        require(is_teacher, f"fit's --teacher is timm:NAME or none, not {self.teacher}")
        for name in self.references or ():
            is_known = is_timm(name) or (is_none(name) and len(self.references or ()) == 1)
            require(is_known, f"--reference {name} must be timm:NAME, or none by itself")

    def _check_update(self) -> None:
        for name in _NOT_FOR_UPDATES:
            require(getattr(self, name) is None, f"--init keeps the earlier networks. Leave out {self.flag(name)}")

    def _check_int8(self) -> None:
        is_elsewhere = self.runtime == "onnxruntime" or self.provider or self.profile or self.latency_profile
        require(
            not is_elsewhere, "an int8 fit is timed here in LiteRT. Time its models elsewhere with `nas show --kit`"
        )
        require(not self.references or is_none(self.references[0]), "an int8 fit takes no --reference")

    @property
    def is_int8(self) -> bool:
        return self.quantize is not None or self.objective().needs_int8

    def objective_of_runs(self) -> Objective:
        """The runs of pruning differ tenfold in cost, so they get a tenth of the paper's exponents."""
        return SearchOptions.merged({"w": -0.007, "v": -0.005}, self).objective()


def inheriting(options: FitOptions, reading: DataOptions) -> tuple[FitOptions, DataOptions]:
    """An update has the earlier fit's limits, and reads the pictures as that did, except where it is told otherwise."""
    earlier = Path(str(options.init))
    require(
        FitRecord.is_in(earlier),
        f"--init {earlier} is not a folder that `nas fit` wrote. To train one model on, run `nas train MODEL DATA "
        "--init MODEL`",
    )
    file = earlier / config.FILE_NAME
    stored = config.read_config(file if file.exists() else None, (FitOptions, DataOptions), ["data"])
    inherited = {name: stored[name] for name in _INHERITED if name in stored}
    inherited.setdefault("teacher", FitRecord.load(earlier).wanted_teacher or "none")
    if options.profile:
        inherited.pop("latency_profile", None)
    for name in {"channels", "depth", "no_data"} & reading.given().keys():
        is_same = getattr(reading, name) == getattr(DataOptions.merged(stored), name)
        require(
            is_same, f"the earlier networks take the pixels that they were trained on. Leave out {reading.flag(name)}"
        )
    stored.pop("labels", None)  # that file belongs to the earlier pictures
    return FitOptions.merged(inherited, options), DataOptions.merged(stored, reading)


def refuse_unused_flags(typed: Iterable[str], options: FitOptions, folder: Path) -> None:
    """One in a config file is ignored, and so is one that the fit in `folder` began with."""
    stored: dict[str, Any] = {}
    if FitRecord.is_in(folder) and (file := folder / config.FILE_NAME).exists():
        stored = config.read_config(file, (FitOptions, DataOptions), ["data"])
    if options.space is None and "space" not in stored:
        for name in (name for name in typed if name in NEEDS_SPACE and name not in stored):
            raise UserError(
                f"{options.flag(name)} would do nothing, since only --space starts such a search. Leave it out"
            )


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
    given = _plain(options, DataOptions())
    fixed = {options.flag(name): given[name] for name in given if name not in (*_MAY_CHANGE, *_CHECKED_BY_RECORD)}
    refuse_changes(folder, changes(before, fixed))
    if options.profile or options.latency_profile:
        stored |= {"profile": None, "latency_profile": None}
    return FitOptions.merged(stored | options.given()), DataOptions.merged(stored, reading)
