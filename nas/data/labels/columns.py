"""Which of a table's columns hold the file, the label, the split and the group."""

import ast
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from nas.common.errors import require
from nas.common.units import is_none, letters
from nas.data.catalog import SEPARATOR, TEST, TRAIN, UNLABELLED, VALIDATION, split_named
from nas.data.doubt import Doubt
from nas.data.labels.targets import IF_QUANTITIES, has_several_labels, is_missing, joined, parts
from nas.data.options import DataOptions
from nas.data.sources.picture_index import PictureIndex
from nas.data.sources.tables import FILE_TITLES, Table, tidy
from nas.tasks import MULTILABEL, REGRESSION

_LABEL_NAMES = re.compile(r"(label|class|category|target|species|breed|diagnosis|choice|tag)(s|es|name|id)?")
_SPLIT_NAMES = re.compile(r"(data)?(splits?|set|subset|partition|phase|usage)|mluse")
_SURE_SPLIT_NAMES = re.compile(r"(data)?(splits?|partition)")
_UNASSIGNED = re.compile(r"unassigned|notassigned|unspecified|undecided|auto|any|tbd")
_ID = "(id|no|number)"
_GROUP_NAMES = re.compile(
    f"(patient|lesion|participant|session|video|slide|site|camera){_ID}?|(subject|case|study|person|scene|group){_ID}"
)
_UNCLEAR_GROUP_NAMES = re.compile(f"(subject|case|study|person|scene|group|lot){_ID}?")
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_FLAG_SPLITS = {TRAIN: (TEST, TRAIN), VALIDATION: (TRAIN, VALIDATION), TEST: (TRAIN, TEST)}  # for no, and for yes
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?")
_SAMPLED_ROWS = 2000
_FEW_VALUES = 6  # a column with more, that happens to hold `train` and `test`, is about something else
IGNORING_THE_FILE = {"--layout folders": "to take the labels from the folders"}


class Labels(NamedTuple):
    cells: list[str]  # empty where a row has no label
    titles: list[str]
    task: str | None = None


def file_column(table: Table, index: PictureIndex, options: DataOptions) -> int:
    if options.file_column:
        return table.place_of(options.file_column, "--file-column")
    rows = list(islice((row for row in table.rows if any(map(index.candidates, row))), _SAMPLED_ROWS))
    found = [[tuple(index.candidates(row[place])[:2]) for row in rows] for place in range(len(table.header))]
    hits = [
        len({row[place] for row, paths in zip(rows, column, strict=True) if paths})
        for place, column in enumerate(found)
    ]
    places = [place for place, number in enumerate(hits) if number and number >= 0.9 * max(hits)]
    # A row-number column also matches numbered files, so prefer non-numeric columns, then a header such as `file`.
    places = [place for place in places if not all(row[place].isdecimal() for row in rows)] or places
    places = [place for place in places if place in table.named_like(FILE_TITLES)] or places
    require(
        all(found[place] == found[places[0]] for place in places),
        Doubt(
            f"{table.path}: several columns could name the picture",
            {f"--file-column {shlex.quote(table.header[place])}": "to use that one" for place in places},
        ),
    )
    return max(places, key=lambda place: hits[place])


def split_column(table: Table, options: DataOptions) -> int | None:
    """The split column's index, if any. Not every cell need name a split, so that a misspelt one gets reported."""
    if options.split_column:
        return None if is_none(options.split_column) else table.place_of(options.split_column, "--split-column")

    def share_of_splits(place: int) -> float:
        cells = [cell for cell in table.column(place) if _is_assigned(cell)]
        splits = {value for value in set(cells) if split_named(value)}
        if len(set(map(split_named, splits))) > 1 and len(set(cells)) <= _FEW_VALUES:  # it names several splits
            return 1.0
        return sum(cell in splits for cell in cells) / (len(cells) or 1)

    titled = [
        p for p in table.named_like(_SPLIT_NAMES) if p in table.named_like(_SURE_SPLIT_NAMES) or share_of_splits(p)
    ]
    titled += [p for p, title in enumerate(table.header) if letters(title).startswith("is") and _flagged_split(title)]
    labels = table.named_like(_LABEL_NAMES)  # "train" may be a class there
    untitled = (place for place in range(len(table.header)) if place not in labels and share_of_splits(place) > 0.75)
    return next(iter(titled or untitled), None)


