"""From pictures to a recommended model."""

import time
from typing import Any

from nas.api.reporting import report
from nas.api.searching import write_outputs
from nas.api.settings import gather
from nas.common.files import PathLike
from nas.data.discovery import DataSource, source_name
from nas.data.options import DataOptions
from nas.fitting.config import FitOptions
from nas.fitting.workflow import run_fit
from nas.runs.fit_record import FitRecord
from nas.runs.fit_result import FitResult
from nas.runs.folders import lock_folder, output_folder
from nas.runs.result import SearchResult
from nas.runs.search_record import SearchRecord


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
    with lock_folder(folder, FitRecord):
        record = run_fit(data, reading, options, folder, command, started)
        if SearchRecord.is_in(run := folder / record.search) and (search := SearchResult.open(run)).best:
            write_outputs(search)
        report(folder)
    return FitResult(folder, record)
