"""Whether a short proxy ranks networks as longer training does."""

from collections.abc import Sequence
from typing import Any

from nas import units
from nas.api.settings import gather
from nas.data.discovery import DataSource
from nas.data.options import DataOptions
from nas.search.config import SearchOptions
from nas.search.proxy_check import CheckedNetwork as CheckedNetwork
from nas.search.proxy_check import ProxyAgreement as ProxyAgreement
from nas.search.proxy_check import ProxyCheck, run_check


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
        data, DataOptions.merged(settings), SearchOptions.merged(settings), networks, units.numbers(budgets)
    )
