"""Whether a folder's labels and splits come from its tables, from the names of its folders, or from both."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nas.common.errors import UserError, require
from nas.common.progress import counted
from nas.data.catalog import TRAIN, UNLABELLED, Catalog, PictureFiles
from nas.data.doubt import Doubt
from nas.data.labels.columns import IGNORING_THE_FILE
from nas.data.labels.files import LabelsFiles, read_labels_files
from nas.data.labels.folders import prefixed_splits, read_folders
from nas.data.labels.targets import is_missing
from nas.data.options import DataOptions
from nas.data.sources.listing import Listing
from nas.data.sources.picture_index import split_of
from nas.runs.data_record import SkippedFile

_MOSTLY = 0.8  # of the pictures have their folder's usual label, if the folders are classes under other names


def label_listing(listing: Listing, options: DataOptions, classes: Collection[str]) -> Catalog:
    if listing.needs_table:
        options = replace(options, layout="labels", labels=listing.named_table or options.labels)
    masks = [SkippedFile(str(listing.root / path), "it is named as another picture's mask") for path in listing.masks]
    return replace(_read_listing(listing, options, classes), ignored=listing.ignored, left_out=masks)


def _read_listing(listing: Listing, options: DataOptions, classes: Collection[str]) -> Catalog:
    may_have_labels_file = listing.tables or options.labels or options.layout == "labels"
    if options.layout in ("folders", "classes", "splits") or not may_have_labels_file:
        require(
            not options.label_column or options.layout != "auto",
            "--label-column needs a labels file, and there is none",
        )
        return read_folders(listing, options, classes)
    named = _labels_path(listing.root, Path(options.labels)) if options.labels else None
    files = read_labels_files(listing, options, named)
    is_file_chosen = bool(named) or options.layout == "labels"
    is_column_chosen = bool(options.label_column or options.file_column)
    if files.catalog is None:
        if is_file_chosen or is_column_chosen:
            cause = f"{named} labels no picture" if named else "no labels file labels a picture"
            require(
                bool(files.splits and _by_folder(listing, options, classes)),
                f"{cause} under {listing.root}. It needs a column of file names and a column of labels",
            )
        return _completed(read_folders(listing, options, classes), files)
    catalog = files.catalog
    if not is_file_chosen and (by_folder := _by_folder(listing, options, classes)):
        catalog = _with_other_splits(catalog, by_folder)
        if not is_column_chosen and len(set(by_folder.labels)) > 1:
            _compare(catalog, by_folder)
    return _completed(_with_prefixed_splits(catalog, listing), files)


def _completed(catalog: Catalog, files: LabelsFiles) -> Catalog:
    """With all that the labels files say besides the labels."""
    catalog = _with_listed_splits(catalog, files.splits)
    groups = [files.groups.get(path, "") for path in _paths(catalog)] if files.groups else None
    return replace(
        catalog,
        groups=groups,
        group_column=files.group_column,
        marked_for_training=[path in files.marked_for_training for path in _paths(catalog)],
        missing=files.missing,
        first_missing=files.first_missing,
        doubts=catalog.doubts + files.doubts,
    )


def _by_folder(listing: Listing, options: DataOptions, classes: Collection[str]) -> Catalog | None:
    with suppress(UserError):
        return read_folders(listing, options, classes)
    return None


def _paths(catalog: Catalog) -> Sequence[str]:
    assert isinstance(catalog.pictures, PictureFiles)
    return catalog.pictures.paths


def _with_other_splits(by_table: Catalog, by_folder: Catalog) -> Catalog:
    """A split's folder that no labels file reaches is labelled by its class folders, if they are the same classes."""
    lacks_training = TRAIN not in by_table.splits and TRAIN in by_folder.splits
    reached = {*map(split_of, _paths(by_table)), *([] if lacks_training else [None])}
    others = [index for index, path in enumerate(_paths(by_folder)) if split_of(path) not in reached]
    shared = {by_folder.labels[index].casefold() for index in others} & set(map(str.casefold, by_table.labels))
    folder_labels = {by_folder.labels[index] for index in others}
    require(
        bool(shared) or not (others and all(map(str.isdecimal, by_table.labels)) and lacks_training),
        Doubt(
            f"the column {' and '.join(by_table.label_titles)} labels the {min(by_table.splits)} pictures with "
            f"numbers, where the folders have names such as {min(folder_labels, default='')}",
            IGNORING_THE_FILE,
        ),
    )
    if not (shared or lacks_training):  # there the classes are compared later, which reports any difference
        return by_table
    paths = [*_paths(by_table), *(_paths(by_folder)[index] for index in others)]
    return replace(
        by_table,
        pictures=PictureFiles(str(by_table.pictures.origin), paths),
        labels=by_table.labels + [by_folder.labels[index] for index in others],
        splits=by_table.splits + [by_folder.splits[index] for index in others],
        unlabelled=by_table.unlabelled - len(others),
    )