def is_unassigned(cell: str) -> bool:
    """Whether it leaves the picture's split to us."""
    return bool(_UNASSIGNED.fullmatch(letters(cell)))


def _is_assigned(cell: str) -> bool:
    return bool(cell) and not is_missing(cell) and not is_unassigned(cell)


def _flagged_split(title: str) -> tuple[str, str] | None:
    """What no and yes mean under a title such as is_valid."""
    return _FLAG_SPLITS.get(split_named(letters(title).removeprefix("is")) or "")


def refuse_possible_split(table: Table, taken: Collection[int | None]) -> None:
    """An unused column that sounds like a split, although its values do not."""
    named = table.named_like(_SPLIT_NAMES)
    for place in free_columns(table, taken):
        title = table.header[place]
        if place in named or _flagged_split(title):
            raise Doubt(
                f"{table.path}: the column {title} may give the splits",
                {
                    f"--split-column {shlex.quote(title)}": "once it holds train, val and test",
                    "--split-column none": "to ignore it",
                },
            )


def read_splits(table: Table, place: int) -> list[str | None]:
    values = set(filter(_is_assigned, set(table.column(place))))
    meaning = {value: split_named(value) for value in values}
    if flag := _flagged_split(table.header[place]):
        meaning |= {value: flag[_TRUTH[value.lower()]] for value in values if value.lower() in _TRUTH}
    for line, value in zip(table.lines, table.column(place), strict=True):
        if value in values and not meaning[value]:
            raise Doubt(
                f"{table.path}, line {line}: {value!r} in the column {table.header[place]} is not train, val or test",
                {"--split-column none": "to ignore the column"},
            )
    return [meaning.get(value) for value in table.column(place)]


def group_column(table: Table, taken: Collection[int | None], options: DataOptions) -> int | None:
    """The column that --group names, or else the one that clearly is a group, such as a patient's id."""
    if options.group:
        has_it = not is_none(options.group) and letters(options.group) in map(letters, table.header)
        return table.place_of(options.group, "--group") if has_it else None
    labels = set(map(letters, (options.label_column or "").split(",")))
    free = [place for place in free_columns(table, taken) if letters(table.header[place]) not in labels]
    places = [place for place in table.named_like(_GROUP_NAMES) if place in free and _repeats(table, place)]
    if len(free) == 1 and not options.label_column:  # a lone column such as `camera` may be what is to be learnt
        places = [place for place in places if re.search(f"patient|{_ID}$", letters(table.header[place]))]
    # Where several are nested, as lesions are in patients, the coarsest keeps them all together.
    coarsest = min(places, key=lambda place: len(set(table.column(place))), default=None)
    for place in places:
        pairs = set(zip(table.column(place), table.column(coarsest or 0), strict=True))
        if len(pairs) > len(set(table.column(place))):
            refuse_unclear_group(table, [table.header[each] for each in places])
    return coarsest


def may_only_give_groups(table: Table, options: DataOptions) -> bool:
    """It has a column of groups, and none that is clearly of labels."""
    wanted = letters(options.group or "")
    named = [place for place, title in enumerate(table.header) if wanted and letters(title) == wanted]
    groups = named or [place for place in table.named_like(_GROUP_NAMES) if _repeats(table, place)]
    label_titles = set(map(letters, (options.label_column or "").split(","))) - {""}
    has_label_column = any(letters(title) in label_titles for title in table.header)
    return bool(groups) and not table.named_like(_LABEL_NAMES) and not has_label_column


