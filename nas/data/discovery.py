"""From whatever the user points at to a Catalog."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from nas.common.errors import UserError, require
from nas.common.progress import counted
from nas.data.catalog import SPLITS, TRAIN, UNLABELLED, Catalog, PictureFiles, Skipped, concatenate, split_named
from nas.data.labels.files import read_labels_files
from nas.data.labels.targets import with_task
from nas.data.options import DataOptions
from nas.data.sources import archives, arrays
from nas.data.sources.folders import prefixed_splits, read_folders
from nas.data.sources.listing import Listing, list_folder, set_masks_aside
from nas.data.sources.parquet import holds_pictures, unpack_parquet
from nas.data.sources.picture_index import split_of
from nas.data.sources.tables import LIST_SUFFIXES

# A path or "demo"; (pictures, labels); a mapping with the keys of an .npz; a torch Dataset; or a
# mapping from train, validation and test to any of those.
DataSource = Any
_LABEL_FOLDERS = ("labels", "annotations", "metadata", "meta", "csv", "splits")
_KINDS = "a folder, a labels file, a Parquet, .npz or .npy file, a zip or a tar"
_DEMO = Path(__file__).parent / "demo" / "fashion-mnist.npz"


def source_name(source: DataSource) -> str:
    return str(source) if isinstance(source, str | PathLike) else f"<{type(source).__name__}>"


def discover(source: DataSource, options: DataOptions, classes: Collection[str] = ()) -> Catalog:
    """`classes` are a trained model's, when there is one."""
    catalog = with_task(_read(source, options, classes), options.task)
    has_groups = catalog.groups is not None or (options.group or "none").lower() == "none"
    require(has_groups, "--group names a column, so it needs a labels file")
    catalog.source = source_name(source)
    return catalog


def _read(source: DataSource, options: DataOptions, classes: Collection[str]) -> Catalog:
    if isinstance(source, str | PathLike):
        return _read_path(_DEMO if source == "demo" else Path(source).expanduser().resolve(), options, classes)
    if isinstance(source, Mapping) and source and all(split_named(str(key)) in SPLITS for key in source):
        return _read_splits(source, options, classes)
    if isinstance(source, Mapping):
        return arrays.read_arrays(source, options.task)
    if isinstance(source, tuple) and len(source) == 2:
        return arrays.read_arrays({"images": source[0], "labels": source[1]}, options.task)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        return arrays.read_dataset(source, options.task)
    raise UserError(f"cannot read a {type(source).__name__}. Give a path, (pictures, labels), or a map-style Dataset")


def _read_splits(sources: Mapping[str, DataSource], options: DataOptions, classes: Collection[str]) -> Catalog:
    by_split = {str(split_named(key)): source for key, source in sources.items() if source is not None}
    require(
        len(by_split) == sum(source is not None for source in sources.values()),
        f"two of {list(sources)} name one split",
    )
    if all(isinstance(source, tuple) and len(source) == 2 for source in by_split.values()):
        # Together, so that one rule decides whether all the pixels are in 0..1 or 0..255.
        roles = enumerate(("images", "labels"))
        keys = {f"{split}_{role}": pair[n] for n, role in roles for split, pair in by_split.items()}
        return arrays.read_arrays(keys, options.task)
    return concatenate({split: _read(source, options, classes) for split, source in by_split.items()})


def _read_path(path: Path, options: DataOptions, classes: Collection[str]) -> Catalog:
    require(path.exists(), f"{path} does not exist. DATA is {_KINDS}, or `demo`")
    name = path.name.lower()
    if path.is_dir():
        return _read_folder(path, options, classes)
    if name.endswith(".parquet") and holds_pictures(path):
        return _read_parquet(path.parent, [path.name], options, classes)
    if name.endswith((".csv", ".tsv", ".json", ".jsonl", ".parquet", *LIST_SUFFIXES)):
        return _read_labels_file(path, options, classes)
    if name.endswith(".npy"):
        return arrays.read_npy_folder(path.parent, path.parent, options.task)
    if name.endswith(".npz"):
        return arrays.read_npy_folder(archives.unpack(path, options.cache), path, options.task)
    if name.endswith(archives.SUFFIXES):
        return _read_folder(archives.unpack(path, options.cache), options, classes)
    raise UserError(f"{path} is not {_KINDS}. Save a spreadsheet as CSV")


