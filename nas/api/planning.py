"""Settling a new run's plan from the user's options, pictures and device."""

import math
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from nas.architecture.counts import count
from nas.data.catalog import TRAIN, Catalog
from nas.data.dataset import ImageData, load
from nas.data.decoding import Shape
from nas.data.options import DataOptions
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.errors import allowed, require, require_positive
from nas.files import PathLike
from nas.progress import log
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Conditions, Workload
from nas.runs.data_record import DataSummary
from nas.runs.reward import Cost, Objective
from nas.runs.search_record import Budget, Plan, Proxy
from nas.search.evaluator import proxy_workload
from nas.search.limits import refuse_impossible_limits
from nas.search.samplers import DEFAULT_SAMPLER, SAMPLERS
from nas.space.library import is_built_in, load_space, space_for
from nas.space.parse import space_document
from nas.space.space import SearchSpace
from nas.timing.coverage import blocks_of
from nas.timing.meter import CAREFUL, Meter
from nas.timing.profile import Profile, describe_block

LARGE_DATA = 50_000  # training pictures; a proxy takes a subset of more
_MIN_STEPS = 10
_MAX_EPOCHS = 30
_PROXIES_IN_A_SEARCH = 40


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """None means the default in a new run, and in a resumed one the value that it began with."""

    space: SearchSpace | PathLike | None = None
    seed: int | None = None
    sampler: Any = None  # a name, or any Optuna sampler
    w: float | None = None
    v: float | None = None
    max_params: float | None = None
    max_step_ms: float | None = None
    min_accuracy: float | None = None
    resolution: int | None = None
    batch_size: int | None = None
    precision: str | None = None
    mode: str | None = None
    proxy_steps: int | None = None
    proxy_epochs: float | None = None
    proxy_resolution: int | None = None
    subset: int | None = None
    early_stopping: bool | None = None
    balanced: bool | None = None
    flip: bool | None = None
    finalists: int | None = None
    finalist_seeds: int | None = None
    finalist_steps: int | None = None

    def __post_init__(self) -> None:
        sizes = ("batch_size", "proxy_steps", "proxy_epochs", "subset", "finalists", "finalist_seeds", "finalist_steps")
        require_positive(**{name: getattr(self, name) for name in sizes})
        require(self.seed is None or self.seed >= 0, "--seed must be 0 or more")
        require(not (self.proxy_steps and self.proxy_epochs), "give --proxy-steps or --proxy-epochs, not both")
        if isinstance(self.sampler, str):
            require(self.sampler in SAMPLERS, f"--sampler {self.sampler} is unknown. {allowed(self.sampler, SAMPLERS)}")
        for size in (self.resolution, self.proxy_resolution):
            Workload(resolution=8 if size is None else size, batch_size=self.batch_size or 2, classes=2)
        self.objective()

    def objective(self) -> Objective:
        given = {field.name: getattr(self, field.name) for field in fields(Objective)}
        return Objective(**{name: value for name, value in given.items() if value is not None})

    @property
    def sampler_name(self) -> str | None:
        return self.sampler if isinstance(self.sampler, str | None) else type(self.sampler).__name__


def settle_space(options: SearchOptions, picture_size: int, on_gpu: bool, profile: Profile | None) -> SearchSpace:
    """At the target's resolution. A built-in space shrinks to the pictures; a user's keeps the size that it states."""
    chosen = options.space
    if chosen is None:
        chosen = profile.space if profile and is_built_in(profile.space) else space_for(picture_size, on_gpu)
        log.info(
            "Space: %s, chosen for %s. --space picks another",
            chosen,
            "the profile" if profile else f"{picture_size} px pictures",
        )
    space = load_space(chosen)
    own = min(space.resolution, picture_size) if is_built_in(chosen) else space.resolution
    space = replace(space, resolution=options.resolution or (profile.workload.resolution if profile else own))
    if profile and (missing := sorted(block for block in blocks_of(space) if profile.table.ms(block) is None)):
        raise profile.not_covered(f"the space {space.name}", describe_block(missing[0]))
    return space


