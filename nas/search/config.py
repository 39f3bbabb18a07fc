"""The options of a search."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from nas.common import units
from nas.common.config import absolute
from nas.common.errors import require
from nas.common.files import PathLike
from nas.common.options import DeviceOptions, option
from nas.common.units import (
    boolean,
    count,
    duration,
    is_none,
    named,
    one_of,
    path,
    positive,
    positive_amount,
    probability,
    seconds,
    text,
    whole_number,
    within,
)
from nas.costs.reward import Objective
from nas.data.options import DataOptions
from nas.runs.conditions import read_batch_size
from nas.runs.search_record import Budget, Plan
from nas.space.library import BUILT_IN
from nas.timing.serving import ServingOptions, exponent

SAMPLERS = ("guided", "tpe", "random")
MAX_WORKERS = 1024
MAX_PACK = 16
HANG_TIMEOUT = 600.0
_ALL_PICTURES = 10**12

_goal = partial(option, group="what to look for")
_target = partial(option, group="the network as you will train it")
_proxy = partial(
    option, group="the proxy, which is each trial's short training, and the finalists, which are trained longer"
)
_workers = partial(option, group="more than one worker")


def _sampler(value: Any) -> Any:
    """A name, or from Python any Optuna sampler."""
    return value if hasattr(value, "sample_independent") else one_of(SAMPLERS)(value)


def donor_name(value: Any) -> Any:
    """A file is kept as a path that works from any folder."""
    if is_none(value):
        return "none"
    return absolute(value) if isinstance(value, str | os.PathLike) else value


def _python_object(method: str, what: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        require(hasattr(value, method), f"{value!r} is not {what}. Pass one from Python")
        return value

    return read


def _functions(value: Any) -> tuple[Callable[..., Any], ...]:
    return tuple(map(_python_object("__call__", "a function"), value if isinstance(value, list | tuple) else [value]))


@dataclass(frozen=True, kw_only=True)
class SearchOptions(ServingOptions, DeviceOptions):
    """None means the default in a new run, and in a resumed one the value that it began with."""

    space: Any = option(
        f"the networks to choose among: {', '.join(BUILT_IN)} or a YAML file (default: by the pictures' size)",
        is_path=True,
    )
    trials: int | None = option("how many networks to try (default 20 on a CPU, 100 on a GPU)", count, "N")
    time: float | None = option("how long the whole search may take, such as 90, 10m or 2h", duration)
    out: PathLike | None = option(
        "the folder to write (default: under results/runs/)", path, "RUN", is_path=True, in_config_file=False
    )
    seed: int | None = option("the random seed (default 0)", within(whole_number, 0), "N", recorded="seed")
    sampler: Any = option(
        "how the next network is chosen: guided (the default), tpe or random", _sampler, recorded="sampler"
    )
    warm_start: PathLike | None = option(
        "let the guided sampler begin from what this earlier search of the same space found", path, "RUN", is_path=True
    )
    donor: Any = option(
        "start every network from this pretrained model's weights; without --space, its stages give the space",
        donor_name,
        "timm:NAME|FILE|none",
        is_path=True,
        recorded="donor",
    )
    preset: str | None = option(
        "search as the EfficientNetV2 paper did, with 1,000 trials of 10 epochs",
        choices=("paper",),
        in_config_file=False,
    )

    w: float | None = _goal(
        "how much a slow training step counts. The reward is accuracy * step time^w * parameters^v (default -0.07)",
        exponent,
        recorded="objective.w",
    )
    v: float | None = _goal("how much parameters count in the reward (default -0.05)", exponent, recorded="objective.v")
    max_params: float | None = _goal(
        "the most parameters that a network may have, such as 500k or 2M",
        positive_amount,
        "N",
        recorded="objective.max_params",
    )
    max_step_ms: float | None = _goal(
        "the longest that a training step may take", positive, "MS", recorded="objective.max_step_ms"
    )
    min_accuracy: float | None = _goal(
        "find the cheapest network that reaches this accuracy, such as 0.9",
        within(probability, units.ABOVE_ZERO),
        "A",
        recorded="objective.min_accuracy",
    )
    cost_weights: dict[str, float] | None = _goal(
        "the exponent of a registered cost in the reward, such as memory_mb=-0.1",
        named(exponent),
        "NAME=W",
        flag="--cost-weight",
        repeats=True,
        recorded="objective.cost_weights",
    )
    cost_limits: dict[str, float] | None = _goal(
        "a limit on a registered cost, such as memory_mb=200",
        named(positive_amount),
        "NAME=X",
        flag="--cost-limit",
        repeats=True,
        recorded="objective.cost_limits",
    )

    resolution: int | None = _target(
        "the short side, or height x width as in 64x256 (default: the space's, or the pictures' if smaller)",
        units.resolution,
        "PX",
        recorded="target.resolution",
    )
    fit: str | None = _target(
        "how a picture of another shape is brought to the resolution (default: crop, or squash if that loses much)",
        choices=("crop", "pad", "squash"),
        recorded="proxy.fit",
    )
    batch_size: int | None = _target(
        "the batch size that step times are measured at (default 64)",
        read_batch_size,
        "N",
        recorded="target.batch_size",
    )
    profile: Any = _target(
        "predict step times, or latencies, for the machine that this profile was made on; see `nas profile`",
        None,
        "FILE",
        is_path=True,
    )
    latency_profile: Any = _target("a latency profile, when --profile is one of step times", None, "FILE", is_path=True)

    proxy_steps: int | None = _proxy(
        "the proxy's length (default: 0 with a donor, and else from the data and --time)",
        within(whole_number, 0),
        "N",
        recorded="proxy.steps",
    )
    proxy_epochs: float | None = _proxy("the proxy's length in epochs", positive, "N", in_config_file=False)
    proxy_resolution: int | None = _proxy(
        "the proxy's short side (default: the network's with a donor, and else at most 64 on a CPU, 128 on a GPU)",
        units.resolution,
        "PX",
        recorded="proxy.resolution",
    )
    subset: int | None = _proxy(
        "how many training pictures a proxy uses (default: at most 50,000)", count, "N", recorded="proxy.subset"
    )
    balanced: bool | None = _proxy(
        "weigh all classes equally, in training and in accuracy (default: if they are imbalanced)",
        units.switch,
        recorded="proxy.balanced",
    )
    flip: bool | None = _proxy(
        "mirror pictures in training (default: if that keeps their labels)", units.switch, recorded="proxy.flip"
    )
    early_stopping: bool | None = _proxy(
        "train every proxy to its end", boolean, flag="--no-early-stopping", recorded="proxy.early_stopping"
    )
    finalists: int | None = _proxy(
        "how many of the best networks are trained again (default 3)", count, "N", recorded="finalists"
    )
    finalist_seeds: int | None = _proxy(
        "how often each finalist is trained (default 2 on a CPU, 3 on a GPU)",
        count,
        "N",
        recorded="finalist_seeds",
    )
    finalist_steps: int | None = _proxy(
        "a finalist's length (default: 2.5 times the proxy's)", count, "N", recorded="finalist_steps"
    )

    device: str | None = option(
        "auto (the default), cpu, cuda, cuda:N, mps, a list such as cuda:0,cuda:1, or all GPUs", text, group="device"
    )
    workers: int | None = _workers(
        "how many processes search on the CPU. Each GPU in --device has one", within(whole_number, 1, MAX_WORKERS), "N"
    )
    pack: int | None = _workers(
        "networks that train together on a device (default: 1 on a CPU, measured on a GPU)",
        within(whole_number, 1, MAX_PACK),
        "K",
    )
    storage: str | None = _workers(
        "a postgresql:// database, through which commands on several machines share a search",
        text,
        "URL",
        in_config_file=False,
    )
    study: str | None = _workers(
        "the search's name, if that database holds several", text, "NAME", in_config_file=False
    )
    ray: str | None = _workers(
        "place the workers with Ray: HOST:PORT, auto or local", text, "ADDRESS", in_config_file=False
    )
    hang_timeout: float = _workers(
        "replace a worker that is silent this long (default 10m)",
        within(seconds, 2),
        "TIME",
        default=HANG_TIMEOUT,
        in_config_file=False,
    )

    evaluator: Any = option(
        "your own training function, which takes a TrainingJob and gives the accuracy",
        _python_object("__call__", "a function"),
        python_only=True,
        recorded="evaluator",
    )
    pruner: Any = option(
        "an Optuna pruner, in place of the built-in early stopping",
        _python_object("prune", "an Optuna pruner"),
        python_only=True,
        recorded="pruner",
    )
    callbacks: Sequence[Callable[..., Any]] | None = option(
        "functions to call with the SearchResult and the Entry of each finished trial",
        _functions,
        python_only=True,
        in_config_file=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.proxy_steps and self.proxy_epochs), "give --proxy-steps or --proxy-epochs, not both")
        require(
            self.storage is not None or self.study is None, "--study names a study in a database, so it needs --storage"
        )
        require(
            self.evaluator is None or self.donor in (None, "none"),
            "an evaluator builds its own networks, so it cannot use a donor",
        )
        require(self.warm_start is None or self.sampler in (None, "guided"), "--warm-start needs the guided sampler")

    def objective(self) -> Objective:
        return self.applied_to(Objective())

    @property
    def budget(self) -> Budget | None:
        return Budget(trials=self.trials, seconds=self.time) if self.trials or self.time else None

    def as_recorded(self, name: str) -> Any:
        """An option's value in the form that a Plan keeps. Python objects are kept by name."""
        value = getattr(self, name)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if value is None or isinstance(value, str | int | float | dict | list):
            return value
        return getattr(value, "name" if name == "donor" else "__name__", type(value).__name__)

    @classmethod
    def recorded_in(cls, plan: Plan) -> dict[str, Any]:
        places = {name: declared.recorded for name, declared in cls.declared().items() if declared.recorded}
        return {name: reduce(getattr, place.split("."), plan) for name, place in places.items()}


def apply_preset(options: SearchOptions, data_options: DataOptions) -> tuple[SearchOptions, DataOptions]:
    """`paper` is EfficientNetV2's search. Whatever the user also gave takes precedence."""
    if options.preset is None:
        return options, data_options
    paper = {"space": "efficientnetv2", "subset": _ALL_PICTURES, "early_stopping": False, "trials": 1000}
    if not options.proxy_steps:
        paper["proxy_epochs"] = 10
    return SearchOptions.merged(paper, options), replace(data_options, validation=data_options.validation or 0.02)