def _read_folder(root: Path, options: DataOptions, classes: Collection[str]) -> Catalog:
    listing = list_folder(root)
    if shards := [name for name in listing.tables if name.lower().endswith(".parquet") and holds_pictures(root / name)]:
        return _read_parquet(root, shards, options, classes)
    if len(folders := {(root / name).parent for name in listing.stacks}) == 1 and arrays.holds_a_dataset(
        listing.stacks
    ):
        return arrays.read_npy_folder(folder := folders.pop(), folder, options.task)
    if not listing.pictures and len(listing.arrays) == 1:
        return _read_path(root / listing.arrays[0], options, classes)
    hint = f" Name one of its .npz files: {', '.join(listing.arrays[:5])}" if listing.arrays else ""
    require(bool(listing.pictures), f"there are no pictures in {root}.{hint}")
    set_masks_aside(listing)
    catalog = _read_listing(listing, options, classes)
    catalog.ignored = listing.ignored
    catalog.left_out = [Skipped(str(root / path), "it is named as another picture's mask") for path in listing.masks]
    return catalog


def _read_parquet(root: Path, names: list[str], options: DataOptions, classes: Collection[str]) -> Catalog:
    return _read_folder(unpack_parquet(root, names, options.cache), replace(options, layout="labels"), classes)


def _read_listing(listing: Listing, options: DataOptions, classes: Collection[str]) -> Catalog:
    if options.layout in ("folders", "classes", "splits") or not (
        listing.tables or options.labels or options.layout == "labels"
    ):
        require(
            not options.label_column or options.layout != "auto",
            "--label-column needs a labels file, and there is none",
        )
        return read_folders(listing, options, classes)
    named = _labels_path(listing.root, Path(options.labels)) if options.labels else None
    files = read_labels_files(listing, options, named)
    is_chosen = bool(named or options.layout == "labels" or options.label_column or options.file_column)
    if files.catalog is None:
        require(
            not is_chosen or bool(files.splits and _by_folder(listing, options, classes)),
            f"{named or 'no labels file'} labels {'no' if named else 'a'} picture under {listing.root}. It "
            "needs a column of file names and a column of labels",
        )
        catalog = read_folders(listing, options, classes)
    else:
        catalog = files.catalog
        if not (named or options.layout == "labels") and (by_folder := _by_folder(listing, options, classes)):
            catalog = _with_other_splits(catalog, by_folder)
            if not is_chosen and len(set(by_folder.labels)) > 1:
                _compare(catalog, by_folder)
        catalog = _with_prefixed_splits(catalog, listing)
    catalog = _with_listed_splits(catalog, files.splits)
    groups = [files.groups.get(path, "") for path in _paths(catalog)] if files.groups else None
    return replace(
        catalog,
        groups=groups,
        group_column=files.group_column,
        missing=files.missing,
        notes=catalog.notes + files.notes,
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
        f"the column {' and '.join(by_table.label_titles)} labels the {min(by_table.splits)} pictures with numbers, "
        f"where the folders have names such as {min(folder_labels, default='')}. Write the names in it, or pass "
        "--layout folders",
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
    notes = (
        [f"{counted(number, 'picture is', 'pictures are')} in no split's list, and so left out"]
        if (number := splits.count(UNLABELLED))
        else []
    )
    labels = [label * (split != UNLABELLED) for label, split in zip(catalog.labels, splits, strict=True)]
    return replace(catalog, labels=labels, splits=splits, notes=catalog.notes + notes)


def _compare(by_table: Catalog, by_folder: Catalog) -> None:
    """Both a labels file and folders offer classes."""
    require(
        2 * len(by_table.labels) >= len(by_folder.labels),
        f"a labels file covers {len(by_table.labels):,} pictures, and class folders cover {len(by_folder.labels):,}. "
        "Pass --layout labels to use the file, or --layout folders to use the folders",
    )
    folder_of = {by_folder.pictures.name(index): label for index, label in enumerate(by_folder.labels)}
    pairs = {(folder_of.get(by_table.pictures.name(index)), label) for index, label in enumerate(by_table.labels)}
    pairs = {pair for pair in pairs if pair[0] is not None}
    if by_table.task is None and len(pairs) > len({folder for folder, _ in pairs}):
        by_table.notes.append("the labels file and the folder names disagree, and the file is used. See --layout")


def _labels_path(root: Path, labels: Path) -> Path:
    found = next((path for path in (root / labels, labels.expanduser()) if path.is_file()), None)
    if found is None:
        raise UserError(f"--labels {labels}: there is no such file, here or in {root}")
    return found.resolve()


def _read_labels_file(path: Path, options: DataOptions, classes: Collection[str]) -> Catalog:
    """Its pictures are in or below its folder or, as with annotations/labels.csv, beside that."""
    beside = path.parent.name.lower() in _LABEL_FOLDERS or b"../" in path.read_bytes().replace(b"\\", b"/")
    return _read_folder(
        path.parent.parent if beside else path.parent, replace(options, labels=path, layout="labels"), classes
    )
