"""Labels, splits and groups from labels files."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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
    index, found = PictureIndex(listing.pictures), LabelsFiles()
    paths = [named] if named else [listing.root / name for name in listing.tables if "submission" not in name.lower()]
    rows: list[_Row] = []
    unclear: list[UserError] = []
    for path, table in _tables(paths, index, options, bool(named), found):
        # A table of sites or patients beside the labels, such as train_features.csv beside train_labels.csv.
        has_only_groups = columns.may_only_give_groups(table, options) and _is_labelled_by(rows, table, index)
        try:
            rows += _rows(table, listing.root, index, options, found, has_only_groups)
        except UserError as error:
            is_meant = bool(named) or path.suffix.lower() in _ALWAYS_MEANT
            has_no_labels = isinstance(error, Doubt) and columns.IGNORING_THE_FILE.keys() <= error.flags.keys()
            if is_meant and not has_no_labels:  # another file may have them
                raise
            if is_meant:
                unclear.append(error)
            found.doubts.append(Doubt(f"{path.name} is not used: {error}"))
    if unclear and not any(row.label for row in rows):
        raise unclear[0]
    if options.group and not is_none(options.group) and found.header and not found.groups:
        raise UserError(f"--group: no labels file has a column {options.group}. {allowed(options.group, found.header)}")
    if named and not found.splits and not any(row.split for row in rows):
        found.splits = _split_lists(listing, index, named)
    if found.group_column and not options.group:
        cause = f"pictures that share a {found.group_column} stay in one split"
        found.doubts.append(Doubt(cause, {"--group none": "if they need not"}))
    found.doubts = list({str(doubt): doubt for doubt in found.doubts}.values())
    if any(row.label for row in rows):
        found.catalog = _catalog(listing, _following_folders(rows, listing, found), options, found)
    return found


def _tables(
    paths: list[Path], index: PictureIndex, options: DataOptions, is_named: bool, found: LabelsFiles
) -> list[tuple[Path, tables.Table]]:
    """Those that name pictures. Any that may only give groups come last, when the labels are known."""
    read = []
    for path in paths:
        is_meant = is_named or path.suffix.lower() in _ALWAYS_MEANT
        try:
            table = _read(path, index, is_meant)
        except UserError as error:
            if is_meant:
                raise
            found.doubts.append(Doubt(f"{path.name} is not used: {error}"))
            continue
        if table and (is_named or table.header[:3] not in _OUR_HEADERS):
            read.append((path, table))
        elif not table and (path.suffix.lower() in (".csv", ".tsv", ".jsonl") or _is_about_splits(path)):
            found.doubts.append(Doubt(f"{path.name} names no picture, and is not used"))
    return sorted(read, key=lambda pair: columns.may_only_give_groups(pair[1], options))


def _is_labelled_by(rows: Sequence[_Row], table: tables.Table, index: PictureIndex) -> bool:
    """Whether these rows already label most of the table's pictures."""
    labelled = {row.path for row in rows if row.label}
    known = sum(any(labelled.intersection(index.candidates(cell)) for cell in row) for row in table.rows if labelled)
    return 2 * known > len(table.rows)


def _is_about_splits(path: Path) -> bool:
    return bool(split_of_file(path.name)) or "split" in path.name.lower()


def _split_lists(listing: Listing, index: PictureIndex, named: Path) -> dict[str, str]:
    """Files such as test.txt still give the splits when the user has named the labels file."""
    found = LabelsFiles()
    for path in (listing.root / name for name in listing.tables):
        with suppress(UserError):
            if path != named and _is_about_splits(path) and (table := _read(path, index, False)):
                _rows(table, listing.root, index, DataOptions(), found)
    return found.splits


def _read(path: Path, index: PictureIndex, is_meant: bool) -> tables.Table | None:
    table = open_table(path, index)
    # Any numbers could match numbered pictures, so a .txt or .json that we found ourselves needs a non-numeric match.
    is_meant = is_meant or bool(split_named(path.stem)) or "split" in path.name.lower()
    cells = (cell for row in table.rows for cell in row if is_meant or not cell.isdecimal()) if table else ()
    return table if any(map(index.candidates, cells)) else None


