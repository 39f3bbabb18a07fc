"""Labels, splits and groups from labels files."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from nas.common.errors import UserError, allowed, require
from nas.common.units import is_none, letters
from nas.data.catalog import SEPARATOR, TRAIN, UNLABELLED, Catalog, PictureFiles, clean_name, split_named
from nas.data.doubt import Doubt
from nas.data.labels import columns
from nas.data.labels.targets import IF_SEVERAL, is_missing, joined, one_spelling, parts
from nas.data.options import DataOptions
from nas.data.sources import tables
from nas.data.sources.listing import Listing
from nas.data.sources.picture_index import PictureIndex, split_of, split_of_file
from nas.data.sources.readers import open_table
from nas.runs.data_record import SkippedFile
from nas.tasks import MULTILABEL

# The first columns of what `nas predict` and `nas search` write.
_OUR_HEADERS = (["path", "label", "probability"], ["id", "number", "state"])
_ALWAYS_MEANT = (".csv", ".tsv", ".jsonl", ".parquet", ".labels")  # a .txt or .json file may be anything


class _Row(NamedTuple):
    path: str
    label: str
    split: str | None
    where: str


class _Columns(NamedTuple):
    """The places of a table's columns that hold something other than labels."""

    file: int
    split: int | None
    group: int | None


@dataclass
class LabelsFiles:
    """What a dataset's labels files say."""

    catalog: Catalog | None = None  # None if they give no labels
    splits: dict[str, str] = field(default_factory=dict)  # by path, from files that list a split without labels
    groups: dict[str, str] = field(default_factory=dict)  # by path
    group_column: str | None = None
    marked_for_training: set[str] = field(default_factory=set)  # paths, from a file that leaves others unassigned
    header: list[str] = field(default_factory=list)  # the columns of all the files
    missing: list[SkippedFile] = field(default_factory=list)
    first_missing: dict[str, str] = field(default_factory=dict)  # by label, a picture that is named but is not there
    doubts: list[Doubt] = field(default_factory=list)
    titles: list[str] = field(default_factory=list)
    task: str | None = None


def read_labels_files(listing: Listing, options: DataOptions, named: Path | None = None) -> LabelsFiles:
    """From the `named` file, or else from every table in the listing that names pictures."""
    index = PictureIndex(listing.pictures)
    paths = [named] if named else [listing.root / name for name in listing.tables if "submission" not in name.lower()]
    opened, doubts = _open_tables(paths, index, options, is_named=bool(named))
    collector = _Collector(listing.root, index, options, LabelsFiles(doubts=doubts))
    collector.add_tables(opened, is_named=bool(named))
    found, rows = collector.found, collector.rows
    if options.group and not is_none(options.group) and found.header and not found.groups:
        raise UserError(f"--group: no labels file has a column {options.group}. {allowed(options.group, found.header)}")
    if named and not found.splits and not any(row.split for row in rows):
        found.splits = _split_lists(listing, index, named)
    if found.group_column and not options.group:
        cause = f"pictures that share a {found.group_column} stay in one split"
        found.doubts.append(Doubt(cause, {"--group none": "if they need not"}))
    found.doubts = list({str(doubt): doubt for doubt in found.doubts}.values())
    if any(row.label for row in rows):
        if not found.splits:
            rows, missing = _following_folders(rows, listing)
            found.missing += missing
        found.catalog = _catalog(listing, rows, options, found)
    return found


def _open_tables(
    paths: list[Path], index: PictureIndex, options: DataOptions, is_named: bool
) -> tuple[list[tables.Table], list[Doubt]]:
    """Those that name pictures, and doubts about the others.

    Any that may only give groups come last, when the labels are known.
    """
    opened, doubts = [], []
    for path in paths:
        is_meant = _is_meant(path, is_named)
        try:
            table = _read(path, index, is_meant)
        except UserError as error:
            if is_meant:
                raise
            doubts.append(Doubt(f"{path.name} is not used: {error}"))
            continue
        if table is None:
            if path.suffix.lower() in (".csv", ".tsv", ".jsonl") or _is_about_splits(path):
                doubts.append(Doubt(f"{path.name} names no picture, and is not used"))
        elif is_named or table.header[:3] not in _OUR_HEADERS:
            opened.append(table)
    return sorted(opened, key=lambda table: columns.may_only_give_groups(table, options)), doubts


def _is_meant(path: Path, is_named: bool) -> bool:
    """Whether it is surely a labels file, so that a fault in it is an error."""
    return is_named or path.suffix.lower() in _ALWAYS_MEANT


def _is_labelled_by(rows: Sequence[_Row], table: tables.Table, index: PictureIndex) -> bool:
    """Whether these rows already label most of the table's pictures."""
    labelled = {row.path for row in rows if row.label}
    known = sum(any(labelled.intersection(index.candidates(cell)) for cell in row) for row in table.rows if labelled)
    return 2 * known > len(table.rows)


def _is_about_splits(path: Path) -> bool:
    return bool(split_of_file(path.name)) or "split" in path.name.lower()


