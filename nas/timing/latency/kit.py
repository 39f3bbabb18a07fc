"""A kit: a folder that times models on another machine, which needs no torch."""

import gzip
import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nas.architecture.specs import ModelSpec
from nas.blocks.block import Block
from nas.common.errors import require
from nas.common.files import write_text
from nas.runs.conditions import Serving
from nas.timing.latency import measure
from nas.timing.latency.timer import model_for_timing, provider_named
from nas.timing.serving import ServingOptions
from nas.timing.stored import StoredProfile


@dataclass(frozen=True, kw_only=True)
class FitLatencies(StoredProfile):
    """What the kit of a fit's models brings back."""

    KIND, VERSION = "fit-latencies", 2  # adds the intervals

    models: list[tuple[str, int]]  # each one's name and MACs, which tell it from another fit's
    serving: Serving
    ms: list[float]
    intervals: list[tuple[float, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(len(self.ms) == len(self.models) and min(self.ms, default=0) > 0, "some of its times are missing")


def write_kit(
    folder: Path,
    subjects: Iterable[tuple[ModelSpec | Block, int]],
    serving: ServingOptions,
    kind: type[StoredProfile],
    body: dict[str, Any],
    int8: bool = False,
) -> None:
    """Its measure.py times the subjects, each with its classes, and saves `body` and the times as this kind."""
    require(not folder.is_file() and not any(folder.glob("*")), f"--kit {folder} must be a new or empty folder")
    provider = provider_named(serving)
    (folder / "models").mkdir(parents=True)
    is_litert = provider == measure.XNNPACK  # those files hold constant weights, which compress to almost nothing
    for number, model in enumerate((model_for_timing(*subject, provider, int8) for subject in subjects), 1):
        file = folder / "models" / f"{number:05}.{'tflite.gz' if is_litert else 'onnx'}"
        file.write_bytes(gzip.compress(model, 1) if is_litert else model)
    shutil.copyfile(measure.__file__, folder / "measure.py")
    manifest = {
        "provider": provider,
        "threads": serving.threads or 1,
        "files": number,
        "command": "show" if kind is FitLatencies else "search",
        "result": {"format": f"stepnas-{kind.KIND}", "version": kind.VERSION, **body},
    }
    write_text(folder / measure.MANIFEST, json.dumps(manifest))