def _with_prefixed_splits(catalog: Catalog, listing: Listing) -> Catalog:
    """Folders such as cars_train and cars_test give the splits, unless the labels files have."""
    meaning = prefixed_splits({name for path in listing.pictures for name in path.split("/")[:-1]})
    if not meaning or set(catalog.splits) != {TRAIN}:
        return catalog
    splits = [
        next((meaning[name][0] for name in path.split("/") if name in meaning), TRAIN) for path in _paths(catalog)
    ]
    return replace(catalog, splits=splits)


def _with_listed_splits(catalog: Catalog, listed: Mapping[str, str]) -> Catalog:
    """Once there is a list of the training pictures, one that is in no list is left out."""
    if not listed:
        return catalog
    has_training_list = TRAIN in listed.values()
    splits = [
        listed.get(path, UNLABELLED if has_training_list and not split_of(path) else own)
        for path, own in zip(_paths(catalog), catalog.splits, strict=True)
    ]
    labels = ["" if split == UNLABELLED else label for label, split in zip(catalog.labels, splits, strict=True)]
    doubts = list(catalog.doubts)
    if unlisted := splits.count(UNLABELLED):
        doubts.append(Doubt(f"{counted(unlisted, 'picture is', 'pictures are')} in no split's list, and so left out"))
    return replace(catalog, labels=labels, splits=splits, doubts=doubts)


def _compare(by_table: Catalog, by_folder: Catalog) -> None:
    """Both a labels file and folders offer classes."""
    require(
        2 * len(by_table.labels) >= len(by_folder.labels),
        Doubt(
            f"a labels file covers {len(by_table.labels):,} pictures, and class folders {len(by_folder.labels):,}",
            {"--layout labels": "to use the file", **IGNORING_THE_FILE},
        ),
    )
    folder_of = {by_folder.pictures.name(index): label for index, label in enumerate(by_folder.labels)}
    pairs = [(folder_of.get(by_table.pictures.name(index)), label) for index, label in enumerate(by_table.labels)]
    known = Counter((folder, label) for folder, label in pairs if folder is not None and not is_missing(label))
    if by_table.task is None and (odd := _disagreement(known)):
        picture = by_table.pictures.name(pairs.index(odd))
        raise Doubt(
            f"the labels file and the folders disagree: {picture} is labelled {odd[1]}",
            {"--layout labels": "to use the file", **IGNORING_THE_FILE},
        )


def _disagreement(pairs: Counter[tuple[str, str]]) -> tuple[str, str] | None:
    """A folder and a label that do not belong together. Folders such as batches are no classes, and so have none."""
    labels = {label.casefold() for _, label in pairs}
    usual = {folder: label for (folder, label), _ in reversed(pairs.most_common())}
    if all(folder.casefold() in labels for folder in usual):
        return next(((folder, label) for folder, label in pairs if folder.casefold() != label.casefold()), None)
    agreeing = sum(pairs[pair] for pair in usual.items())
    stand_for_classes = len(set(usual.values())) == len(usual) and agreeing >= _MOSTLY * pairs.total()
    return next((pair for pair in pairs if stand_for_classes and usual[pair[0]] != pair[1]), None)


def _labels_path(root: Path, labels: Path) -> Path:
    found = next((path for path in (root / labels, labels.expanduser()) if path.is_file()), None)
    if found is None:
        raise UserError(f"--labels {labels}: there is no such file, here or in {root}")
    return found.resolve()