def proxy_resolution(options: SearchOptions, space: SearchSpace, picture_size: int, on_gpu: bool) -> int:
    return options.proxy_resolution or min(space.resolution, picture_size, 128 if on_gpu else 64)


def load_for_proxy(catalog: Catalog, reading: DataOptions, options: SearchOptions, size: int) -> ImageData:
    """With a subset, only its own pixels are cached."""
    whole = len(catalog.pictures) <= (options.subset or LARGE_DATA)
    return load(catalog, reading, Shape(size) if whole else None)


def settle_proxy(options: SearchOptions, data: DataSummary, size: int, runtime: Runtime) -> Proxy:
    available = data.splits[TRAIN]
    pictures = min(available, options.subset or max(LARGE_DATA, 50 * len(data.classes)))
    # On a CPU small batches cost little more, and the extra updates rank networks more as long training does.
    batch_size = min(128 if runtime.on_gpu else 32, max(2, pictures))
    epoch = pictures / batch_size
    low, high = (600, 4000) if runtime.on_gpu else (260, 800)
    usual = max(_MIN_STEPS, round(min(max(2 * epoch, low), high, _MAX_EPOCHS * epoch)))
    return Proxy(
        steps=options.proxy_steps or (math.ceil(options.proxy_epochs * epoch) if options.proxy_epochs else usual),
        resolution=size,
        batch_size=batch_size,
        subset=pictures if pictures < available else None,
        early_stopping=options.early_stopping is not False,
        balanced=bool(options.balanced),
        flip=options.flip is not False,
    )


def make_plan(
    options: SearchOptions,
    space: SearchSpace,
    data: DataSummary,
    budget: Budget,
    device: Conditions,
    profile: Profile | None,
    size: int,
) -> Plan:
    runtime = Runtime.recorded_in(device)
    proxy, classes = settle_proxy(options, data, size, runtime), len(data.classes)
    target_batch = profile.workload.batch_size if profile else options.batch_size or DEFAULT_BATCH_SIZE
    target = Workload(resolution=space.resolution, batch_size=target_batch, classes=classes)
    baseline = space.architecture(space.baseline_picks)
    with unless_out_of_memory("the space's baseline does not fit in memory. Lower --batch-size or --resolution"):
        meter = Meter(runtime, baseline, proxy_workload(proxy, classes))
        baseline_ms = profile.step_ms(baseline) if profile else meter.step_ms(baseline, target, CAREFUL)
    refuse_impossible_limits(
        options.objective(),
        space,
        target,
        profile.step_ms if profile else partial(meter.step_ms, workload=target, effort=CAREFUL),
    )
    steps = proxy.steps
    if budget.seconds and not (options.proxy_steps or options.proxy_epochs):
        epoch = (proxy.subset or data.splits[TRAIN]) / proxy.batch_size
        # Room for about 20 trials and the finals. Given more time than that, longer proxies and more trials share it.
        affordable = 1000 * budget.seconds / (_PROXIES_IN_A_SEARCH * meter.reference_ms)
        steps = max(_MIN_STEPS, round(min(affordable, math.sqrt(steps * affordable), _MAX_EPOCHS * epoch)))
    conditions = meter.runtime.conditions()
    return Plan(
        space=space_document(space),
        data=data,
        objective=options.objective(),
        target=target,
        proxy=replace(proxy, steps=steps),
        seed=options.seed or 0,
        sampler=options.sampler_name or DEFAULT_SAMPLER,
        finalists=options.finalists or 3,
        finalist_seeds=options.finalist_seeds or (3 if runtime.on_gpu else 2),
        finalist_steps=options.finalist_steps or round(2.5 * steps),
        trained_on=conditions,
        timed_on=profile.conditions if profile else conditions,
        profile_id=profile.id if profile else None,
        reference_ms=meter.reference_ms,
        baseline=Cost(baseline_ms, count(baseline, classes).params),
    )
