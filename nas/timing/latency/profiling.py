"""Making a latency profile: here, or on another machine through a folder that the user copies there."""

import json
import random
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nas.common.errors import require
from nas.common.files import to_plain, write_text
from nas.common.progress import bar
from nas.export.onnx_writer import block_model, is_described
from nas.runs.conditions import Serving
from nas.scaling.coverage import blocks_of
from nas.space.space import SearchSpace
from nas.timing.latency.profile import LatencyProfile, Manifest
from nas.timing.latency.timer import model_for_timing, timing_code

MOST_BLOCKS = 3000  # beyond a sample of this many, a block's time is predicted from its counts
FITTED_NETWORKS = 40


def manifest_for(
    space: SearchSpace, classes: int, held_out: int, fitted: int = FITTED_NETWORKS, most_blocks: int = MOST_BLOCKS
) -> Manifest:
    baseline = space.architecture(space.baseline_picks)
    # Random cuts are all far smaller than their donor, so that is timed at every resolution too.
    sizes = [replace(baseline, name="", resolution=size) for size in space.resolutions]
    networks = list(dict.fromkeys([baseline, *sizes, *space.sample(fitted + held_out)]))
    blocks = sorted(filter(is_described, blocks_of(space)))
    require(bool(blocks), "a latency profile needs some built-in blocks in the space")
    blocks = random.Random(0).sample(blocks, min(most_blocks, len(blocks)))
    held_out = min(held_out, len(networks) // 2)
    return Manifest(space=space.name, classes=classes, held_out=held_out, networks=networks, blocks=blocks)


def _models(manifest: Manifest) -> Iterator[bytes]:
    networks = (model_for_timing(network, manifest.classes) for network in manifest.networks)
    return chain(networks, (block_model(block).SerializeToString() for block in manifest.blocks))


def measure_profile(manifest: Manifest, serving: Serving, passes: int | None = None) -> LatencyProfile:
    code, models = timing_code(), list(_models(manifest))
    with bar("Timing latency", passes or code.PASSES, "passes") as progress:
        ms = code.time_all(lambda: models, serving.provider, serving.threads, passes or code.PASSES, progress.update)
    return LatencyProfile(**vars(manifest), serving=serving, ms=ms)


def write_kit(manifest: Manifest, folder: Path, provider: str, threads: int) -> None:
    require(not folder.is_file() and not any(folder.glob("*")), f"--kit {folder} must be a new or empty folder")
    code = timing_code()
    (folder / "models").mkdir(parents=True)
    for number, model in enumerate(_models(manifest)):
        (folder / "models" / f"{number:05}.onnx").write_bytes(model)
    shutil.copyfile(str(code.__file__), folder / "measure.py")
    settings = {
        "format": "stepnas-latency-kit",
        "version": LatencyProfile.VERSION,
        "provider": provider,
        "threads": threads,
    }
    write_text(folder / code.MANIFEST, json.dumps(settings | to_plain(manifest)))
