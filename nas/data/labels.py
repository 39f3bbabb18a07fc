"""Labels, splits and groups from labels files."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nas.data import tables
from nas.data.catalog import TRAIN, UNLABELLED, Catalog, PictureFiles, Skipped, clean_name, split_named
from nas.data.listing import Listing
from nas.data.options import DataOptions
from nas.data.picture_index import PictureIndex, split_of
from nas.errors import UserError, require

_PREDICTIONS = ["path", "label", "probability"]  # what `nas predict` writes


class _Row(NamedTuple):
    path: str
    label: str
    split: str | None
    group: str
    where: str


def read_labels_files(listing: Listing, options: DataOptions, named: Path | None = None) -> Catalog | None:
    """From the `named` file, or else from every table in the listing that names pictures. None if there is none."""
    index = PictureIndex(listing.pictures)
    paths = [named] if named else [listing.root / name for name in listing.tables if "submission" not in name.lower()]
    found = [table for path in paths if (table := tables.read_table(path, index))]
    found = [table for table in found if named or table.header != _PREDICTIONS]
    if not found:
        return None
    rows: list[_Row] = []
    missing: list[Skipped] = []
    unclear: list[tuple[tables.Table, tables.NoLabelsError]] = []
    for table in found:
        try:
            rows += _rows(table, listing.root, index, options, missing)
        except tables.NoLabelsError as error:
            unclear.append((table, error))
    if unclear and not rows:
        raise unclear[0][1]
    catalog = _catalog(listing, rows, options)
    catalog.missing = missing
    catalog.notes += [f"{table.path} has no clear label column and is not used" for table, _ in unclear]
    return catalog


def _rows(
    table: tables.Table, root: Path, index: PictureIndex, options: DataOptions, missing: list[Skipped]
) -> Iterator[_Row]:
    file, split = tables.file_column(table, index, options), tables.split_column(table, options)
    group = table.place_of(options.group, "--group") if options.group else None
    relative = Path(os.path.relpath(table.path, root)).as_posix()
    own_split = split_named(table.path.stem) or (None if relative.startswith("..") else split_of(relative))
    splits = tables.read_splits(table, split) if split is not None else [None] * len(table.rows)
    pictures = [
        index.find(cell, posixpath.dirname(relative), given or own_split) if cell else []
        for cell, given in zip(table.column(file), splits, strict=True)
    ]
    folders = [clean_name(posixpath.basename(posixpath.dirname(paths[0]))) if paths else "" for paths in pictures]
    labels = tables.read_labels(table, (file, split, group), folders, options)
    for row, line, paths, label, given in zip(table.rows, table.lines, pictures, labels, splits, strict=True):
        where = f"{table.path}, line {line}"
        if len(paths) > 1:
            paths = [path for path in paths if label in map(clean_name, path.split("/")[:-1])] or paths
        require(
            len(paths) < 2, f"{where}: {row[file]} could be {' or '.join(paths[:2])}. Write its folder and suffix too"
        )
        if paths:
            yield _Row(
                paths[0], label, given or own_split or split_of(paths[0]), "" if group is None else row[group], where
            )
        elif row[file]:
            missing.append(Skipped(row[file], f"named in {where}, but there is no such picture"))


def _catalog(listing: Listing, rows: Sequence[_Row], options: DataOptions) -> Catalog:
    spelling, notes = _one_spelling([row.label for row in rows])
    kept: dict[str, _Row] = {}
    for row in rows:
        if not row.label or row.split == UNLABELLED:
            continue
        row = row._replace(label=spelling[row.label])
        other = kept.setdefault(row.path, row)
        if other.label != row.label or (row.split and other.split and row.split != other.split):
            raise UserError(
                f"{row.path} is {other.label} ({other.split or 'no split'}) in {other.where}, but {row.label} "
                f"({row.split or 'no split'}) in {row.where}. Keep one row, or choose one file with --labels"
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
    )


def _one_spelling(labels: list[str]) -> tuple[dict[str, str], list[str]]:
    """Merge `Cat` and `cat` under the commoner spelling. One-letter labels keep their case: `A` is not `a`."""
    commonest: dict[str, str] = {}
    spelling = {
        label: commonest.setdefault(" ".join(label.casefold().split()) if len(label) > 1 else label, label)
        for label, _ in Counter(labels).most_common()
    }
    return spelling, [f"the label {odd!r} is read as {usual!r}" for odd, usual in spelling.items() if odd != usual][:5]
