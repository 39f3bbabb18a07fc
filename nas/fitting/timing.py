"""A fit's finished models, timed side by side, since a machine's speed drifts by more than some of them differ."""

from dataclasses import replace

from nas.costs.bench import Case, measure
from nas.costs.latency import serving_here, time_models
from nas.costs.timer import Sampling
from nas.device.runtime import Runtime
from nas.fitting.config import FitOptions
from nas.fitting.progress import FitProgress
from nas.runs.conditions import Workload
from nas.runs.fit_record import FittedModel
from nas.runs.model_record import load_model_record

ONNX_FILE = "model.onnx"
_FEWEST_STEPS = 9  # that measure() takes of each model, with its warm-up
_MOST_OF_BUDGET = 0.03


def with_step_times(progress: FitProgress, batch_size: int, runtime: Runtime) -> list[FittedModel]:
    """Each model already has one timing, which it keeps if this would take too long or run out of memory."""
    models = progress.record.models
    seconds = _FEWEST_STEPS * sum(model.step_ms for model in models) / 1000
    if seconds > _MOST_OF_BUDGET * progress.record.budget_seconds:
        progress.note("The step times are rough: timing the models side by side would take too much of --time.")
        return models
    records = [load_model_record(progress.folder / model.folder) for model in models]
    cases = [
        Case(record.spec, Workload(resolution=model.resolution, batch_size=batch_size, classes=len(record.classes)))
        for model, record in zip(models, records, strict=True)
    ]
    bench = measure(cases, runtime, Sampling(tolerance=0.03, seconds=len(cases) / 2))
    for warning in bench.warnings:
        progress.note(f"About the step times: {warning}.")
    timed = zip(models, bench.results, strict=True)
    return [replace(model, step_ms=result.step_ms or model.step_ms) for model, result in timed]


def with_latencies(progress: FitProgress, options: FitOptions) -> list[FittedModel]:
    models, serving = progress.record.models, progress.record.serving
    files = {model.name: path for model in models if (path := progress.folder / model.folder / ONNX_FILE).exists()}
    if not files:
        return models
    if serving is None or serving.profile_id:
        serving = serving_here() if serving else serving_here(options.provider, options.threads)
    timings = time_models([path.read_bytes() for path in files.values()], serving, seconds=len(files) / 2)
    latencies = {name: timings.absolute(place).value for place, name in enumerate(files)}
    return [replace(model, latency_ms=latencies.get(model.name)) for model in models]
