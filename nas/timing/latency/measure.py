"""Times the models beside it, and writes profile.json for stepnas's --profile.

It needs only numpy, and onnxruntime or ai-edge-litert. Run it on the machine that will serve the model, while that is
otherwise idle: python measure.py
"""

# stepnas imports this file to time models itself, and copies it to machines that may have an older Python.
from __future__ import annotations

import argparse
import gzip
import json
import platform
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

MANIFEST = "manifest.json"
XNNPACK = "XNNPACK"  # LiteRT's provider for the CPU. Every other provider is ONNX Runtime's
_FEWEST_ROUNDS = 6
PASSES = 12


def describe(provider: str, threads: int) -> dict[str, Any]:
    runtime = __import__("ai_edge_litert" if provider == XNNPACK else "onnxruntime")
    version = {runtime.__name__.rpartition("_")[2]: runtime.__version__}
    return {"machine": platform.processor() or platform.machine(), **version, "provider": provider, "threads": threads}


def runner(model: bytes, provider: str, threads: int) -> Callable[[], object]:
    """A function that runs the model on one picture."""
    return _litert_runner(model, threads) if provider == XNNPACK else _onnx_runner(model, provider, threads)


def _litert_runner(model: bytes, threads: int) -> Callable[[], object]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    (input,) = interpreter.get_input_details()
    interpreter.set_tensor(input["index"], np.random.default_rng(0).random(input["shape"]).astype(input["dtype"]))
    return interpreter.invoke


def _onnx_runner(model: bytes, provider: str, threads: int) -> Callable[[], object]:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would slow the next model
    session = onnxruntime.InferenceSession(model, settings, providers=[provider])
    session.disable_fallback()
    if provider not in session.get_providers():  # it is missing or failed to load, and the CPU has taken its place
        raise OSError(f"ONNX Runtime could not start {provider}. Check its libraries, or pass another --provider")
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
    provider, threads, result = manifest["provider"], manifest["threads"], manifest["result"]
    if provider != XNNPACK:
        parser.add_argument("--provider", help=f"default: {provider}")
    parser.set_defaults(provider=provider)
    parser.add_argument("--threads", type=int, default=threads, help=f"default: {threads}")
    parser.add_argument("--passes", type=int, default=PASSES, help=f"how often each model is timed (default: {PASSES})")
    chosen = parser.parse_args()
    files = sorted((folder / "models").glob("[0-9]*"))
    if len(files) != manifest["files"]:
        parser.error("some files in models/ are missing. Copy the whole folder")
    print(f"Timing {len(files)} models", file=sys.stderr)
    settings = (chosen.provider, chosen.threads, max(1, chosen.passes))

    def models() -> Iterable[bytes]:
        return (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files)

    ms = time_all(models, *settings, lambda: print(end=".", file=sys.stderr, flush=True))
    result.update(serving=describe(chosen.provider, chosen.threads), ms=ms)
    (folder / "profile.json").write_text(json.dumps(result), encoding="utf-8")
    print(f"\nWrote {folder / 'profile.json'}. Copy it back, and pass it to `nas {manifest['command']}` as --profile")


if __name__ == "__main__":
    main()
