"""How results look in a Python session: a one-line repr, a table in a notebook, and a pandas DataFrame."""

import html
from abc import ABC, abstractmethod
from typing import Any

from tabulate import tabulate

from nas.common.errors import import_extra

_NOTEBOOK_ROWS = 20


class Tabular(ABC):
    """A dataclass that inherits from this must pass repr=False."""

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _rows(self) -> list[dict[str, Any]]: ...

    def to_dataframe(self) -> Any:
        """A pandas DataFrame. It needs the pandas extra."""
        return import_extra("pandas", "pandas").DataFrame(self._rows())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._headline()}>"

    def _repr_html_(self) -> str:
        rows = self._rows()
        shown = [{key: _short(value) for key, value in row.items()} for row in rows[:_NOTEBOOK_ROWS]]
        table = tabulate(shown, "keys", "html", disable_numparse=True)  # which escapes the cells
        more = f"<p>to_dataframe() has all {len(rows):,} rows.</p>" if len(rows) > _NOTEBOOK_ROWS else ""
        return f"<p>{html.escape(self._headline())}</p>{table}{more}"


def _short(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value
