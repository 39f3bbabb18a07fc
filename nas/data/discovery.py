"""From whatever the user points at to a Catalog."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from nas.data import archives, arrays
from nas.data.catalog import SPLITS, Catalog, concatenate, split_named
from nas.data.folders import read_folders
from nas.data.labels import read_labels_files
from nas.data.listing import Listing, list_folder
from nas.data.options import DataOptions
from nas.errors import UserError, require

# A path or "demo"; (pictures, labels); a mapping with the keys of an .npz; a torch Dataset; or a
# mapping from train, validation and test to any of those.
DataSource = Any
_LABEL_FOLDERS = ("labels", "annotations", "metadata", "meta", "csv", "splits")
_DEMO = Path(__file__).parent / "demo" / "fashion-mnist.npz"


def source_name(source: DataSource) -> str:
    return str(source) if isinstance(source, str | PathLike) else f"<{type(source).__name__}>"


def discover(source: DataSource, options: DataOptions, classes: Collection[str] = ()) -> Catalog:
    if isinstance(source, str | PathLike):
        catalog = _read_path(_DEMO if source == "demo" else Path(source).expanduser().resolve(), options, classes)
    elif isinstance(source, Mapping) and source and all(split_named(str(key)) in SPLITS for key in source):
        catalog = _read_splits(source, options, classes)
    elif isinstance(source, Mapping):
        catalog = arrays.read_arrays(source)
    elif isinstance(source, tuple) and len(source) == 2:
        catalog = arrays.read_arrays({"images": source[0], "labels": source[1]})
    elif hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        catalog = arrays.read_dataset(source)
    else:
        raise UserError(
            f"cannot read a {type(source).__name__}. Give a path, (pictures, labels), or a map-style Dataset"
        )
    require(not options.group or catalog.groups is not None, "--group names a column, so it needs a labels file")
    return catalog


def _read_splits(sources: Mapping[str, DataSource], options: DataOptions, classes: Collection[str]) -> Catalog:
    by_split = {str(split_named(key)): source for key, source in sources.items() if source is not None}
    require(
        len(by_split) == sum(source is not None for source in sources.values()),
        f"two of {list(sources)} name one split",
    )
    if all(isinstance(source, tuple) and len(source) == 2 for source in by_split.values()):
        # Together, so that one rule decides whether all the pixels are in 0..1 or 0..255.
        roles = enumerate(("images", "labels"))
        return arrays.read_arrays({f"{split}_{role}": pair[n] for n, role in roles for split, pair in by_split.items()})
    return concatenate({split: discover(source, options, classes) for split, source in by_split.items()})


def _read_path(path: Path, options: DataOptions, classes: Collection[str]) -> Catalog:
    require(path.exists(), f"{path} does not exist. DATA is a folder, a labels file, an .npz, a zip or tar, or `demo`")
    name = path.name.lower()
    if path.is_dir():
        return _read_folder(path, options, classes)
    if name.endswith((".csv", ".tsv", ".txt")):
        return _read_labels_file(path, options, classes)
    if name.endswith(".npz"):
        return arrays.read_npz_folder(archives.unpack(path, options.cache), path)
    if name.endswith(archives.SUFFIXES):
        return _read_folder(archives.unpack(path, options.cache), options, classes)
    raise UserError(f"{path} is not a folder, a labels file (save it as CSV), an .npz, a zip or a tar")


def _read_folder(root: Path, options: DataOptions, classes: Collection[str]) -> Catalog:
    listing = list_folder(root)
    if not listing.pictures and len(listing.arrays) == 1:
        return _read_path(root / listing.arrays[0], options, classes)
    hint = f" Name one of its .npz files: {', '.join(listing.arrays[:5])}" if listing.arrays else ""
    require(bool(listing.pictures), f"there are no pictures in {root}.{hint}")
    catalog = _read_listing(listing, options, classes)
    catalog.ignored = listing.ignored
    return catalog


def _read_listing(listing: Listing, options: DataOptions, classes: Collection[str]) -> Catalog:
    if options.layout in ("folders", "classes", "splits"):
        return read_folders(listing, options, classes)
    named = _labels_path(listing.root, Path(options.labels)) if options.labels else None
    by_table = read_labels_files(listing, options, named) if named or listing.tables else None
    if named or options.layout == "labels" or options.label_column or options.file_column:
        if by_table is None:
            raise UserError(f"{named or 'no labels file'} names {'no' if named else 'a'} picture under {listing.root}")
        return by_table
    if by_table is None:
        catalog = read_folders(listing, options, classes)
        catalog.notes += [f"{name} names no picture, so folders give the classes" for name in listing.tables[:1]]
        return catalog
    try:
        by_folder = read_folders(listing, options, classes)
    except UserError:
        return by_table
    if len(set(by_folder.labels)) > 1:
        _compare(by_table, by_folder)
    return by_table


def _compare(by_table: Catalog, by_folder: Catalog) -> None:
    """Both a labels file and folders offer classes."""
    require(
        2 * len(by_table.labels) >= len(by_folder.labels),
        f"a labels file covers {len(by_table.labels):,} pictures, and class folders cover {len(by_folder.labels):,}. "
        "Pass --layout labels to use the file, or --layout folders to use the folders",
    )
    folder_of = {by_folder.pictures.name(index): label for index, label in enumerate(by_folder.labels)}
    pairs = {(folder_of.get(by_table.pictures.name(index)), label) for index, label in enumerate(by_table.labels)}
    if len(pairs) > len({folder for folder, _ in pairs}):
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
