"""Times the models beside it, and writes profile.json for stepnas's --profile.

It needs only numpy, and onnxruntime or ai-edge-litert. Run it on the machine that will serve the model, while that is
otherwise idle: python measure.py
"""

# stepnas imports this file to time models itself, and copies it to machines that may have an older Python.
from __future__ import annotations

import argparse
import gc
import gzip
import json
import platform
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MANIFEST = "manifest.json"
XNNPACK = "XNNPACK"  # LiteRT's provider for the CPU. Every other provider is ONNX Runtime's
_CPU_PROVIDERS = (XNNPACK, "CPUExecutionProvider")
FEWEST_ROUNDS = 6  # that give a 95% interval for a median
# A burst is short enough that most fit between two pre-emptions, and long enough to warm the caches.
_FEWEST_RUNS, _MOST_RUNS, _BURST_MS = 3, 12, 4.0
_LONGER_WHEN_BUSY = 4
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


class Sample(NamedTuple):
    ms: float
    was_preempted: bool  # the system gave the processor to other work meanwhile


def _preemptions() -> int:
    if sys.platform == "win32":  # it does not count them, so there only the choice of the quickest runs helps
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


def time_once(run: Callable[[], object], on_cpu: bool) -> Sample:
    """Every time that stepnas takes from the host's clock comes from here.

    If work on the CPU was pre-empted, only the time that it ran counts. Work on another device goes on meanwhile.
    """
    was_collecting = gc.isenabled()
    gc.disable()  # a collection can take ten times as long as a training step
    try:
        preemptions, ran_from, started = _preemptions(), time.thread_time(), time.perf_counter()
        run()
        elapsed, ran = time.perf_counter() - started, time.thread_time() - ran_from
        was_preempted = _preemptions() > preemptions
    finally:
        if was_collecting:
            gc.enable()
    seconds = min(ran, elapsed) if was_preempted and on_cpu and ran > 0 else elapsed
    return Sample(1000 * seconds, was_preempted)


def quickest(samples: Sequence[Sample]) -> Sample:
    """Of those that were not pre-empted, if there are any. Other work only ever adds time."""
    return min(samples, key=lambda sample: (sample.was_preempted, sample.ms))


def undisturbed(rounds: Sequence[Sequence[Sample]], fewest: int) -> np.ndarray:
    """Milliseconds, as rounds × subjects. Rounds with a pre-empted sample are dropped, unless too few would be left."""
    whole = [samples for samples in rounds if not any(sample.was_preempted for sample in samples)]
    kept = whole if len(whole) >= fewest else rounds
    return np.array([[sample.ms for sample in samples] for samples in kept])


def _burst(run: Callable[[], object], provider: str) -> Sample:
    """The quickest of a few runs in a row. The first ones refill the caches that the previous model took over."""
    samples: list[Sample] = []
    while not _is_enough(samples):
        samples.append(time_once(run, on_cpu=provider in _CPU_PROVIDERS))
    return quickest(samples[1:])


def _is_enough(burst: Sequence[Sample]) -> bool:
    # A pre-emption cools the caches, which slows the next few runs too. So it takes more of them to find a quick one.
    length = _LONGER_WHEN_BUSY if any(sample.was_preempted for sample in burst) else 1
    is_long = len(burst) >= length * _MOST_RUNS or sum(sample.ms for sample in burst) >= length * _BURST_MS
    return len(burst) >= _FEWEST_RUNS and is_long


def time_in_turns(runners: Sequence[Callable[[], object]], provider: str, seconds: float) -> np.ndarray:
    """Milliseconds, as rounds × models. Ratios within a round are free of drift in the machine's speed."""
    rounds: list[list[Sample]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append([_burst(run, provider) for run in runners])
    return undisturbed(rounds, FEWEST_ROUNDS)


def time_all(
    models: Callable[[], Iterable[bytes]], provider: str, threads: int, passes: int, on_pass: Callable[[], object]
) -> tuple[list[float], list[tuple[float, float]]]:
    """Each model's time, and its interval. The passes are far apart, since other work comes in spells.

    The time is the quickest pass's, and the interval reaches from there to the median pass's.
    """
    by_pass = []
    for _ in range(passes):
        runners = (runner(model, provider, threads) for model in models())
        by_pass.append([quickest([_burst(run, provider), _burst(run, provider)]) for run in runners])
        on_pass()
    times, intervals = [], []
    for place in range(len(by_pass[0])):
        ms = undisturbed([[samples[place]] for samples in by_pass], fewest=1)
        best, usual = float(f"{ms.min():.5g}"), float(f"{np.median(ms):.5g}")
        times.append(best)
        intervals.append((best, usual))
    return times, intervals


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

    ms, intervals = time_all(models, *settings, lambda: print(end=".", file=sys.stderr, flush=True))
    result.update(serving=describe(chosen.provider, chosen.threads), ms=ms)
    if manifest["command"] == "show":  # a search predicts from its profile, which states its own error
        result.update(intervals=intervals)
    (folder / "profile.json").write_text(json.dumps(result), encoding="utf-8")
    print(f"\nWrote {folder / 'profile.json'}. Copy it back, and pass it to `nas {manifest['command']}` as --profile")


if __name__ == "__main__":
    main()
