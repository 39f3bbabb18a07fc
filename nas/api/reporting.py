"""Reports."""

from pathlib import Path
from typing import Any

from nas.api.inspecting import show
from nas.architecture.file import load_architecture
from nas.common.errors import require
from nas.common.files import PathLike, write_text
from nas.common.overwriting import refuse_to_destroy
from nas.data.options import DataOptions
from nas.report.mistakes import Mistake, worst_mistakes
from nas.report.pages import fit_page, model_page, run_page
from nas.runs.fit_record import is_fit, load_fit_record
from nas.runs.fit_result import FitResult
from nas.runs.model_record import is_model, load_model_record
from nas.runs.search_record import is_run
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

    With the data in `mistakes`, a model's report shows the pictures of it that the model gets most wrong.
    """
    folder = Path(folder).expanduser()
    is_of_model = bool(is_model(folder))
    require(mistakes is None or is_of_model, "--mistakes needs a model folder, such as one in a fit's models/")
    if is_of_model:
        shown = () if mistakes is None else _mistakes(folder, mistakes, reading)
        page = model_page(load_model_record(folder), folder, shown)
    elif is_fit(folder):
        record = load_fit_record(folder)
        for model in record.models:
            if not (folder / model.folder / "report.html").exists():
                report(folder / model.folder)
        page = fit_page(
            FitResult(folder, record), {m.name: load_model_record(folder / m.folder) for m in record.models}
        )
    else:
        require(is_run(folder), f"{folder} is not a folder that `nas fit`, `nas search` or `nas train` wrote")
        files = {size: folder / "family" / f"{size}.json" for size in GROWTH}
        page = run_page(show(folder), {size: load_architecture(path) for size, path in files.items() if path.exists()})
    path = Path(out).expanduser() if out else folder / "report.html"
    refuse_to_destroy(path, "report", force)
    write_text(path, page)
    return path


def _mistakes(folder: Path, data: Any, reading: DataOptions | None) -> list[Mistake]:
    # These need torch, which a report otherwise does not.
    from nas.api.models import predictor
    from nas.inference.evaluating import held_out

    model = predictor(folder)
    return worst_mistakes(model, held_out([model], data, reading or DataOptions()))
