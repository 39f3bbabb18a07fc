"""A CSV or TSV file as columns, and which of them hold the file, the label, the split and the group."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from nas.data.catalog import clean_name, split_named
from nas.data.options import DataOptions
from nas.data.picture_index import PictureIndex
from nas.errors import UserError, allowed, require

_FILE_NAMES = re.compile(r"(image|img|file|picture|photo)?(id|name|path|file|filename|filepath|s)?|fname")
_LABEL_NAMES = re.compile(r"(label|class|category|target|species|breed|diagnosis)(s|es|name|id)?")
_SPLIT_NAMES = re.compile(r"split|splits|set|subset|partition|phase|usage|dataset|isvalid")
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_SAMPLED_ROWS = 2000


class NoLabelsError(UserError):
    """The table names pictures, but which column labels them is not clear."""


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _tidy(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", clean_name(cell))


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    lines: list[int]
    rows: list[list[str]]

    def column(self, place: int) -> list[str]:
        return [row[place] for row in self.rows]

    def place_of(self, name: str, flag: str) -> int:
        places = [place for place, title in enumerate(self.header) if _letters(title) == _letters(name)]
        require(
            len(places) == 1,
            f"{flag}: {self.path} has {len(places)} columns named {name}. {allowed(name, self.header)}",
        )
        return places[0]

    def named_like(self, pattern: re.Pattern[str], besides: Collection[int | None] = ()) -> list[int]:
        titles = enumerate(map(_letters, self.header))
        return [place for place, title in titles if title and pattern.fullmatch(title) and place not in besides]


def read_table(path: Path, index: PictureIndex) -> Table | None:
    """None if no cell names a picture. The separator is the one with which the most rows do."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(
            f"{path} is not UTF-8 text. Save it as CSV UTF-8, or pass --layout folders to ignore it"
        ) from None
    require("\0" not in text, f"{path} is not UTF-8 text. Save it as CSV UTF-8, or pass --layout folders to ignore it")

    def parse(separator: str, source: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(source), delimiter=separator, skipinitialspace=True)
        try:
            return [(reader.line_num, [_tidy(cell) for cell in row]) for row in reader if any(map(str.strip, row))]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None

    def names_pictures(row: list[str]) -> bool:
        return any(map(index.candidates, row))

    def fit(separator: str) -> tuple[int, int]:
        rows = [row for _, row in parse(separator, text[:100_000]) if names_pictures(row)]
        return sum(len(row) > 1 for row in rows), len(rows)

    rows = parse(max("\t;,|", key=fit), text)
    first = next((place for place, (_, row) in enumerate(rows) if names_pictures(row)), None)
    if first is None:
        return None
    width = max(len(row) for _, row in rows[first:])
    rows = [(line, row + [""] * (width - len(row))) for line, row in rows]
    top = _header_place([row for _, row in rows[: first + 1]])
    header = [f"column {place + 1}" for place in range(width)] if top is None else rows[top][1]
    body = [(line, row) for line, row in rows[first if top is None else top + 1 :] if row != header]
    for line, row in body:
        require("\n" not in "".join(row) or len("".join(row)) < 500, f"{path}, line {line}: is a quote left open?")
        require(
            not any(row[len(_without_trailing_blanks(header)) :]),
            f"{path}, line {line} has more cells than the header. Put quotes round a value that holds the separator",
        )
    return Table(path, header[:width], [line for line, _ in body], [row for _, row in body])


def _without_trailing_blanks(row: list[str]) -> list[str]:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]


def _header_place(rows: list[list[str]]) -> int | None:
    """The header's index. `rows` ends at the first that names a picture, and may include titles and stray rows."""
    *above, first = rows
    for place, row in reversed(list(enumerate(rows))):
        if sum(map(bool, row)) > 1 and any(cell and _FILE_NAMES.fullmatch(_letters(cell) or "-") for cell in row):
            return place
    wide = [place for place, row in enumerate(above) if sum(map(bool, row)) >= sum(map(bool, first)) - (not row[0])]
    looks_like_data = wide and any(
        Path(cell).suffix and Path(cell).suffix == Path(mine).suffix
        for cell, mine in zip(above[wide[0]], first, strict=False)
    )
    return None if not wide or looks_like_data else wide[0]


