"""Finding the pictures and labels files under a folder, without hidden and system files, masks, or our own outputs."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from nas.data.pictures.cache_folders import CACHE_TAG
from nas.data.pictures.decoding import looks_like_picture
from nas.data.sources.tables import LIST_SUFFIXES

# Those from dcm on cannot be decoded. They are here so that such files are reported as skipped, not silently ignored.
_PICTURES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "ppm", "pgm", "pbm", "pnm",
             "jp2", "avif", "heic", "heif", "hif",
             "dcm", "nii", "exr", "jxl", "dng", "cr2", "cr3", "nef", "arw", "raf", "orf", "rw2", "fits", "svg",
             "psd"}  # fmt: skip
_DOCUMENTS = {"txt", "json", "xml", "md", "yaml", "yml", "py", "html", "pdf", "zip"}
_SYSTEM = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information"}
_OUR_FOLDERS = ({"run.json", "study.log"}, {"model.json", "seen.npy"}, {"fit.json", "config.yaml"}, {CACHE_TAG})
_LIST_NAME = re.compile(r"label|annot|list|train|val|test|truth|meta|\bgt\b|split", re.IGNORECASE)
_MASK = r"(masks?|seg|segmentations?|gt|ground_?truths?)"
_MOST_JSON_FILES = 20  # a folder with more is taken to hold one JSON file for each picture, not labels files


@dataclass
class Listing:
    """Paths are relative to the root, with forward slashes, and sorted."""

    root: Path
    pictures: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    arrays: list[str] = field(default_factory=list)  # .npz files
    stacks: list[str] = field(default_factory=list)  # .npy files
    masks: list[str] = field(default_factory=list)
    ignored: int = 0
    needs_table: bool = False  # the source itself was a table, so the names of folders are no labels
    named_table: Path | None = None


def list_folder(root: Path) -> Listing:
    listing = Listing(root)
    _walk(listing, "", frozenset())
    if len(listing.stacks) > len(listing.pictures):  # otherwise they are something kept beside the pictures
        listing.pictures = sorted(listing.pictures + listing.stacks)
    else:
        listing.ignored += len(listing.stacks)
    return listing


def set_masks_aside(listing: Listing) -> None:
    """Segmentation masks: `a_mask.png` beside `a.png`, or `masks/a.png` beside `images/a.png`."""
    stems = {path: os.path.splitext(path)[0].lower() for path in listing.pictures}
    known = set(stems.values())

    def is_mask(stem: str) -> bool:
        plain = re.sub(rf"[ _.-]{_MASK}([ _-]?\d+)?$", "", stem)
        moved = (re.sub(rf"(^|/){_MASK}/", rf"\1{name}/", plain) for name in ("images", "image", "imgs"))
        return any(other != stem and other in known for other in (plain, *moved))

    listing.masks = [path for path, stem in stems.items() if re.search(_MASK, stem) and is_mask(stem)]
    masks = set(listing.masks)
    listing.pictures = [path for path in listing.pictures if path not in masks]


def _walk(listing: Listing, prefix: str, ancestors: frozenset[str]) -> None:
    folder = os.path.realpath(listing.root / prefix)
    if folder in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir(), entry.is_file() or entry.is_symlink()) for entry in scan)
    names = {name for name, _, _ in entries}
    if prefix and any(marks <= names for marks in _OUR_FOLDERS):
        return
    has_few_json = sum(name.endswith(".json") for name in names) <= _MOST_JSON_FILES
    picture_stems = _picture_stems(names)
    for name, is_folder, is_file in entries:
        suffix = name.rpartition(".")[2].lower()
        if _is_hidden(name) or not (is_folder or is_file):
            listing.ignored += 1
        elif is_folder:
            _walk(listing, f"{prefix}{name}/", ancestors | {folder})
        elif suffix in _PICTURES:
            listing.pictures.append(prefix + name)
        elif _is_table(name, picture_stems, has_few_json):
            listing.tables.append(prefix + name)
        elif suffix == "npz":
            listing.arrays.append(prefix + name)
        elif suffix == "npy":
            listing.stacks.append(prefix + name)
        elif suffix not in _DOCUMENTS and looks_like_picture(os.path.join(folder, name)):
            listing.pictures.append(prefix + name)
        else:
            listing.ignored += 1


def _picture_stems(names: set[str]) -> set[str]:
    return {stem for stem, _, suffix in (name.rpartition(".") for name in names) if suffix.lower() in _PICTURES}


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM


def _is_table(name: str, picture_stems: set[str], has_few_json: bool) -> bool:
    stem, _, suffix = name.rpartition(".")
    suffix = suffix.lower()
    if suffix in ("csv", "tsv", "jsonl", "parquet") or name == "info.labels":
        return True
    if stem in picture_stems:  # a.txt beside a.jpg is about that picture alone
        return False
    if suffix == "json":
        return has_few_json
    return f".{suffix}" in LIST_SUFFIXES and bool(_LIST_NAME.search(stem))
