"""Labels, splits and groups from labels files."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nas.data import columns, tables
from nas.data.catalog import SEPARATOR, TRAIN, UNLABELLED, Catalog, PictureFiles, Skipped, clean_name, split_named
from nas.data.json_labels import read_json
from nas.data.listing import Listing
from nas.data.options import DataOptions
from nas.data.parquet import read_parquet
from nas.data.picture_index import PictureIndex, split_of
from nas.data.targets import is_missing, joined, one_spelling, parts
from nas.errors import UserError, require
from nas.tasks import MULTILABEL

# The first columns of what `nas predict` and `nas search` write.
_OUR_HEADERS = (["path", "label", "probability"], ["id", "number", "state"])
_ALWAYS_MEANT = (".csv", ".tsv", ".jsonl", ".parquet")  # a .txt or .json file may be anything


class _Row(NamedTuple):
    path: str
    label: str
    split: str | None
    group: str
    where: str


@dataclass
class LabelsFiles:
    """What a dataset's labels files say."""

    catalog: Catalog | None = None  # None if they give no labels
    splits: dict[str, str] = field(default_factory=dict)  # by path, from files that list a split without labels
    missing: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    titles: list[str] = field(default_factory=list)
    task: str | None = None


def read_labels_files(listing: Listing, options: DataOptions, named: Path | None = None) -> LabelsFiles:
    """From the `named` file, or else from every table in the listing that names pictures."""
    index, found = PictureIndex(listing.pictures), LabelsFiles()
    paths = [named] if named else [listing.root / name for name in listing.tables if "submission" not in name.lower()]
    rows: list[_Row] = []
    unclear: list[UserError] = []
    for path in paths:
        is_meant = bool(named) or path.suffix.lower() in _ALWAYS_MEANT
        try:
            table = _read(path, index, is_meant)
            if table and (named or table.header[:3] not in _OUR_HEADERS):
                rows += list(_rows(table, listing.root, index, options, found))
            elif not table and path.suffix.lower() in (".csv", ".tsv", ".jsonl"):
                found.notes.append(f"{path.name} names no picture, and is not used")
        except UserError as error:
            if is_meant and not isinstance(error, columns.NoLabelsError):
                raise
            unclear += [error] * is_meant
            found.notes.append(f"{path.name} is not used: {error}")
    if unclear and not any(row.label for row in rows):
        raise unclear[0]
    found.notes = list(dict.fromkeys(found.notes))
    if any(row.label for row in rows):
        found.catalog = _catalog(listing, rows, options, found)
    return found


def _read(path: Path, index: PictureIndex, is_meant: bool) -> tables.Table | None:
    reader = {".json": read_json, ".jsonl": read_json, ".parquet": read_parquet}.get(path.suffix.lower())
    table = reader(path) if reader else tables.read_table(path, index)
    # Any list of numbers would seem to name numbered pictures, so a file that may be anything needs more than that.
    cells = (cell for row in table.rows for cell in row if is_meant or not cell.isdecimal()) if table else ()
    return table if any(map(index.candidates, cells)) else None


def _rows(
    table: tables.Table, root: Path, index: PictureIndex, options: DataOptions, found: LabelsFiles
) -> Iterator[_Row]:
    file, split = columns.file_column(table, index, options), columns.split_column(table, options)
    relative = Path(os.path.relpath(table.path, root)).as_posix()
    folder, own_split = posixpath.dirname(relative), _split_of_table(relative)
    splits = [
        given or own_split
        for given in (columns.read_splits(table, split) if split is not None else [None] * len(table.rows))
    ]
    is_list = not columns.free_columns(table, (file, split))
    group = table.place_of(options.group, "--group") if options.group and not is_list else None
    labels = columns.Labels([""] * len(table.rows), [])
    if not is_list:
        pictures = (index.find(cell, folder, given) for cell, given in zip(table.column(file), splits, strict=True))
        folders = [
            clean_name(posixpath.basename(posixpath.dirname(paths[0]))) if len(paths) == 1 else "" for paths in pictures
        ]
        labels = columns.read_labels(table, (file, split, group), folders, options)
        found.titles, found.task = found.titles or labels.titles, found.task or labels.task
        used = [file, split, *(table.header.index(title) for title in labels.titles)]
        if group is None and (title := columns.likely_group(table, used)):
            found.notes.append(
                f"several pictures share each {title}, and may be parted between the splits, which inflates "
                f"accuracy. Pass --group {shlex.quote(title)}"
            )
    labelled_splits = {given for given, label in zip(splits, labels.cells, strict=True) if label}
    for row, line, label, given in zip(table.rows, table.lines, labels.cells, splits, strict=True):
        paths, where = index.find(row[file], folder, given, label), f"{table.path}, line {line}"
        require(
            len(paths) < 2, f"{where}: {row[file]} could be {' or '.join(paths[:2])}. Write its folder and suffix too"
        )
        if not paths:
            found.missing += [Skipped(row[file], f"named in {where}, but there is no such picture")] * bool(row[file])
        elif is_list and given:
            other = found.splits.setdefault(paths[0], given)
            require(other == given, f"{where}: {paths[0]} is listed for both {other} and {given}")
        elif not is_list:
            # Among labels that are lists, an empty cell is a picture with none of them.
            label = label or SEPARATOR * (options.task == MULTILABEL and given in labelled_splits)
            member = "" if group is None or is_missing(row[group]) else row[group]
            yield _Row(paths[0], label, given or split_of(paths[0]), member, where)


def _split_of_table(relative: str) -> str | None:
    """From its name, as in val_annotations.txt or instances_train2017.json, or else from its folder."""
    stem = posixpath.splitext(posixpath.basename(relative))[0]
    named = {split for word in re.split(r"[\W_]+", stem) if (split := split_named(word))}
    by_name = split_named(stem) or (named.pop() if len(named) == 1 else None)
    return by_name or (None if relative.startswith("..") else split_of(relative))


def _catalog(listing: Listing, rows: Sequence[_Row], options: DataOptions, found: LabelsFiles) -> Catalog:
    spelling, notes = one_spelling(row.label for row in rows)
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
            raise UserError(
                f"{row.path} is {first}, but {second}. Keep one row, choose one file with --labels, or pass --task "
                "multilabel if a picture can have several labels"
            )
        kept[row.path] = row if row.split else other
    require(bool(kept), f"the labels file in {listing.root} gives no picture a label")
    ordered = [kept[path] for path in sorted(kept)]
    return Catalog(
        PictureFiles(str(listing.root), sorted(kept)),
        labels=[row.label for row in ordered],
        splits=[row.split or TRAIN for row in ordered],
        groups=[row.group.casefold() for row in ordered] if options.group else None,
        unlabelled=len(listing.pictures) - len(kept),
        notes=notes,
        task=found.task,
        label_titles=found.titles,
    )
