"""Go from pictures to a recommended, exported model within a time. The same command resumes."""

from dataclasses import replace

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.progress import count, duration
from nas.common.shell import command
from nas.fitting.config import SEARCH_ONLY, FitOptions

EXAMPLE = "nas fit photos/ --time 30m --out fit"
_FIRST = ["time", "out", "max_latency_ms", "max_params", "min_accuracy", "resolution"]
_FIRST += ["donor", "references", "unlabelled", "balanced", "flip", "device"]


ARGUMENTS = {
    **{name: replace(each, group=None) for name, each in FitOptions.declared(*_FIRST).items()},
    **{
        name: replace(each, group=each.group or "the search")
        for name, each in FitOptions.declared().items()
        if name not in (*_FIRST, *SEARCH_ONLY)
    },
    **flags.DATA_OR_CONFIG,
}


def execute(values: flags.Values) -> Output:
    result = api.fit(**values)
    rows = [
        (
            model.name,
            f"{model.accuracy:.1%}",
            None if model.test_accuracy is None else f"{model.test_accuracy:.1%}",
            model.resolution,
            count(model.params),
            f"{model.step_ms:.0f}",
            model.latency_ms and f"{model.latency_ms:.2f}",
            duration(model.seconds) if model.seconds else None,
        )
        for model in result.models
    ]
    header = ("model", "val.", "test", "px", "params", "step ms", "latency ms", "trained")
    chosen = result.folder / result.recommended.folder
    next_steps = [
        command("predict", result.folder, "PICTURES"),
        command("export", result.folder, "--out", "model.onnx"),
    ]
    text = paragraphs(
        f"{result.folder}: finished in {duration(result.record.seconds)}",
        table(header, rows),
        result.summary,
        f"It is exported as {chosen / 'model.onnx'}, with a predict.py beside it."
        if result.recommended.latency_ms
        else None,
        f"The report is {result.folder / 'report.html'}. Next:\n  " + "\n  ".join(next_steps),
    )
    return Output(result.as_json(), text)
