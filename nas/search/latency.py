"""Setting a search up to know each network's latency before it is trained."""

from dataclasses import replace
from pathlib import Path

from nas.blocks import registry
from nas.common.errors import require
from nas.common.progress import log
from nas.costs.built_in import LATENCY
from nas.runs.conditions import Serving
from nas.runs.search_record import Plan
from nas.search.config import SearchOptions
from nas.timing.latency.profile import FILE_NAME, LatencyProfile
from nas.timing.latency.profiling import manifest_for, measure_profile
from nas.timing.latency.timer import provider_named, serving_here

# The sampler's own table is kept small, so that it takes seconds. Each trial's latency is then measured whole.
_NETWORKS, _BLOCKS, _PASSES = 15, 250, 2


def sort_profiles(options: SearchOptions) -> SearchOptions:
    """--profile takes either kind. A latency profile or a --runtime asks for latency, even with no limit or weight."""
    if LatencyProfile.accepts(options.profile):
        require(options.latency_profile is None, "give one latency profile, not two")
        options = replace(options, profile=None, latency_profile=options.profile)
    is_unused = (options.latency_profile or options.runtime) and LATENCY not in options.objective().custom_names
    return replace(options, latency_weight=0.0) if is_unused else options


def serving_for(options: SearchOptions, resumed: Plan | None) -> tuple[Serving | None, LatencyProfile | None]:
    """Where latencies come from, and the target's profile if one was given."""
    target = LatencyProfile.load(options.latency_profile) if options.latency_profile else None
    if resumed:
        serving = resumed.serving
        require(
            not target or (serving is not None and serving.profile_id == target.id),
            "the latency profile is not the one that this run began with. Leave it out, or pass another --out",
        )
    elif target:
        serving = target.predicts_for
    else:
        serving = serving_here(options) if LATENCY in options.objective().custom_names else None
    if serving and (options.runtime or options.provider or options.threads):
        is_named = options.provider or (
            options.runtime and options.runtime != ("litert" if serving.litert else "onnxruntime")
        )
        provider = provider_named(options) if is_named else serving.provider
        require(
            (provider, options.threads or serving.threads) == (serving.provider, serving.threads),
            f"its latencies are for {serving}. Leave out --runtime, --provider and --threads",
        )
    return serving, target


def block_table(plan: Plan, folder: Path, target: LatencyProfile | None) -> LatencyProfile | None:
    """The profile that the sampler predicts from. It is kept in the run's folder."""
    path, baseline = folder / FILE_NAME, plan.baseline_architecture
    if plan.serving is None:
        return None
    if target is None and path.exists():
        return LatencyProfile.load(path)
    require(target is not None or not plan.serving.profile_id, f"{path} is missing. Pass that --profile again")
    if target and not target.covers(baseline):
        log.warning(
            "the latency profile is of %s at %d px, so blocks that it did not time are estimated from their counts, "
            "less accurately. Make one with this search's --space and --resolution",
            target.space,
            target.networks[0].resolution,
        )
    if target is None:
        if any(name not in registry.BUILT_IN for stage in plan.search_space.stages for name in stage.block):
            return None  # they would all have to be traced, so the sampler learns from the trials instead
        target = measure_profile(
            manifest_for(plan.search_space, plan.target.classes, 0, _NETWORKS, _BLOCKS), plan.serving, _PASSES
        )
    target.save(path)
    return target
