"""Finding the pictures and labels files under a folder, ignoring hidden and system files."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from nas.data.decoding import looks_like_picture

# HEIC and DICOM cannot be decoded. They are included so that they are reported as skipped, not silently ignored.
_PICTURES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "ppm", "pgm", "pbm", "pnm",
             "jp2", "avif", "heic", "heif", "dcm"}  # fmt: skip
_DOCUMENTS = {"txt", "json", "xml", "md", "yaml", "yml", "py", "html", "npy", "pdf", "zip"}
_SYSTEM = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information"}


@dataclass
class Listing:
    """Paths are relative to the root, with forward slashes, and sorted."""

    root: Path
    pictures: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    arrays: list[str] = field(default_factory=list)
    ignored: int = 0


def list_folder(root: Path) -> Listing:
    listing = Listing(root)
    _walk(listing, "", frozenset())
    return listing


def _walk(listing: Listing, prefix: str, ancestors: frozenset[str]) -> None:
    folder = os.path.realpath(listing.root / prefix)
    if folder in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir(), entry.is_file() or entry.is_symlink()) for entry in scan)
    for name, is_folder, is_file in entries:
        suffix = name.rpartition(".")[2].lower()
        if name.startswith((".", "~$")) or name.lower() in _SYSTEM or not (is_folder or is_file):
            listing.ignored += 1
        elif is_folder:
            _walk(listing, f"{prefix}{name}/", ancestors | {folder})
        elif suffix in ("csv", "tsv"):
            listing.tables.append(prefix + name)
        elif suffix == "npz":
            listing.arrays.append(prefix + name)
        elif suffix in _PICTURES or (suffix not in _DOCUMENTS and looks_like_picture(os.path.join(folder, name))):
            listing.pictures.append(prefix + name)
        else:
            listing.ignored += 1
