"""Making a new run's plan from the user's options, pictures and device."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from nas.architecture.input import PixelFormat
from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.common.progress import log
from nas.common.units import is_none
from nas.costs.counts import count
from nas.costs.reward import Cost
from nas.data.augmentation.invariance import keys_for
from nas.data.catalog import TRAIN, Catalog
from nas.data.dataset import Dataset, load
from nas.data.options import DataOptions
from nas.data.pictures.pixels import Shape
from nas.data.pictures.survey import Survey, same_area
from nas.device.runtime import Runtime, unless_out_of_memory
from nas.runs.conditions import DEFAULT_BATCH_SIZE, Conditions, Workload
from nas.runs.data_record import DataSummary
from nas.runs.search_record import Budget, Plan, Proxy
from nas.scaling.coverage import blocks_of
from nas.search.config import SearchOptions
from nas.search.limits import refuse_impossible_limits
from nas.search.workers.evaluator import proxy_workload
from nas.space.derived import resolutions_up_to, space_from
from nas.space.library import is_built_in, load_space, space_for
from nas.space.parse import space_document
from nas.space.space import SearchSpace
from nas.tasks import CLASSIFICATION
from nas.timing.custom import CostFunction, measure_costs
from nas.timing.profile import Profile, describe_block
from nas.timing.steps.step_time import CAREFUL, StepTimer
from nas.transfer.donor import Donor

LARGE_DATA = 50_000  # with more training pictures than this, proxies use a subset
_MIN_STEPS = 10
_MAX_EPOCHS = 30
_PROXIES_IN_A_SEARCH = 40


def resolve_space(
    options: SearchOptions,
    survey: Survey,
    on_gpu: bool,
    profile: Profile | None,
    donor: Donor | None,
    resumed: Plan | None = None,
) -> SearchSpace:
    """The space, at the resolution that its networks are timed and counted at. Only this function decides that.

    A built-in space shrinks to the pictures, and the user's own keeps the size that it states.
    """
    chosen = _choose_space(options, survey.size, on_gpu, profile, donor, resumed)
    space = load_space(chosen)
    shape = survey.shape(options.resolution, space.resolution, None, _fixed_aspect(space, profile, resumed))
    if not options.resolution:
        is_users_own = options.space is not None and not is_built_in(chosen)
        shape = shape._replace(size=_fixed_size(space, is_users_own, profile, resumed) or shape.size)
    if options.resolution or profile:  # these leave the search no other resolution to choose
        space = space.at(shape.input.resolution)
    else:
        space = replace(space, resolution=shape.input.resolution)
    if profile and not resumed:
        space = replace(space, overall=())  # a profile has the times of one stem and head
    if profile:
        _refuse_untimed_blocks(space, profile)
    return space


def _choose_space(
    options: SearchOptions,
    picture_size: int,
    on_gpu: bool,
    profile: Profile | None,
    donor: Donor | None,
    resumed: Plan | None,
) -> Any:
    """A space, or a name or file that load_space() takes."""
    if options.space:
        return options.space
    if resumed:
        return resumed.search_space
    if donor:
        largest_first = resolutions_up_to(picture_size)[::-1]
        space = space_from(donor.architecture, largest_first[:3])
        log.info("Space: made from the stages of %s. --space picks another", donor.name)
        return space
    if profile and is_built_in(profile.space):
        name, reason = profile.space, "the profile"
    else:
        name, reason = space_for(picture_size, on_gpu), f"{picture_size} px pictures"
    log.info("Space: %s, chosen for %s. --space picks another", name, reason)
    return name


def _fixed_aspect(space: SearchSpace, profile: Profile | None, resumed: Plan | None) -> tuple[int, int] | None:
    """The ratio of height to width that the networks must have, or None if the pictures decide it."""
    if resumed:
        return resumed.search_space.input.shape[1:]
    is_oblong = space.input.height != space.input.width
    has_square_profile = profile and not any(block.width for block, _ in profile.blocks)
    return space.input.shape[1:] if is_oblong or has_square_profile else None


def _fixed_size(space: SearchSpace, is_users_own: bool, profile: Profile | None, resumed: Plan | None) -> int | None:
    """The short side that the networks must have without --resolution, or None if it may shrink to the pictures."""
    if len(space.resolutions) > 1 and not profile:  # the search chooses among them
        return space.resolution
    if resumed:
        return resumed.target.resolution
    if profile:
        return profile.workload.resolution
    return space.resolution if is_users_own else None


def _refuse_untimed_blocks(space: SearchSpace, profile: Profile) -> None:
    if missing := sorted(block for block in blocks_of(space) if profile.table.ms(block) is None):
        raise profile.not_covered(f"the space {space.name}", describe_block(missing[0]))


def proxy_shape(options: SearchOptions, space: SearchSpace, survey: Survey, on_gpu: bool, has_donor: bool) -> Shape:
    """It always has the space's aspect ratio. Pretrained weights depend on the size, so with them it is the space's."""
    aspect = (1, 1) if space.input.height == space.input.width else space.input.shape[1:]
    if has_donor or len(space.resolutions) > 1:
        usual = max(space.resolutions)
    else:
        usual = min(space.resolution, survey.size, same_area(128 if on_gpu else 64, aspect))
    return Shape(int(options.proxy_resolution or usual), options.fit or survey.framing_for(aspect), aspect)


def with_input_of(images: Dataset, space: SearchSpace) -> SearchSpace:
    return replace(space, input=images.input(Shape(space.resolution, aspect=space.input.shape[1:])))


def load_for_proxy(
    catalog: Catalog, data_options: DataOptions, options: SearchOptions, shape: Shape, pixels: PixelFormat | None = None
) -> Dataset:
    """With a subset, only its own pixels are cached."""
    whole = len(catalog.pictures) <= (options.subset or LARGE_DATA)
    return load(catalog, data_options, shape if whole else None, pixels=pixels)


def resolve_proxy(options: SearchOptions, images: Dataset, shape: Shape, on_gpu: bool) -> Proxy:
    """Its steps are those of a training, even with a donor, whose proxies usually take none."""
    keys = {"flip": True, "balanced": False, "shift": True, **keys_for(images, shape), **options.given()}
    require(not options.balanced or images.task.name == CLASSIFICATION, "--balanced is for classification only")
    available = len(images.splits[TRAIN])
    pictures = min(available, options.subset or max(LARGE_DATA, 50 * len(images.classes)))
    # On a CPU small batches cost little more, and the extra updates rank networks more as long training does.
    batch_size = min(128 if on_gpu else 32, max(2, pictures))
    return Proxy(
        steps=_proxy_steps(options, pictures / batch_size, on_gpu),
        resolution=shape.size,
        fit=shape.framing,
        aspect=shape.aspect,
        batch_size=batch_size,
        subset=pictures if pictures < available else None,
        early_stopping=options.early_stopping is not False,
        balanced=bool(keys["balanced"]),
        flip=bool(keys["flip"]),
        shift=bool(keys["shift"]),
    )


def _proxy_steps(options: SearchOptions, steps_in_epoch: float, on_gpu: bool) -> int:
    if options.proxy_steps:
        return options.proxy_steps
    if options.proxy_epochs:
        return math.ceil(options.proxy_epochs * steps_in_epoch)
    low, high = (600, 4000) if on_gpu else (260, 800)
    usual = min(max(2 * steps_in_epoch, low), high, _MAX_EPOCHS * steps_in_epoch)
    return max(_MIN_STEPS, round(usual))


def _steps_within(seconds: float, proxy: Proxy, data: DataSummary, step_ms: float) -> int:
    """Leave time for about 20 trials and the finalists. Any more is split between longer proxies and more trials."""
    steps_in_epoch = (proxy.subset or data.splits[TRAIN]) / proxy.batch_size
    affordable = 1000 * seconds / (_PROXIES_IN_A_SEARCH * step_ms)
    steps = min(affordable, math.sqrt(proxy.steps * affordable), _MAX_EPOCHS * steps_in_epoch)
    return max(_MIN_STEPS, round(steps))


def is_probe_only(options: SearchOptions) -> bool:
    has_donor = options.donor is not None and not is_none(options.donor)
    require(
        has_donor or options.proxy_steps != 0, "--proxy-steps 0 needs a --donor, whose weights stand in for training"
    )
    return has_donor and not (options.proxy_steps or options.proxy_epochs)


def make_plan(
    options: SearchOptions,
    space: SearchSpace,
    data: DataSummary,
    budget: Budget,
    device: Conditions,
    profile: Profile | None,
    proxy: Proxy,
    costs: Mapping[str, CostFunction],
) -> Plan:
    runtime = Runtime.recorded_in(device)
    classes = len(data.classes)
    target_batch = profile.workload.batch_size if profile else options.batch_size or DEFAULT_BATCH_SIZE
    target = Workload(resolution=space.resolution, batch_size=target_batch, classes=classes)
    baseline = space.architecture(space.baseline_picks)
    with unless_out_of_memory("the space's baseline does not fit in memory. Lower --batch-size or --resolution"):
        timer = StepTimer(runtime, baseline, proxy_workload(proxy, classes))
        step_ms: Callable[[Architecture], float]
        step_ms = profile.step_ms if profile else partial(timer.step_ms, workload=target, sampling=CAREFUL)
        baseline_ms = step_ms(baseline)
    refuse_impossible_limits(options.objective(), space, target, step_ms, costs)

    steps = proxy.steps
    if budget.seconds and not (options.proxy_steps or options.proxy_epochs):
        steps = _steps_within(budget.seconds, proxy, data, timer.reference_ms)
    if is_probe_only(options):  # the finalists then take the steps of an ordinary proxy
        proxy_steps = 0
        finalist_steps = steps
    else:
        proxy_steps = steps
        finalist_steps = round(2.5 * steps)

    conditions = timer.runtime.conditions()
    return Plan(
        space=space_document(space),
        data=data,
        objective=options.objective(),
        target=target,
        proxy=replace(proxy, steps=proxy_steps, follows_network=len(space.resolutions) > 1),
        seed=options.seed or 0,
        sampler=options.as_recorded("sampler") or "guided",
        finalists=options.finalists or 3,
        finalist_seeds=options.finalist_seeds or (3 if runtime.on_gpu else 2),
        finalist_steps=options.finalist_steps or finalist_steps,
        trained_on=conditions,
        timed_on=profile.conditions if profile else conditions,
        profile_id=profile.id if profile else None,
        reference_ms=timer.reference_ms,
        baseline=Cost(baseline_ms, count(baseline, classes).params, measure_costs(costs, baseline, target)),
        donor=None if is_none(options.donor) else options.as_recorded("donor"),
        pruner=options.as_recorded("pruner"),
        evaluator=options.as_recorded("evaluator"),
    )
