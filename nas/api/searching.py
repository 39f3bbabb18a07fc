"""The search, from pictures to a winner and its family, and the check of its proxy."""

import time
from collections.abc import Sequence
from typing import Any

from nas.api.reporting import report
from nas.api.scaling import scale
from nas.api.settings import gather
from nas.architecture.file import save_architecture
from nas.common import units
from nas.common.errors import UserError
from nas.common.files import PathLike, write_csv
from nas.common.options import parsed
from nas.common.overwriting import keeping_edits
from nas.data.discovery import DataSource, source_name
from nas.data.options import DataOptions
from nas.runs.folders import lock_folder, output_folder
from nas.runs.result import SearchResult
from nas.runs.search_record import SearchRecord
from nas.search.config import SearchOptions, apply_preset
from nas.search.launch import run_search
from nas.search.proxy_check import ProxyCheck, run_check
from nas.search.storage.folder import JOURNAL


def search(
    data: DataSource = None,
    *,
    config: PathLike | None = None,
    options: SearchOptions | None = None,
    reading: DataOptions | None = None,
    command: str = "",
    started: float | None = None,
    **keywords: Any,
) -> SearchResult:
    """Search, or resume or extend the run in `out`. The keywords are the fields of SearchOptions and DataOptions.

    `trials` and `time` are totals over every start of the run. `time` counts from `started`, or from now.
    """
    started = started or time.time()
    settings = gather(SearchOptions, config, (options, reading), keywords, {"data": data})
    options, data_options = apply_preset(SearchOptions.merged(settings), DataOptions.merged(settings))
    folder = output_folder(options.out, "runs", source_name(settings["data"]))
    is_shared = options.storage is not None
    with lock_folder(folder, SearchRecord, also_ours=(JOURNAL,) if is_shared else (), shared=is_shared):
        record = run_search(settings["data"], data_options, options, folder, command, started)
        result = SearchResult(folder, record, record.plan.objective)
        write_outputs(result)
    return result


def write_outputs(result: SearchResult, with_family: bool = True) -> None:
    """A fit's search goes without S, M and L, since the fit has its own."""
    rows = [entry.as_row() for entry in sorted(result.trials, key=lambda entry: entry.number)]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with keeping_edits(result.folder / "trials.csv"):
        write_csv(result.folder / "trials.csv", columns, (list(map(row.get, columns)) for row in rows))
    if result.best is None:
        reasons = [entry.reason for entry in result.trials if entry.reason]
        raise UserError(f"no network could be trained within the limits. The last: {reasons[-1]}")
    save_architecture(result.winner, result.folder / "best.json")
    if with_family:
        scale(result, out=result.folder / "family")
    report(result.folder)


def check_proxy(
    data: DataSource,
    *,
    networks: int = 12,
    budgets: Sequence[float] | str = (1, 2),
    reading: DataOptions | None = None,
    options: SearchOptions | None = None,
    **keywords: Any,
) -> ProxyCheck:
    """`budgets` are multiples of the steps that `search` would use. The keywords are those of `search`."""
    settings = gather(SearchOptions, None, (options, reading), keywords, {"data": data})
    return run_check(
        data,
        DataOptions.merged(settings),
        SearchOptions.merged(settings),
        parsed("--networks", units.count, networks),
        [parsed("--budgets", units.positive, each) for each in units.listed(budgets)],
    )
