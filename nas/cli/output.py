"""What a command prints."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import tabulate

_GAP, _NARROWEST_WRAPPED = 2, 30
tabulate.MIN_PADDING = 0


class Output(NamedTuple):
    json: dict[str, Any]
    text: str


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: Iterable[int] = (0,), width: int = 100
) -> str:
    """If it is too wide, a last column of text is wrapped, or else the columns go on in another table."""
    left = {column % len(header) for column in text_columns}
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    ends = [end - _GAP for end in accumulate(each + _GAP for each in widths)]
    room = width - ends[-1] + widths[-1]  # for the last column
    fitting = bisect(ends, width)  # columns
    if len(header) - 1 in left and room >= _NARROWEST_WRAPPED:
        cells = [[*row[:-1], fill(row[-1], room, break_long_words=False, break_on_hyphens=False)] for row in cells]
    elif 1 < fitting < len(header):
        return _two_tables(header, cells, left, fitting, width)
    alignment = ["left" if column in left else "right" for column in range(len(header))]
    return tabulate.tabulate(cells, header, colalign=alignment if cells else None, disable_numparse=True)


def _two_tables(header: Sequence[str], cells: list[list[str]], left: set[int], fitting: int, width: int) -> str:
    """The second repeats the first column, and is split again if it is still too wide."""
    tables = []
    for columns in (range(fitting), [0, *range(fitting, len(header))]):
        titles = [header[column] for column in columns]
        rows = [[row[column] for column in columns] for row in cells]
        text_columns = [place for place, column in enumerate(columns) if column in left]
        tables.append(table(titles, rows, text_columns, width))
    return paragraphs(*tables)


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def kit_output(folder: Path, values: dict[str, Any], next_command: str) -> Output:
    package = "ai-edge-litert" if values.get("runtime") == "litert" else "onnxruntime"
    text = (
        f"Wrote {folder}. Copy it to the target machine, which needs {package} and numpy, and run there:\n"
        f"  python measure.py\nThen bring its profile.json back, and run:\n  {next_command} --max-latency-ms LIMIT"
    )
    return Output({"path": str(folder), "script": str(folder / "measure.py")}, text)
