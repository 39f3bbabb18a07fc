"""From pictures to a recommended model."""

import time
from typing import Any

from nas.api.reporting import report
from nas.api.searching import write_outputs
from nas.api.settings import gather
from nas.common.errors import UserError
from nas.common.files import PathLike
from nas.data.discovery import DataSource, source_name
from nas.data.options import DataOptions
from nas.fitting.config import FitOptions, refuse_unused_flags
from nas.fitting.workflow import run_fit
from nas.runs.fits.record import PARENT_SEARCH, FitRecord
from nas.runs.fits.result import FitResult
from nas.runs.fits.verdict import advice_at_chance
from nas.runs.folders import lock_folder, output_folder
from nas.runs.result import SearchResult


def fit(
    data: DataSource = None,
    *,
    config: PathLike | None = None,
    reading: DataOptions | None = None,
    command: str = "",
    started: float | None = None,
    **keywords: Any,
) -> FitResult:
    """Fit, or resume or extend the fit in `out`. The keywords are the fields of FitOptions and DataOptions."""
    started, settings = started or time.time(), gather(FitOptions, config, [reading], keywords, {"data": data})
    options, reading, data = FitOptions.merged(settings), DataOptions.merged(settings), settings["data"]
    folder = output_folder(options.out, "fits", source_name(data))
    refuse_unused_flags(FitOptions.merged(keywords).given(), options, folder)
    with lock_folder(folder, FitRecord):
        result = FitResult(folder, run_fit(data, reading, options, folder, command, started))
        if result.record.searched_parent:
            write_outputs(SearchResult.open(folder / PARENT_SEARCH), with_family=False)
        report(folder)
    if result.is_at_chance:
        raise UserError(f"{advice_at_chance(result)}. The models are kept in {folder}")
    return result
