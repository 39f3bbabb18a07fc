"""What a reader found, before anything is decoded: pictures, with their labels and any splits and groups."""

import hashlib
import os
import re
import statistics
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from PIL import Image

from nas.data.decoding import UnreadableError, open_picture
from nas.errors import require

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
UNLABELLED = "unlabelled"

_SPLIT_WORDS = {
    TRAIN: "train|training",
    VALIDATION: "val|valid|validate|validation|dev|eval|evaluation",
    TEST: "test|testing|holdout",
    UNLABELLED: "unlabell?ed|pred|predict|prediction|predictions",
}
_FILLER = r"(?:seg|set|data|dataset|split|images?|imgs?|labels?|annotations?|\d+)"


def split_named(name: str) -> str | None:
    """`Train`, `seg_train`, `training set` and `train2017` all mean train."""
    letters = re.sub(r"[\W_]", "", name.lower())
    for split, words in _SPLIT_WORDS.items():
        if re.fullmatch(f"{_FILLER}?(?:{words}){_FILLER}?", letters):
            return split
    return None


def clean_name(name: str) -> str:
    """macOS and Linux spell accents with different code points."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()).strip()


class Pictures(Protocol):
    @property
    def origin(self) -> str | None:
        """Where the pictures live. None for those in memory, whose cache is not kept."""

    def __len__(self) -> int: ...

    def open(self, index: int) -> Image.Image: ...

    def name(self, index: int) -> str: ...

    def stamp(self) -> str:
        """Changes whenever a picture does."""


@dataclass(frozen=True)
class PictureFiles:
    origin: str
    paths: Sequence[str]  # relative to origin

    def __len__(self) -> int:
        return len(self.paths)

    def open(self, index: int) -> Image.Image:
        return open_picture(self.name(index))

    def name(self, index: int) -> str:
        return os.path.join(self.origin, self.paths[index])

    def stamp(self) -> str:
        digest = hashlib.sha256()
        for index, path in enumerate(self.paths):
            digest.update(os.fsencode(path) + b"\0")
            with suppress(OSError):  # decoding will report it
                status = os.stat(self.name(index))
                digest.update(b"%d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return digest.hexdigest()


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass
class Catalog:
    pictures: Pictures
    labels: list[str]
    splits: list[str]  # TRAIN wherever the user gave none
    groups: list[str] | None = None
    unlabelled: int = 0
    ignored: int = 0
    missing: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def typical_size(self) -> int:
        """The median short side of a sample."""
        sides = []
        for index in range(0, len(self.pictures), max(1, len(self.pictures) // 32)):
            with suppress(UnreadableError):
                sides.append(min(self.pictures.open(index).size))
        require(bool(sides), f"the pictures cannot be read, starting with {self.pictures.name(0)}. See `nas data`")
        return max(8, statistics.median_low(sides))


@dataclass(frozen=True)
class _Concatenated:
    parts: Mapping[str, Pictures]  # by split
    origin: str | None = None

    def __len__(self) -> int:
        return sum(map(len, self.parts.values()))

    def _locate(self, index: int) -> tuple[str, int]:
        for split, pictures in self.parts.items():
            if index < len(pictures):
                return split, index
            index -= len(pictures)
        raise IndexError(index)

    def open(self, index: int) -> Image.Image:
        split, index = self._locate(index)
        return self.parts[split].open(index)

    def name(self, index: int) -> str:
        split, index = self._locate(index)
        return f"{split}: {self.parts[split].name(index)}"

    def stamp(self) -> str:
        return ""


def concatenate(catalogs: Mapping[str, Catalog]) -> Catalog:
    """One catalog from one for each split."""
    parts = list(catalogs.values())
    for split, part in catalogs.items():
        require(
            len(set(part.splits)) == 1,
            f"the {split} data has splits of its own. Give it by itself, or give one of them",
        )
    return Catalog(
        _Concatenated({split: part.pictures for split, part in catalogs.items()}),
        labels=[label for part in parts for label in part.labels],
        splits=[split for split, part in catalogs.items() for _ in part.labels],
        groups=[group for part in parts for group in part.groups or ()] or None,
        unlabelled=sum(part.unlabelled for part in parts),
        ignored=sum(part.ignored for part in parts),
        missing=[entry for part in parts for entry in part.missing],
        notes=[note for part in parts for note in part.notes],
    )