def _split_lists(listing: Listing, index: PictureIndex, named: Path) -> dict[str, str]:
    """Files such as test.txt still give the splits when the user has named the labels file."""
    collector = _Collector(listing.root, index, DataOptions())
    for path in (listing.root / name for name in listing.tables):
        with suppress(UserError):
            if path != named and _is_about_splits(path) and (table := _read(path, index, False)):
                collector.add_table(table)
    return collector.found.splits


def _read(path: Path, index: PictureIndex, is_meant: bool) -> tables.Table | None:
    table = open_table(path, index)
    # Any numbers could match numbered pictures, so a .txt or .json that we found ourselves needs a non-numeric match.
    is_meant = is_meant or bool(split_named(path.stem)) or "split" in path.name.lower()
    cells = (cell for row in table.rows for cell in row if is_meant or not cell.isdecimal()) if table else ()
    return table if any(map(index.candidates, cells)) else None


@dataclass
class _Collector:
    """Gathers what one table after another says."""

    root: Path
    index: PictureIndex
    options: DataOptions
    found: LabelsFiles = field(default_factory=LabelsFiles)
    rows: list[_Row] = field(default_factory=list)  # of the tables that have labels

    def add_tables(self, opened: list[tables.Table], is_named: bool) -> None:
        unclear: list[UserError] = []
        for table in opened:
            # A table of sites or patients beside the labels, such as train_features.csv beside train_labels.csv.
            may_only_give_groups = columns.may_only_give_groups(table, self.options)
            has_only_groups = may_only_give_groups and _is_labelled_by(self.rows, table, self.index)
            try:
                self.add_table(table, has_only_groups)
            except UserError as error:
                if _is_meant(table.path, is_named):
                    has_no_labels = isinstance(error, Doubt) and columns.IGNORING_THE_FILE.keys() <= error.flags.keys()
                    if not has_no_labels:
                        raise
                    unclear.append(error)  # another file may have them
                self.found.doubts.append(Doubt(f"{table.path.name} is not used: {error}"))
        if unclear and not any(row.label for row in self.rows):
            raise unclear[0]

    def add_table(self, table: tables.Table, has_only_groups: bool = False) -> None:
        """A table with a fault adds nothing."""
        before = replace(self.found, **{name: copy(value) for name, value in vars(self.found).items()})
        try:
            self._add_table(table, has_only_groups)
        except UserError:
            self.found = replace(before, header=self.found.header)
            raise

    def _add_table(self, table: tables.Table, has_only_groups: bool) -> None:
        file = columns.file_column(table, self.index, self.options)
        split = columns.split_column(table, self.options)
        relative = Path(os.path.relpath(table.path, self.root)).as_posix()
        folder = posixpath.dirname(relative)
        splits = _splits_of_rows(table, split, default=split_of_file(relative))
        group = columns.group_column(table, (file, split), self.options)
        if group is not None:
            self._set_group_column(table, table.header[group])
        self.found.header += table.header
        taken = _Columns(file, split, group)
        if has_only_groups or not columns.free_columns(table, taken):
            lists_splits = split is not None or not has_only_groups
            self._add_rows(table, taken, folder, splits, labels=None, lists_splits=lists_splits)
            return
        folders = [
            _folder_name(self.index.find(cell, folder, given))
            for cell, given in zip(table.column(file), splits, strict=True)
        ]
        labels = columns.read_labels(table, taken, folders, self.options)
        self.found.titles = self.found.titles or labels.titles
        self.found.task = self.found.task or labels.task
        _refuse_unclear_columns(table, taken, labels.titles, self.options)
        self._add_rows(table, taken, folder, splits, labels=labels.cells, lists_splits=False)

    def _set_group_column(self, table: tables.Table, title: str) -> None:
        earlier = self.found.group_column
        if earlier and letters(earlier) != letters(title):
            columns.refuse_unclear_group(table, [title, earlier])
        self.found.group_column = self.options.group or title

    def _add_rows(
        self,
        table: tables.Table,
        taken: _Columns,
        folder: str,
        splits: list[str | None],
        labels: list[str] | None,
        lists_splits: bool,
    ) -> None:
        """`folder` is the table's own. A table without `labels` gives groups and, if `lists_splits`, splits."""
        file, split, group = taken
        cells = labels or [""] * len(table.rows)
        labelled_splits = {given for given, label in zip(splits, cells, strict=True) if label}
        leaves_some_unassigned = split is not None and any(map(columns.is_unassigned, set(table.column(split))))
        rows = []
        for row, line, label, given in zip(table.rows, table.lines, cells, splits, strict=True):
            where = f"{table.path}, line {line}"
            path = self._find(row[file], folder, given, label, where)
            if path is None:
                self._add_missing(row[file], given, label, where)
                continue
            if group is not None:
                self.found.groups[path] = "" if is_missing(row[group]) else row[group].casefold()
            if leaves_some_unassigned and split is not None and split_named(row[split]) == TRAIN:
                self.found.marked_for_training.add(path)
            if labels is not None:
                if not label and self.options.task == MULTILABEL and given in labelled_splits:
                    label = SEPARATOR  # among labels that are lists, an empty cell is a picture with none of them
                rows.append(_Row(path, label, given or split_of(path), where))
            elif lists_splits and (given or leaves_some_unassigned):
                self._add_to_split(path, given or TRAIN, where)
        self.rows += rows  # only now, so that a table with a fault gives no labels

    def _find(self, cell: str, folder: str, split: str | None, label: str, where: str) -> str | None:
        """The picture that the cell names, if it is there."""
        paths = self.index.find(cell, folder, split, label)
        if len(paths) > 1:
            raise UserError(f"{where}: {cell} could be {' or '.join(paths[:2])}. Write its folder and suffix too")
        return paths[0] if paths else None

    def _add_missing(self, cell: str, split: str | None, label: str, where: str) -> None:
        if not cell:
            return
        if label and split != UNLABELLED:
            self.found.first_missing.setdefault(label, f"{cell} in {where}")
        self.found.missing.append(SkippedFile(cell, f"named in {where}, but there is no such picture"))

    def _add_to_split(self, path: str, split: str, where: str) -> None:
        other = self.found.splits.setdefault(path, split)
        require(other == split, f"{where}: {path} is listed for both {other} and {split}")


