"""Making a latency profile, here or with a kit."""

import random
from dataclasses import replace

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.common.progress import bar
from nas.graphs.layers import is_described
from nas.pruning.groups import Groups, without_hidden_layer
from nas.runs.conditions import Serving
from nas.scaling.coverage import blocks_of
from nas.space.space import SearchSpace
from nas.timing.latency import measure
from nas.timing.latency.profile import LatencyProfile, Manifest
from nas.timing.latency.timer import model_for_timing

MOST_BLOCKS = 3000  # beyond a sample of this many, a block's time is predicted from its counts
FITTED_NETWORKS = 40
PRUNED_NETWORKS = 40


def manifest_for(
    space: SearchSpace,
    classes: int,
    held_out: int,
    fitted: int = FITTED_NETWORKS,
    most_blocks: int = MOST_BLOCKS,
    donor: str | None = None,
) -> Manifest:
    baseline = space.architecture(space.baseline_picks)
    # Random cuts are all far smaller than their donor, so that is timed at every resolution too.
    sizes = [replace(baseline, name="", resolution=size) for size in space.resolutions]
    networks = list(dict.fromkeys([baseline, *sizes, *space.sample(fitted + held_out)]))
    blocks = sorted(filter(is_described, blocks_of(space)))
    require(bool(blocks), "a latency profile needs some built-in blocks in the space")
    blocks = random.Random(0).sample(blocks, min(most_blocks, len(blocks)))
    held_out = min(held_out, len(networks) // 2)
    return Manifest(
        space=space.name,
        classes=classes,
        held_out=held_out,
        networks=networks,
        blocks=blocks,
        donor=donor,
        pruned=_pruned_networks(sizes, classes) if donor else (),
    )


def _pruned_networks(parents: list[Architecture], classes: int) -> tuple[Architecture, ...]:
    """Such as a fit makes, which prunes a donor without its hidden layer."""
    rng = random.Random(0)
    groups = [Groups.of(without_hidden_layer(parent), classes) for parent in parents]
    return tuple(rng.choice(groups).sample(rng) for _ in range(PRUNED_NETWORKS))


def measure_profile(manifest: Manifest, serving: Serving, passes: int | None = None) -> LatencyProfile:
    models = [model_for_timing(*subject, serving.provider) for subject in manifest.subjects]
    passes = passes or measure.PASSES
    with bar("Timing latency", passes, "passes") as progress:
        ms, _ = measure.time_all(lambda: models, serving.provider, serving.threads, passes, progress.update)
    return LatencyProfile(**vars(manifest), serving=serving, ms=ms)
