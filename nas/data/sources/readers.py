"""Choosing the reader for a source. A reader finds pictures and cells, and leaves their meaning to `labels/`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from nas.common.errors import UserError, require
from nas.data.sources import archives, arrays
from nas.data.sources.json_labels import read_json
from nas.data.sources.listing import Listing, list_folder, set_masks_aside
from nas.data.sources.parquet import holds_pictures, read_parquet, unpack_parquet
from nas.data.sources.picture_index import PictureIndex
from nas.data.sources.tables import LIST_SUFFIXES, Table, read_table

Rows = Listing | arrays.Arrays  # picture files with any tables beside them, or pictures with a row of labels each
Reader = Callable[[Path, Path], Rows]  # it takes the source, and the cache in which it may unpack that
_LABEL_FOLDERS = ("labels", "annotations", "metadata", "meta", "csv", "splits")
_KINDS = "a folder, a labels file, a Parquet, .npz or .npy file, a zip or a tar"
_DEMO = Path(__file__).parents[1] / "demo" / "fashion-mnist.npz"


def read(source: Any, cache: Path) -> Rows:
    if isinstance(source, str | PathLike):
        path = _DEMO if source == "demo" else Path(source).expanduser().resolve()
        require(path.exists(), f"{path} does not exist. DATA is {_KINDS}, or `demo`")
        readers = [reader for suffix, reader in READERS.items() if path.name.lower().endswith(suffix)]
        require(path.is_dir() or bool(readers), f"{path} is not {_KINDS}. Save a spreadsheet as CSV")
        return (_folder if path.is_dir() else readers[0])(path, cache)
    if isinstance(source, Mapping):
        return arrays.read_arrays(source)
    if isinstance(source, tuple) and len(source) == 2:
        return arrays.read_arrays({"images": source[0], "labels": source[1]})
    if hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        return arrays.read_dataset(source)
    raise UserError(f"cannot read a {type(source).__name__}. Give a path, (pictures, labels), or a map-style Dataset")


def _folder(root: Path, cache: Path) -> Rows:
    listing = list_folder(root)
    if shards := [name for name in listing.tables if name.lower().endswith(".parquet") and holds_pictures(root / name)]:
        return _by_table(unpack_parquet(root, shards, cache), cache)
    folders = {(root / name).parent for name in listing.stacks}
    if len(folders) == 1 and arrays.holds_a_dataset(listing.stacks):
        return arrays.read_npy_folder(folders.pop())
    if not listing.pictures and len(listing.arrays) == 1:
        return read(root / listing.arrays[0], cache)
    hint = f" Name one of its .npz files: {', '.join(listing.arrays[:5])}" if listing.arrays else ""
    require(bool(listing.pictures), f"there are no pictures in {root}.{hint}")
    set_masks_aside(listing)
    return listing


def _by_table(root: Path, cache: Path, table: Path | None = None) -> Rows:
    rows = _folder(root, cache)
    return replace(rows, needs_table=True, named_table=table) if isinstance(rows, Listing) else rows


def _labels_file(path: Path, cache: Path) -> Rows:
    """Its pictures are in it, in or below its folder or, as with annotations/labels.csv, beside that."""
    if path.suffix.lower() == ".parquet" and holds_pictures(path):
        return _by_table(unpack_parquet(path.parent, [path.name], cache), cache)
    beside = path.parent.name.lower() in _LABEL_FOLDERS or b"../" in path.read_bytes().replace(b"\\", b"/")
    return _by_table(path.parent.parent if beside else path.parent, cache, path)


READERS: dict[str, Reader] = {
    ".npy": lambda path, _: arrays.read_npy_folder(path.parent),
    ".npz": lambda path, cache: arrays.read_npy_folder(archives.unpack(path, cache), path),
    **dict.fromkeys(archives.SUFFIXES, lambda path, cache: _folder(archives.unpack(path, cache), cache)),
    **dict.fromkeys((".csv", ".tsv", ".json", ".jsonl", ".parquet", *LIST_SUFFIXES), _labels_file),
}
_TABLE_READERS = {".json": read_json, ".jsonl": read_json, ".labels": read_json, ".parquet": read_parquet}


def open_table(path: Path, index: PictureIndex) -> Table | None:
    reader = _TABLE_READERS.get(path.suffix.lower())
    return reader(path) if reader else read_table(path, index)
