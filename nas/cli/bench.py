"""Time several models side by side: their training steps, or their latency in ONNX Runtime or LiteRT."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common import units
from nas.common.options import Option
from nas.common.progress import count
from nas.costs.timed import with_margin

if TYPE_CHECKING:
    from nas.timing.bench import Measurement

EXAMPLE = "nas bench run timm:resnet18 --resolution 64 --runtime onnxruntime"


ARGUMENTS = {
    "archs": replace(flags.ARCH, positional="+"),
    "batch_size": Option("the batch size (default 64), or a list such as 32,64,128", metavar="N"),
    "resolution": Option(
        "the picture size, such as 96 or 64x256, or a list (default: a file's own, which a named network follows)",
        metavar="PX",
    ),
    "classes": flags.CLASSES,
    "profile": Option("predict for the device that this profile was made on", metavar="FILE"),
    "stages": Option("also time each stage", units.boolean),
    "tolerance": Option("stop when the 95% interval is this tight (default 1.5%; 0.5% on a GPU)"),
    "max_seconds": Option("stop after this long in any case (default 10; 3 for latency)", metavar="S"),
    **flags.RUNTIME,
    **flags.DEVICE,
}


def execute(values: flags.Values) -> Output:
    bench = api.bench(*values.pop("archs"), **values)
    rows = [_row(result) for result in bench.results]
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    endings = {f"{r.samples} rounds, stopped by the {r.stopped_by}" for r in bench.results if r.samples}
    text = paragraphs(
        f"{'Predicted for' if 'profile' in values else 'Measured on'} {bench.serving or bench.conditions}",
        table(columns, ([row[name] for name in columns] for row in rows)),
        "; ".join(sorted(endings)),
        *map(_stage_table, bench.results),
    )
    return Output(bench.as_json(), text)


def _stage_table(result: Measurement) -> str | None:
    if not result.stages:
        return None
    rows = [(name, with_margin(ms, result.intervals[name], 2)) for name, ms in result.stages.items()]
    return table((result.name, "forward and backward ms"), rows)


def _row(result: Measurement) -> dict[str, object]:
    relative = result.relative
    return {
        "model": result.name,
        "px": result.resolution,
        "batch": result.batch_size,
        "step ms": _step_time(result),
        "latency ms": result.latency_ms and f"{result.latency_ms:.3f}",
        "95% interval": _interval(result),
        "vs first": relative and f"{relative.value:.2f}x ±{relative.relative_error:.1%}",
        "images/s": result.images_per_s and f"{result.images_per_s:,.0f}",
        "eager inference ms": with_margin(result.inference_ms, result.intervals.get("inference_ms"), 2),
        "peak MB": result.peak_memory_bytes and f"{result.peak_memory_bytes / 1e6:,.0f}",
        "J/step": result.joules_per_step and f"{result.joules_per_step:.3g}",
        "params": count(result.params),
        "MACs": result.macs and count(result.macs),
    }


def _step_time(result: Measurement) -> str | None:
    """Where nothing was timed, it says why."""
    if result.step_ms:
        return f"{result.step_ms:.2f}"
    return None if result.latency_ms else result.status


def _interval(result: Measurement) -> str | None:
    if result.latency_ms:
        return f"{result.latency_ms_low:.3f}-{result.latency_ms_high:.3f}"
    return f"{result.step_ms_low:.2f}-{result.step_ms_high:.2f}" if result.step_ms else None
