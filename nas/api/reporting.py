"""Reports."""

from pathlib import Path

from nas.api.inspecting import show
from nas.api.scaling import scale
from nas.errors import require
from nas.files import PathLike, write_text
from nas.overwriting import refuse_to_destroy
from nas.report.pages import fit_page, model_page, run_page
from nas.runs.fit_record import FitResult, is_fit, load_fit_record
from nas.runs.model_record import is_model, load_model_record
from nas.runs.search_record import is_run


def report(folder: PathLike, *, out: PathLike | None = None, force: bool = False) -> Path:
    """Write the HTML report of a run or a model, finished or not, and return its path."""
    folder = Path(folder).expanduser()
    if is_model(folder):
        page = model_page(load_model_record(folder))
    elif is_fit(folder):
        record = load_fit_record(folder)
        require(record.finished, f"{folder} has not finished. Resume it, or report on {folder / 'search'}")
        page = fit_page(FitResult(folder, record))
    else:
        require(is_run(folder), f"{folder} is not a folder that `nas fit`, `nas search` or `nas train` wrote")
        result = show(folder)
        page = run_page(result, scale(result).sizes if result.best else {})
    path = Path(out).expanduser() if out else folder / "report.html"
    refuse_to_destroy(path, "report", force)
    write_text(path, page)
    return path
