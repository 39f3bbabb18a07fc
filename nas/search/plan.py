"""Making a new run's plan from the user's options, pictures and device."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from nas.architecture.input import PixelFormat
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
    picture_size = survey.size
    chosen = options.space or (resumed.search_space if resumed else None)
    if chosen is None and donor:
        chosen = space_from(donor.architecture, resolutions_up_to(picture_size)[::-1][:3])
        log.info("Space: made from the stages of %s. --space picks another", donor.name)
    if chosen is None:
        chosen = profile.space if profile and is_built_in(profile.space) else space_for(picture_size, on_gpu)
        reason = "the profile" if profile else f"{picture_size} px pictures"
        log.info("Space: %s, chosen for %s. --space picks another", chosen, reason)
    space = load_space(chosen)
    own = resumed.search_space.input if resumed else space.input
    is_decided = resumed or own.height != own.width or (profile and not any(block.width for block, _ in profile.blocks))
    shape = survey.shape(options.resolution, space.resolution, None, own.shape[1:] if is_decided else None)
    if not options.resolution and (resumed or profile or not (is_built_in(chosen) or options.space is None)):
        workload = resumed.target if resumed else profile.workload if profile else space
        shape = shape._replace(size=workload.resolution)
    if options.resolution or profile:
        space = space.at(shape.input.resolution)
    elif len(space.resolutions) > 1:
        shape = shape._replace(size=space.resolution)
    space = replace(space, resolution=shape.input.resolution)
    if profile and not resumed:
        space = replace(space, overall=())  # a profile has the times of one stem and head
    if profile and (missing := sorted(block for block in blocks_of(space) if profile.table.ms(block) is None)):
        raise profile.not_covered(f"the space {space.name}", describe_block(missing[0]))
    return space


def proxy_shape(options: SearchOptions, space: SearchSpace, survey: Survey, on_gpu: bool, has_donor: bool) -> Shape:
    """It always has the space's aspect ratio. Pretrained weights depend on the size, so with them it is the space's."""
    aspect = (1, 1) if space.input.height == space.input.width else space.input.shape[1:]
    usual = min(space.resolution, survey.size, same_area(128 if on_gpu else 64, aspect))
    usual = max(space.resolutions) if has_donor or len(space.resolutions) > 1 else usual
    return Shape(int(options.proxy_resolution or usual), options.fit or survey.fit_for(aspect), aspect)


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
    epoch = pictures / batch_size
    low, high = (600, 4000) if on_gpu else (260, 800)
    usual = max(_MIN_STEPS, round(min(max(2 * epoch, low), high, _MAX_EPOCHS * epoch)))
    return Proxy(
        steps=options.proxy_steps or (math.ceil(options.proxy_epochs * epoch) if options.proxy_epochs else usual),
        resolution=shape.size,
        fit=shape.fit,
        aspect=shape.aspect,
        batch_size=batch_size,
        subset=pictures if pictures < available else None,
        early_stopping=options.early_stopping is not False,
        **{name: bool(keys[name]) for name in ("balanced", "flip", "shift")},  # type: ignore[arg-type]
    )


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
        baseline_ms = profile.step_ms(baseline) if profile else timer.step_ms(baseline, target, CAREFUL)
    refuse_impossible_limits(
        options.objective(),
        space,
        target,
        profile.step_ms if profile else partial(timer.step_ms, workload=target, sampling=CAREFUL),
        costs,
    )
    steps = proxy.steps
    if budget.seconds and not (options.proxy_steps or options.proxy_epochs):
        epoch = (proxy.subset or data.splits[TRAIN]) / proxy.batch_size
        # Leave time for about 20 trials and the finalists. Any more is split between longer proxies and more trials.
        affordable = 1000 * budget.seconds / (_PROXIES_IN_A_SEARCH * timer.reference_ms)
        steps = max(_MIN_STEPS, round(min(affordable, math.sqrt(steps * affordable), _MAX_EPOCHS * epoch)))
    conditions = timer.runtime.conditions()
    return Plan(
        space=space_document(space),
        data=data,
        objective=options.objective(),
        target=target,
        proxy=replace(proxy, steps=0 if is_probe_only(options) else steps, follows_network=len(space.resolutions) > 1),
        seed=options.seed or 0,
        sampler=options.as_recorded("sampler") or "guided",
        finalists=options.finalists or 3,
        finalist_seeds=options.finalist_seeds or (3 if runtime.on_gpu else 2),
        finalist_steps=options.finalist_steps or round((1 if is_probe_only(options) else 2.5) * steps),
        trained_on=conditions,
        timed_on=profile.conditions if profile else conditions,
        profile_id=profile.id if profile else None,
        reference_ms=timer.reference_ms,
        baseline=Cost(baseline_ms, count(baseline, classes).params, measure_costs(costs, baseline, target)),
        donor=None if is_none(options.donor) else options.as_recorded("donor"),
        pruner=options.as_recorded("pruner"),
        evaluator=options.as_recorded("evaluator"),
    )