def _splits_of_rows(table: tables.Table, place: int | None, default: str | None) -> list[str | None]:
    if place is None:
        return [default] * len(table.rows)
    return [given or default for given in columns.read_splits(table, place)]


def _folder_name(paths: list[str]) -> str:
    """Of the picture that a cell names. It is empty unless there is exactly one."""
    return clean_name(posixpath.basename(posixpath.dirname(paths[0]))) if len(paths) == 1 else ""


def _refuse_unclear_columns(table: tables.Table, taken: _Columns, titles: list[str], options: DataOptions) -> None:
    """Unused columns that may give the splits or the groups. `titles` are those of the labels."""
    used = [taken.file, taken.split, *(place for place, title in enumerate(table.header) if title in titles)]
    if taken.split is None and titles and not options.split_column:
        columns.refuse_possible_split(table, used)
    if taken.group is None and not options.group:
        columns.refuse_unclear_group(table, columns.possible_groups(table, used))


def _following_folders(rows: list[_Row], listing: Listing) -> tuple[list[_Row], list[SkippedFile]]:
    """A train.csv may be older than the val and test folders that some of its pictures were moved to.

    Returns the rows with their folders' splits, and those whose picture turns out to be missing.
    """
    if any(row.split != TRAIN for row in rows):
        return rows, []
    named = Counter(map(split_of, {row.path for row in rows}))
    there = Counter(map(split_of, listing.pictures))
    kept, missing = [], []
    for row in rows:
        split = split_of(row.path)
        if split in (None, TRAIN) or 2 * named[split] > there[split]:
            kept.append(row._replace(split=split or TRAIN))
        else:  # the table hardly reaches that folder, so this is another picture of the same name
            missing.append(SkippedFile(row.path, f"{row.where} names a training picture, and this is not one"))
    return kept, missing


def _merged(earlier: _Row, row: _Row, task: str | None) -> _Row:
    """One row from two that name the same picture."""
    is_in_two_splits = bool(row.split and earlier.split and row.split != earlier.split)
    if earlier.label != row.label and task == MULTILABEL and not is_in_two_splits:  # a row for each label
        labels = joined(parts(earlier.label) + parts(row.label))
        return earlier._replace(label=labels, split=earlier.split or row.split)
    if earlier.label != row.label or is_in_two_splits:
        raise Doubt(
            f"{row.path} is {_described(earlier)}, but {_described(row)}. One of the rows may be a slip",
            {"--labels FILE": "to use one file only", **IF_SEVERAL},
        )
    return row if row.split else earlier


def _described(row: _Row) -> str:
    return f"{' and '.join(parts(row.label))} ({row.split or 'no split'}) in {row.where}"


def _catalog(listing: Listing, rows: Sequence[_Row], options: DataOptions, found: LabelsFiles) -> Catalog:
    spelling, doubts = one_spelling(row.label for row in rows)
    kept: dict[str, _Row] = {}
    for row in rows:
        if not row.label or row.split == UNLABELLED:
            continue
        row = row._replace(label=spelling[row.label])
        kept[row.path] = _merged(kept[row.path], row, options.task) if row.path in kept else row
    require(bool(kept), f"the labels file in {listing.root} gives no picture a label")
    ordered = [kept[path] for path in sorted(kept)]
    return Catalog(
        PictureFiles(str(listing.root), sorted(kept)),
        labels=[row.label for row in ordered],
        splits=[row.split or TRAIN for row in ordered],
        unlabelled=len(listing.pictures) - len(kept),
        doubts=doubts,
        task=found.task,
        label_titles=found.titles,
    )
