"""From whatever the user points at to a Catalog."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from nas.data import archives, arrays
from nas.data.catalog import Catalog
from nas.data.folders import read_folders
from nas.data.listing import list_folder
from nas.data.options import DataOptions
from nas.errors import UserError, require

# A path or "demo"; (pictures, labels); a mapping with the keys of an .npz; or a torch Dataset.
DataSource = Any
_DEMO = Path(__file__).parent / "demo" / "fashion-mnist.npz"


def source_name(source: DataSource) -> str:
    return str(source) if isinstance(source, str | PathLike) else f"<{type(source).__name__}>"


def discover(source: DataSource, options: DataOptions, classes: Collection[str] = ()) -> Catalog:
    if isinstance(source, str | PathLike):
        catalog = _read_path(_DEMO if source == "demo" else Path(source).expanduser().resolve(), options, classes)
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


def _read_path(path: Path, options: DataOptions, classes: Collection[str]) -> Catalog:
    require(path.exists(), f"{path} does not exist. DATA is a folder, a labels file, an .npz, a zip or tar, or `demo`")
    name = path.name.lower()
    if path.is_dir():
        return _read_folder(path, options, classes)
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
    catalog = read_folders(listing, options, classes)
    catalog.ignored = listing.ignored
    return catalog
