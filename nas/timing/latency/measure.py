"""Times the ONNX files beside it, and writes profile.json for stepnas's --profile. It needs only onnxruntime and numpy.

Run it on the machine that will serve the model, while that is otherwise idle: python measure.py
"""

# stepnas imports this file to time models itself, and copies it to machines that may have an older Python.
from __future__ import annotations

import argparse
import json
import platform
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

MANIFEST = "manifest.json"
_FEWEST_ROUNDS = 6
PASSES = 12


def describe(provider: str, threads: int) -> dict[str, Any]:
    machine = platform.processor() or platform.machine()
    return {"machine": machine, "onnxruntime": onnxruntime.__version__, "provider": provider, "threads": threads}


def runner(model: bytes, provider: str, threads: int) -> Callable[[], object]:
    """A function that runs the model on one picture."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would slow the next model
    session = onnxruntime.InferenceSession(model, settings, providers=[provider])
    (input,) = session.get_inputs()
    shape = input.shape[1:]
    if not isinstance(shape[0], int):  # it resizes pictures itself, so it is given one of its own size
        channels, *sides = json.loads(session.get_modelmeta().custom_metadata_map["input_size"])
        shape = [*sides, channels]
    values = np.random.default_rng(0).random((1, *shape), np.float32)
    feed = {input.name: (255 * values).astype(np.uint8) if "uint8" in input.type else values}
    return lambda: session.run(None, feed)


def _burst_ms(run: Callable[[], object]) -> float:
    """The first runs refill the caches that the previous model took over, and are not counted."""
    seconds: list[float] = []
    while len(seconds) < 3 or (sum(seconds) < 0.004 and len(seconds) < 12):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds[len(seconds) // 2 :]))


def time_in_turns(runners: Sequence[Callable[[], object]], seconds: float) -> np.ndarray:
    """Milliseconds, as rounds × models. Ratios within a round are free of drift in the machine's speed."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append([_burst_ms(run) for run in runners])
    return np.array(rounds)


def time_all(
    models: Callable[[], Iterable[bytes]], provider: str, threads: int, passes: int, on_pass: Callable[[], object]
) -> list[float]:
    """Each model's best time over several passes. Other work on the machine comes in spells, and only adds time."""
    ms = []
    for _ in range(passes):
        runners = (runner(model, provider, threads) for model in models())
        ms.append([min(_burst_ms(run), _burst_ms(run)) for run in runners])
        on_pass()
    return [float(f"{best:.5g}") for best in np.min(ms, axis=0)]


def main() -> None:
    folder = Path(__file__).parent
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    provider, threads = manifest.pop("provider"), manifest.pop("threads")
    available = onnxruntime.get_available_providers()
    parser.add_argument("--provider", default=provider, choices=available, help=f"default: {provider}")
    parser.add_argument("--threads", type=int, default=threads, help=f"default: {threads}")
    parser.add_argument("--passes", type=int, default=PASSES, help=f"how often each model is timed (default: {PASSES})")
    chosen = parser.parse_args()
    if chosen.provider not in available:  # ONNX Runtime would quietly use the CPU instead
        parser.error(f"this ONNX Runtime has no {chosen.provider}. Pass --provider with one of {available}")
    files = sorted((folder / "models").glob("[0-9]*.onnx"))
    if len(files) != len(manifest["networks"]) + len(manifest["blocks"]):
        parser.error("some files in models/ are missing. Copy the whole folder")
    print(f"Timing {len(files)} models", file=sys.stderr)
    settings = (chosen.provider, chosen.threads, max(1, chosen.passes))
    ms = time_all(lambda: map(Path.read_bytes, files), *settings, lambda: print(end=".", file=sys.stderr, flush=True))
    manifest.update(format="stepnas-latency-profile", serving=describe(chosen.provider, chosen.threads), ms=ms)
    (folder / "profile.json").write_text(json.dumps(manifest), encoding="utf-8")
    print(f"\nWrote {folder / 'profile.json'}. Copy it back, and pass it to `nas search` as --profile")


if __name__ == "__main__":
    main()
