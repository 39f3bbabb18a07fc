"""A CSV, TSV or list file as a table of text."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from nas.common.errors import UserError, allowed, require
from nas.common.units import letters
from nas.data.catalog import clean_name
from nas.data.sources.picture_index import PictureIndex

FILE_TITLES = re.compile(r"(image|img|file|picture|photo)?(id|name|path|file|filename|filepath|s)?|fname")
LIST_SUFFIXES = (".txt", ".lst", ".list")
_SAMPLED_TEXT = 100_000  # characters, from which the separator is chosen

_NumberedRows = list[tuple[int, list[str]]]  # each row's line and cells


def tidy(cell: str) -> str:
    """Turn a spreadsheet's 1.0 or 1,00 back into 1. 1.000 and 1,000 are kept, since they may mean a thousand."""
    return re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", clean_name(cell))


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    lines: list[int]
    rows: list[list[str]]
    has_header: bool = True

    def column(self, place: int) -> list[str]:
        return [row[place] for row in self.rows]

    def place_of(self, name: str, flag: str) -> int:
        places = [place for place, title in enumerate(self.header) if letters(title) == letters(name)]
        require(
            len(places) == 1,
            f"{flag}: {self.path} has {len(places)} columns named {name}. {allowed(name, self.header)}",
        )
        return places[0]

    def named_like(self, pattern: re.Pattern[str]) -> list[int]:
        titles = enumerate(map(letters, self.header))
        return [place for place, title in titles if title and pattern.fullmatch(title)]


def read_table(path: Path, index: PictureIndex) -> Table | None:
    """None if no cell names a picture. The separator is the one with which the most rows do."""
    text = _read_text(path)
    separator = _separator_of(path, text, index)
    rows = _parse(path, text, separator, index)
    first = next((place for place, (_, row) in enumerate(rows) if _names_a_picture(row, index)), None)
    if first is None:
        return None
    width = max(len(row) for _, row in rows[first:])
    rows = _tidied(rows, width)
    top = _header_place([row for _, row in rows[: first + 1]], index)
    if top is None:
        header, below = [f"column {place + 1}" for place in range(width)], rows[first:]
    else:
        header, below = rows[top][1], rows[top + 1 :]
    body = [(line, row) for line, row in below if row != header]
    _refuse_broken_rows(path, header, body, separator, index)
    return Table(path, header[:width], [line for line, _ in body], [row for _, row in body], top is not None)


def _read_text(path: Path) -> str:
    problem = f"{path} is not UTF-8 text. Save it as CSV UTF-8, or pass --layout folders to ignore it"
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(problem) from None
    require("\0" not in text, problem)
    return text


def _separator_of(path: Path, text: str, index: PictureIndex) -> str:
    def fit(separator: str, source: str) -> tuple[int, int]:
        """Of the rows that name a picture: how many have several cells, and how many there are."""
        rows = [row for _, row in _parse(path, source, separator, index) if _names_a_picture(row, index)]
        return sum(len(row) > 1 for row in rows), len(rows)

    separators = ["\t", ";", ",", "|"]
    if path.suffix.lower() in LIST_SUFFIXES:
        separators.append(" ")
    start = text[:_SAMPLED_TEXT]
    sample = start if any(fit(each, start)[1] for each in separators) else text
    return max(separators, key=lambda each: fit(each, sample))


def _parse(path: Path, text: str, separator: str, index: PictureIndex) -> _NumberedRows:
    if separator == " ":
        return [(number, _words(line, index)) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, list(map(clean_name, row))) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _names_a_picture(row: list[str], index: PictureIndex) -> bool:
    return any(map(index.candidates, row))


def _tidied(rows: _NumberedRows, width: int) -> _NumberedRows:
    """With tidy cells, and with short rows padded to `width`."""
    # Beside a 1,2, a 3,0 may be a list of two labels, so it is kept whole.
    lists = {place for _, row in rows for place, cell in enumerate(row) if re.fullmatch(r"\d+,\d*[1-9][\d,]*", cell)}
    tidied = []
    for line, row in rows:
        cells = [cell if place in lists and "," in cell else tidy(cell) for place, cell in enumerate(row)]
        tidied.append((line, cells + [""] * (width - len(row))))
    return tidied


def _refuse_broken_rows(
    path: Path, header: list[str], body: _NumberedRows, separator: str, index: PictureIndex
) -> None:
    titled = len(_without_trailing_blanks(header))
    for line, row in body:
        swallowed = [later for cell in row for later in cell.splitlines()[1:]]
        require(
            not any(_names_a_picture(later.replace('"', "").split(separator), index) for later in swallowed),
            f"{path}, line {line - len(swallowed)}: a quote is left open, so the next rows are read as one cell",
        )
        require(
            not any(row[titled:]),
            f"{path}, line {line} has more cells than the header. Put quotes round a value that holds the separator",
        )


def _words(line: str, index: PictureIndex) -> list[str]:
    """A line of a list file, such as `cats/my cat.jpg 3`. File names and labels may hold spaces."""
    if index.candidates(line):
        return [tidy(line)]
    found = re.fullmatch(r"(.+?\.[A-Za-z]\w{1,3})\s+(.*)", line.strip())
    name, *rest = found.groups() if found and index.candidates(found[1]) else line.split(None, 1)
    words = "".join(rest).split()
    return list(map(tidy, [name, *(words if any(word.isdecimal() for word in words) else rest)]))


def _without_trailing_blanks(row: list[str]) -> list[str]:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]


def _header_place(rows: list[list[str]], index: PictureIndex) -> int | None:
    """The header's index. `rows` ends at the first that names a picture, and may include titles and stray rows."""
    *above, first = rows
    for place, row in reversed(list(enumerate(rows))):
        # The last row is the header only by a coincidence, such as the title `image` beside a file image.jpg.
        titles = filter(index.candidates, row) if row is first else row
        if sum(map(bool, row)) > 1 and any(cell and FILE_TITLES.fullmatch(letters(cell) or "-") for cell in titles):
            return place
    wide = [place for place, row in enumerate(above) if sum(map(bool, row)) >= sum(map(bool, first)) - (not row[0])]
    looks_like_data = wide and any(
        Path(cell).suffix and Path(cell).suffix == Path(mine).suffix
        for cell, mine in zip(above[wide[0]], first, strict=False)
    )
    return None if not wide or looks_like_data else wide[0]