def _rows(
    table: tables.Table,
    root: Path,
    index: PictureIndex,
    options: DataOptions,
    found: LabelsFiles,
    has_only_groups: bool = False,
) -> list[_Row]:
    """Its labelled rows. Whatever else it says is added to `found`."""
    file, split = columns.file_column(table, index, options), columns.split_column(table, options)
    relative = Path(os.path.relpath(table.path, root)).as_posix()
    folder, own_split = posixpath.dirname(relative), split_of_file(relative)
    splits = [
        given or own_split
        for given in (columns.read_splits(table, split) if split is not None else [None] * len(table.rows))
    ]
    group = columns.group_column(table, (file, split), options)
    if group is not None:
        title, earlier = table.header[group], found.group_column
        if earlier and letters(earlier) != letters(title):
            columns.refuse_unclear_group(table, [title, earlier])
        found.group_column = options.group or title
    is_list = has_only_groups or not columns.free_columns(table, (file, split, group))
    found.header += table.header
    labels = columns.Labels([""] * len(table.rows), [])
    if not is_list:
        pictures = (index.find(cell, folder, given) for cell, given in zip(table.column(file), splits, strict=True))
        folders = [
            clean_name(posixpath.basename(posixpath.dirname(paths[0]))) if len(paths) == 1 else "" for paths in pictures
        ]
        labels = columns.read_labels(table, (file, split, group), folders, options)
        found.titles, found.task = found.titles or labels.titles, found.task or labels.task
        used = [file, split, *(place for place, title in enumerate(table.header) if title in labels.titles)]
        if split is None and labels.titles and not options.split_column:
            columns.refuse_possible_split(table, used)
        if group is None and not options.group:
            columns.refuse_unclear_group(table, columns.possible_groups(table, used))
    labelled_splits = {given for given, label in zip(splits, labels.cells, strict=True) if label}
    leaves_some_unassigned = split is not None and any(map(columns.is_unassigned, set(table.column(split))))
    rows = []
    for row, line, label, given in zip(table.rows, table.lines, labels.cells, splits, strict=True):
        paths, where = index.find(row[file], folder, given, label), f"{table.path}, line {line}"
        require(
            len(paths) < 2, f"{where}: {row[file]} could be {' or '.join(paths[:2])}. Write its folder and suffix too"
        )
        if paths and group is not None:
            found.groups[paths[0]] = "" if is_missing(row[group]) else row[group].casefold()
        if paths and leaves_some_unassigned and split is not None and split_named(row[split]) == TRAIN:
            found.marked_for_training.add(paths[0])
        if not paths:
            if row[file] and label and given != UNLABELLED:
                found.first_missing.setdefault(label, f"{row[file]} in {where}")
            found.missing += [SkippedFile(row[file], f"named in {where}, but there is no such picture")] * bool(
                row[file]
            )
        elif is_list and has_only_groups and split is None:
            continue
        elif is_list and (given or leaves_some_unassigned):
            given = given or TRAIN
            other = found.splits.setdefault(paths[0], given)
            require(other == given, f"{where}: {paths[0]} is listed for both {other} and {given}")
        elif not is_list:
            # Among labels that are lists, an empty cell is a picture with none of them.
            label = label or SEPARATOR * (options.task == MULTILABEL and given in labelled_splits)
            rows.append(_Row(paths[0], label, given or split_of(paths[0]), where))
    return rows


def _following_folders(rows: list[_Row], listing: Listing, found: LabelsFiles) -> list[_Row]:
    """A train.csv may be older than the val and test folders that some of its pictures were moved to."""
    if found.splits or any(row.split != TRAIN for row in rows):
        return rows
    named, there = Counter(map(split_of, {row.path for row in rows})), Counter(map(split_of, listing.pictures))
    kept = []
    for row in rows:
        split = split_of(row.path)
        if split in (None, TRAIN) or 2 * named[split] > there[split]:
            kept.append(row._replace(split=split or TRAIN))
        else:  # the table hardly reaches that folder, so this is another picture of the same name
            found.missing.append(SkippedFile(row.path, f"{row.where} names a training picture, and this is not one"))
    return kept


def _catalog(listing: Listing, rows: Sequence[_Row], options: DataOptions, found: LabelsFiles) -> Catalog:
    spelling, doubts = one_spelling(row.label for row in rows)
    kept: dict[str, _Row] = {}
    for row in rows:
        if not row.label or row.split == UNLABELLED:
            continue
        row = row._replace(label=spelling[row.label])
        other = kept.setdefault(row.path, row)
        if other.label != row.label and options.task == MULTILABEL:  # a row for each label
            row = other = other._replace(label=joined(parts(other.label) + parts(row.label)))
        if other.label != row.label or (row.split and other.split and row.split != other.split):
            first, second = (
                f"{' and '.join(parts(r.label))} ({r.split or 'no split'}) in {r.where}" for r in (other, row)
            )
            raise Doubt(
                f"{row.path} is {first}, but {second}. One of the rows may be a slip",
                {"--labels FILE": "to use one file only", **IF_SEVERAL},
            )
        kept[row.path] = row if row.split else other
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
