"""Reports."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nas.architecture.file import load_architecture
from nas.common.errors import require
from nas.common.files import PathLike, write_text
from nas.common.overwriting import may_replace, refuse_to_destroy
from nas.common.shell import command
from nas.costs.timed import with_margin
from nas.data.options import DataOptions
from nas.graphs.layers import can_write
from nas.report.mistakes import Mistake, suspect_labels, worst_mistakes
from nas.report.pages import fit_page, model_page, run_page
from nas.runs.fits.record import FitRecord, Suspect
from nas.runs.fits.result import FitResult, model_in
from nas.runs.model_record import ModelRecord
from nas.runs.result import SearchResult
from nas.runs.search_record import SearchRecord
from nas.scaling.rule import GROWTH

_TIMING_SECONDS = 0.05


def report(
    folder: PathLike,
    *,
    out: PathLike | None = None,
    force: bool = False,
    mistakes: Any = None,
    reading: DataOptions | None = None,
) -> Path:
    """Write the HTML report of a fit, a run or a model, and return its path.

    With the data in `mistakes`, it shows the pictures that the model gets most wrong, and a fit's suspect labels.
    """
    folder = Path(folder if FitRecord.is_in(folder) else model_in(folder)).expanduser()
    path = Path(out).expanduser() if out else folder / "report.html"
    whole = folder.resolve()  # so that the page's commands work from any folder
    if ModelRecord.file_in(folder).is_file():
        record = ModelRecord.load(folder)
        page = model_page(record, whole, path, _pictures(folder, mistakes, reading)[0], _latency(whole, record))
    elif FitRecord.file_in(folder).is_file():
        page = _fit_page(FitResult.open(whole), path, mistakes, reading)
    else:
        require(
            SearchRecord.is_in(folder), f"{folder} is not a folder that `nas fit`, `nas search` or `nas train` wrote"
        )
        require(mistakes is None, "--mistakes needs a fit or a model, since a search keeps no weights")
        files = {size: folder / "family" / f"{size}.json" for size in GROWTH}
        family = {size: load_architecture(file) for size, file in files.items() if file.exists()}
        page = run_page(SearchResult.open(whole), family)
    refuse_to_destroy(path, _is_report, force)
    write_text(path, page)
    return path


def _is_report(head: bytes, _tail: bytes) -> bool:
    return b"<footer>Written by stepnas" in head


def _fit_page(result: FitResult, path: Path, mistakes: Any, reading: DataOptions | None) -> str:
    """Its models' pages are written too, unless they are there and have the right paths."""
    records = {model.name: ModelRecord.load(result.folder / model.folder) for model in result.models}
    for folder in (result.folder / model.folder for model in result.models):
        own = folder / "report.html"
        if not own.exists() or (may_replace(own, _is_report) and os.fsencode(folder) not in own.read_bytes()):
            report(folder)
    shown = _pictures(result.folder / result.recommended.folder, mistakes, reading, result.record.suspects)
    return fit_page(result, records, path, *shown)


def _latency(folder: Path, record: ModelRecord) -> str | None:
    """A sentence. A fit's model has the fit's figure, and any other of our networks is timed now."""
    if FitRecord.is_in(folder.parent.parent):
        fit = FitResult.open(folder.parent.parent)
        listed = next((model for model in fit.models if fit.folder / model.folder == folder), None)
        text, serving = listed and fit.latency_text(listed), fit.record.serving
    elif can_write(record.spec) and find_spec("onnx") and find_spec("onnxruntime"):
        from nas.timing.latency.timer import model_for_timing, serving_here, time_models  # slow to import
        from nas.timing.serving import ServingOptions

        serving = serving_here(ServingOptions())
        file = model_for_timing(record.spec, len(record.classes), serving.provider)
        ms = time_models([file], serving, _TIMING_SECONDS).absolute(0)
        text = with_margin(ms.value, (ms.low, ms.high), 2)
    else:
        return f"For its latency, run {command('bench', folder, '--runtime', 'onnxruntime')}"
    return f"Its latency in ms is {text}, on {serving}." if text else None


def _pictures(
    folder: Path, data: Any, reading: DataOptions | None, suspects: Sequence[Suspect] = ()
) -> tuple[list[Mistake] | None, list[Mistake]]:
    """The model's worst mistakes, if they were asked for, and the suspects."""
    if data is None:
        return None, []
    # These need torch, which a report otherwise does not.
    from nas.api.models import predictor
    from nas.inference.evaluating import held_out

    model = predictor(folder)
    pictures = held_out([model], data, reading or DataOptions())
    return worst_mistakes(model, pictures), suspect_labels(suspects, pictures.images)
