"""What `train` needs in order to prune a network to the user's limits."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from nas.api.resolving import Arch, resolve
from nas.architecture.specs import is_timm
from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.common.units import is_none
from nas.costs.built_in import COUNTED_COSTS, LATENCY, STEP
from nas.costs.reward import Objective
from nas.pruning.limits import Limit, Limits, refuse_unreachable
from nas.runs.fits.result import model_in
from nas.runs.model_record import ModelRecord
from nas.timing.latency.profile import LatencyProfile
from nas.timing.latency.timer import serving_here
from nas.timing.network_timer import NetworkTimer
from nas.training.config import TrainOptions
from nas.training.setup import TrainingSetup
from nas.transfer.donor import load_donor


def prunable(arch: Arch, options: TrainOptions) -> tuple[Arch, TrainOptions]:
    """Only our own stages can be pruned, so a timm model is read as a donor. A trained model keeps its weights."""
    spec = resolve(arch)
    if is_timm(spec.name):
        require(options.init is None, "under a limit, a timm model starts from its own weights. Leave out --init")
        donor = load_donor(spec.name)
        assert donor is not None
        is_fresh = options.donor is not None and is_none(options.donor)
        network = replace(donor.architecture, name=spec.name.partition(":")[2])
        return network, options if is_fresh else replace(options, donor=options.donor or donor)
    require(
        isinstance(spec, Architecture),
        f"{spec.name} is not made of stepnas's stages, so it cannot be pruned to a limit. Give a timm:NAME that can be "
        "a donor, such as timm:resnet18.a1_in1k",
    )
    if ModelRecord.is_in(folder := model_in(arch)) and options.init is None and options.donor is None:
        return arch, replace(options, init=folder)
    return arch, options


def limits_of(setup: TrainingSetup, options: TrainOptions) -> Limits:
    parent, classes = setup.record.spec, len(setup.record.classes)
    if not options.limits:
        return {}
    assert isinstance(parent, Architecture)
    is_timed_here = options.max_latency_ms and not options.profile
    timer = NetworkTimer(setup.runtime, setup.workload, serving_here(options) if is_timed_here else None)
    measures: dict[str, Callable[..., float]] = {
        **{name: partial(counted, classes=classes) for name, counted in COUNTED_COSTS.items()},
        STEP: timer.step_ms,
        LATENCY: timer.latency_ms,  # type: ignore[dict-item]
    }
    if options.profile:
        require(LatencyProfile.accepts(options.profile), "train's --profile must be a latency profile")
        measures[LATENCY] = partial(LatencyProfile.load(options.profile).latency_ms, classes=classes)
    limits = {name: Limit(most, cache(measures[name])) for name, most in options.limits.items()}
    refuse_unreachable(parent, classes, options.applied_to(Objective()), limits)
    return limits
