"""Reports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nas.architecture.file import load_architecture
from nas.common.errors import require
from nas.common.files import PathLike, write_text
from nas.common.overwriting import refuse_to_destroy
from nas.data.options import DataOptions
from nas.report.mistakes import Mistake, suspect_labels, worst_mistakes
from nas.report.pages import fit_page, model_page, run_page
from nas.runs.fits.record import FitRecord, Suspect
from nas.runs.fits.result import FitResult, model_in
from nas.runs.model_record import ModelRecord
from nas.runs.result import SearchResult
from nas.runs.search_record import SearchRecord
from nas.scaling.rule import GROWTH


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
    if bool(ModelRecord.is_in(folder)):
        page = model_page(ModelRecord.load(folder), folder, path, _pictures(folder, mistakes, reading)[0])
    elif bool(FitRecord.is_in(folder)):
        result = FitResult.open(folder)
        for model in result.models:
            if not (folder / model.folder / "report.html").exists():
                report(folder / model.folder)
        shown = _pictures(folder / result.recommended.folder, mistakes, reading, result.record.suspects)
        page = fit_page(result, {m.name: ModelRecord.load(folder / m.folder) for m in result.models}, path, *shown)
    else:
        require(
            SearchRecord.is_in(folder), f"{folder} is not a folder that `nas fit`, `nas search` or `nas train` wrote"
        )
        require(mistakes is None, "--mistakes needs a fit or a model, since a search keeps no weights")
        files = {size: folder / "family" / f"{size}.json" for size in GROWTH}
        page = run_page(
            SearchResult.open(folder), {size: load_architecture(path) for size, path in files.items() if path.exists()}
        )
    refuse_to_destroy(path, lambda head, _: b"<footer>Written by stepnas" in head, force)
    write_text(path, page)
    return path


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
