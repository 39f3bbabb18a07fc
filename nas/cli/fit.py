"""Go from pictures to a recommended, exported model within a time. The same command resumes."""

from dataclasses import replace

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.options import Option
from nas.common.progress import count, counted, duration
from nas.common.units import resolution
from nas.costs.built_in import FLASH, RAM
from nas.fitting.config import NEEDS_SPACE, SEARCH_ONLY, FitOptions
from nas.runs.fits.record import SUSPECTS
from nas.runs.fits.result import FitResult

EXAMPLE = "nas fit photos/ --time 30m --out fit"
_FIRST = [
    "time",
    "out",
    "max_latency_ms",
    "max_params",
    "quantize",
    "max_ram_kb",
    "max_flash_kb",
    "min_accuracy",
    "resolution",
]
_FIRST += ["init", "donor", "speedup", "teacher", "references", "unlabelled", "balanced", "flip", "device"]
_FOOTPRINT = {RAM: "RAM kB", FLASH: "flash kB"}
_SPACE_GROUP = "a search that picks the parent, which only --space starts"

ARGUMENTS = {
    **{name: replace(each, group=None) for name, each in FitOptions.declared(*_FIRST).items()},
    **{
        name: replace(each, group=_SPACE_GROUP if name in ("space", *NEEDS_SPACE) else each.group or "what to look for")
        for name, each in FitOptions.declared().items()
        if name not in (*_FIRST, *SEARCH_ONLY)
    },
    "resolution": Option(
        "the short side, or height x width as in 64x256 (default: several are tried)", resolution, "PX"
    ),
    **flags.DATA_OR_CONFIG,
}


def execute(values: flags.Values) -> Output:
    return present_fit(api.fit(**values), every_model=True)


def present_fit(result: FitResult, every_model: bool) -> Output:
    record, chosen = result.record, result.recommended
    shown = [model for model in result.models if every_model or model in result.front or model is chosen]
    footprint = {name: title for name, title in _FOOTPRINT.items() if name in chosen.costs}
    rows = [
        (
            f"{model.name}*" if model in result.front else model.name,
            f"{model.accuracy:.1%}",
            None if model.test_accuracy is None else f"{model.test_accuracy:.1%}",
            model.resolution,
            count(model.params),
            (size := result.file_bytes(model)) and f"{size / 1e6:.2f}",
            result.step_text(model, 0),
            result.latency_text(model),
            *(f"{model.costs[name]:,.0f}" if name in model.costs else None for name in footprint),
        )
        for model in shown
    ]
    heading = [
        f"{result.folder}: {len(shown)} of {counted(len(result.models), 'model')}, made in {duration(record.seconds)}. "
        "* is on the front: no faster model is as accurate. ~ is predicted"
    ]
    if record.serving:
        heading.append(
            f"Latencies are {'predicted for' if record.serving.profile_id else 'measured on'} {record.serving}"
        )
    files = [f"The report is {result.folder / 'report.html'}."]
    if record.suspects:
        files.append(f"{SUSPECTS} ranks the training pictures by how likely their labels are to be wrong.")
    text = paragraphs(
        "\n".join(heading),
        table(("model", "val.", "test", "px", "params", "MB", "step ms", "latency ms", *footprint.values()), rows),
        " ".join(files),
        result.summary,
    )
    return Output(result.as_json(), text)