def file_column(table: Table, index: PictureIndex, options: DataOptions) -> int:
    if options.file_column:
        return table.place_of(options.file_column, "--file-column")
    rows = table.rows[:_SAMPLED_ROWS]
    found = [[tuple(index.candidates(row[place])[:2]) for row in rows] for place in range(len(table.header))]
    hits = [
        len({row[place] for row, paths in zip(rows, column, strict=True) if paths})
        for place, column in enumerate(found)
    ]
    places = [place for place, number in enumerate(hits) if number and number >= 0.9 * max(hits)]
    # A row-number column also matches numbered files, so prefer non-numeric columns, then a header such as `file`.
    places = [place for place in places if not all(row[place].isdecimal() for row in rows)] or places
    places = [place for place in places if place in table.named_like(_FILE_NAMES)] or places
    require(
        all(found[place] == found[places[0]] for place in places),
        f"{table.path}: the columns {', '.join(table.header[p] for p in places)} could each name the picture. "
        "Pass --file-column",
    )
    return max(places, key=lambda place: hits[place])


def split_column(table: Table, options: DataOptions) -> int | None:
    if options.split_column:
        return table.place_of(options.split_column, "--split-column")

    def holds_splits(place: int) -> bool:
        values = set(table.column(place)) - {""}
        return bool(values) and all(map(split_named, values))

    titled = [
        p
        for p in table.named_like(_SPLIT_NAMES)
        if _letters(table.header[p]) in ("split", "isvalid") or holds_splits(p)
    ]
    return next(iter(titled or filter(holds_splits, range(len(table.header)))), None)


def read_splits(table: Table, place: int) -> list[str | None]:
    values = set(table.column(place)) - {""}
    meaning = {value: split_named(value) for value in values}
    if _letters(table.header[place]) == "isvalid":
        meaning = {
            value: split_named("val" if _TRUTH[value.lower()] else "train")
            for value in values
            if value.lower() in _TRUTH
        }
    for line, value in zip(table.lines, table.column(place), strict=True):
        require(
            not value or bool(meaning.get(value)),
            f"{table.path}, line {line}: {value!r} is not a split. Allowed: train, val, test",
        )
    return [meaning.get(value) for value in table.column(place)]


def read_labels(table: Table, taken: Collection[int | None], folders: list[str], options: DataOptions) -> list[str]:
    """A label for each row, empty where it has none. `folders` holds the name of the folder of each row's picture."""
    if options.label_column:
        return table.column(table.place_of(options.label_column, "--label-column"))
    free = [
        place for place, title in enumerate(table.header) if place not in taken and title and any(table.column(place))
    ]
    flags = [place for place in free if all(cell.lower() in _TRUTH for cell in table.column(place))]
    named = [place for place in table.named_like(_LABEL_NAMES, taken) if place in free]
    if len(named) > 1 and all(_same_classes(table.column(named[0]), table.column(place)) for place in named):
        named = [min(named, key=lambda place: all(map(str.isdecimal, table.column(place))))]
    like_folders = [p for p in free if all(f in ("", cell) for f, cell in zip(folders, table.column(p), strict=True))]
    if len(flags) > 1 and flags == free and not named:
        return _one_hot(table, flags)
    for places in (named, like_folders, free):
        if len(places) == 1:
            return table.column(places[0])
    if len(flags) > 1 and not named and all(sum(_TRUTH[row[p].lower()] for p in flags) == 1 for row in table.rows):
        return _one_hot(table, flags)
    raise NoLabelsError(
        f"{table.path}: which column holds the label? Pass --label-column with one of: "
        f"{', '.join(table.header[place] for place in named or free)}. --layout folders ignores the file"
        if free
        else f"{table.path} names pictures but has no label column. --layout folders ignores the file"
    )


def _same_classes(first: list[str], second: list[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _one_hot(table: Table, places: list[int]) -> list[str]:
    labels = []
    for line, row in zip(table.lines, table.rows, strict=True):
        marked = [table.header[place] for place in places if _TRUTH[row[place].lower()]]
        require(
            len(marked) <= 1,
            f"{table.path}, line {line} marks {' and '.join(marked)}, but a picture can have only one class. "
            "--label-column takes one column as the label",
        )
        labels.append(marked[0] if marked and split_named(marked[0]) != "unlabelled" else "")
    return labels