def _repeats(table: Table, place: int, fewest: float = 2) -> bool:
    cells = list(filter(None, table.column(place)))
    return fewest < len(set(cells)) < len(cells)


def possible_groups(table: Table, taken: Collection[int | None]) -> list[str]:
    """The titles of unused columns whose pictures may need to stay in one split."""
    named, labels = table.named_like(_UNCLEAR_GROUP_NAMES), table.named_like(_LABEL_NAMES)
    return [
        table.header[place]
        for place in free_columns(table, [*taken, *labels])
        if (place in named or re.search(r"(\b|_)id$", table.header[place], re.IGNORECASE))
        and _repeats(table, place, 2 if place in named else max(2, len(table.rows) / 20))
    ]


def refuse_unclear_group(table: Table, titles: list[str]) -> None:
    if titles:
        raise Doubt(
            f"{table.path}: several pictures share each {' and each '.join(titles)}",
            {
                f"--group {shlex.quote(titles[0])}": "if those must stay in one split, as one patient's must",
                "--group none": "if they need not",
            },
        )


def free_columns(table: Table, taken: Collection[int | None]) -> list[int]:
    return [
        place for place, title in enumerate(table.header) if place not in taken and title and any(table.column(place))
    ]


def read_labels(table: Table, taken: Collection[int | None], folders: list[str], options: DataOptions) -> Labels:
    """`folders` holds the name of the folder of each row's picture."""
    if options.label_column:
        is_one = letters(options.label_column) in map(letters, table.header)
        names = [options.label_column] if is_one else options.label_column.split(",")
        places = [table.place_of(name, "--label-column") for name in names]
    else:
        places = _label_columns(table, taken, folders, options.task)
    return _from_columns(table, places, options.task)


def _label_columns(table: Table, taken: Collection[int | None], folders: list[str], task: str | None) -> list[int]:
    """The one column that clearly holds the labels, or several of ones and zeros."""
    free = free_columns(table, taken)
    flags = [place for place in free if _is_flag(table, place)]
    named = _named_like_labels(table, free)
    may_be_flags = len(flags) > 1 and not named
    if may_be_flags and (flags == free or task == MULTILABEL):
        return flags
    like_folders = [place for place in free if _matches_folders(table.column(place), folders)]
    # Without a header, numbers beside one column of words are boxes or ids.
    words = [] if table.has_header else [place for place in free if not _is_decimal(table, place)]
    for places in (named, like_folders, free, words):
        if len(places) == 1:
            return places
    if may_be_flags and _is_one_hot(table, flags):
        return flags
    raise Doubt(
        f"{table.path}: the label could be in any of the columns {', '.join(table.header[p] for p in named or free)}",
        {"--label-column NAME": "to choose one", **IGNORING_THE_FILE},
    )


def _named_like_labels(table: Table, free: list[int]) -> list[int]:
    """Of several that give the same classes, such as class_id and class_name, only one is kept, in words if it can."""
    named = [place for place in table.named_like(_LABEL_NAMES) if place in free]
    if len(named) > 1 and all(_same_classes(table.column(named[0]), table.column(place)) for place in named):
        return [next((place for place in named if not _is_decimal(table, place)), named[0])]
    return named


def _matches_folders(cells: list[str], folders: list[str]) -> bool:
    return all(folder in ("", cell) for folder, cell in zip(folders, cells, strict=True))


def _is_decimal(table: Table, place: int) -> bool:
    return all(map(str.isdecimal, table.column(place)))


def _is_one_hot(table: Table, places: list[int]) -> bool:
    return all(sum(_TRUTH.get(row[place].lower(), 0) for place in places) == 1 for row in table.rows)


def _is_flag(table: Table, place: int) -> bool:
    """Odd values among the ones and zeros are allowed here, so that they are reported and the column is not dropped."""
    cells = table.column(place)
    odd = [cell for cell in cells if cell.lower() not in _TRUTH and cell != "-1" and not is_missing(cell)]
    return len(odd) <= 0.02 * len(cells) and len(set(odd)) < 2 and not any(map(str.isdecimal, odd))


def _marked(table: Table, places: list[int]) -> list[list[str]]:
    """For each row, the titles of the columns that say yes."""
    for line, row in zip(table.lines, table.rows, strict=True):
        for place in places:
            if row[place].lower() not in _TRUTH:
                raise Doubt(
                    f"{table.path}, line {line}: {row[place]!r} under {table.header[place]} is neither 1 nor 0",
                    {"--label-column NAME,NAME": "if that column is not one of the labels"},
                )
    return [[table.header[place] for place in places if _TRUTH[row[place].lower()]] for row in table.rows]


def _as_columns(table: Table, place: int) -> Table | None:
    """A column of lists such as [0, 1, 0] or [0.3, 7.5], as a table with a column for each position."""
    cells = table.column(place)
    rows = [_list_items(cell) if cell else [] for cell in cells]
    widths = {len(row) for row in rows if row}
    if len(widths) != 1:
        return None
    width = widths.pop()
    is_list = any(cell.startswith("[") or SEPARATOR in cell for cell in cells)
    if width < (2 if is_list else 3):
        return None
    values = {value for row in rows for value in row}
    if values <= {"0", "1", "True", "False"}:
        header = list(map(str, range(width)))
    elif is_list and all(map(_NUMBER.fullmatch, values)) and any("." in value for value in values):
        header = [f"{table.header[place]}[{position}]" for position in range(width)]
    else:
        return None
    return Table(table.path, header, table.lines, [row or [""] * width for row in rows])


def _list_items(cell: str) -> list[str]:
    return [tidy(each.rstrip(".")) for each in re.split(r"[\0\s,;|]+", cell.strip("[] \0"))]


def _same_classes(first: list[str], second: list[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _from_columns(table: Table, places: list[int], task: str | None) -> Labels:
    if len(places) == 1:
        return _from_one_column(table, places[0], task)
    titles = [table.header[place] for place in places]
    if task == REGRESSION:
        return Labels([SEPARATOR.join(row[p] or "NA" for p in places) for row in table.rows], titles, REGRESSION)
    require(
        all(_is_flag(table, place) for place in places),
        Doubt(f"{table.path}: {', '.join(titles)} are not ones and zeros", IF_QUANTITIES),
    )
    return _from_flags(table, places, task)


def _from_one_column(table: Table, place: int, task: str | None) -> Labels:
    if spread := _as_columns(table, place):
        return _from_columns(spread, list(range(len(spread.header))), task)
    cells = list(map(_unbracketed, table.column(place)))
    has_lists = any(len(parts(cell)) > 1 for cell in cells)
    return Labels(cells, [table.header[place]], MULTILABEL if has_lists and task != REGRESSION else None)


def _from_flags(table: Table, places: list[int], task: str | None) -> Labels:
    places = [place for place in places if split_named(table.header[place]) != UNLABELLED]
    marked = _marked(table, places)
    is_multilabel = task is None and has_several_labels(marked, str(table.path), table.lines)
    cells = [
        joined(labels) if any(row[p] for p in places) else "" for labels, row in zip(marked, table.rows, strict=True)
    ]
    return Labels(cells, [], MULTILABEL if is_multilabel else None)


def _unbracketed(cell: str) -> str:
    """pandas and labelling tools write a list into a cell as ['a', 'b'] or {"choices": ["a", "b"]}."""
    if cell.startswith(("[", '{"choices"')):
        with suppress(ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
            found = ast.literal_eval(cell)
            return (
                SEPARATOR.join(tidy(str(each)) for each in (found["choices"] if cell[0] == "{" else found)) or SEPARATOR
            )
    return cell
