"""What a reader found, before anything is decoded: pictures, with their labels and any splits and groups."""

import hashlib
import os
import random
import re
import unicodedata
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from nas.common.errors import require
from nas.common.units import letters
from nas.data.doubt import Doubt
from nas.data.pictures.decoding import UnreadableError, open_picture
from nas.data.pictures.survey import Survey
from nas.runs.data_record import SkippedFile

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
UNLABELLED = "unlabelled"
SEPARATOR = "\0"  # alone, it stands for no labels at all
_SAMPLED = 48
_ESCAPES = {point: f"\\u{point:x}" for point in range(0xD800, 0xE000)}  # lone surrogates, which no file can store

_SPLIT_WORDS = {
    TRAIN: "train|training",
    VALIDATION: "val|valid|validate|validation|dev|eval|evaluation",
    TEST: "test|testing|holdout",
    UNLABELLED: "unlabell?ed|nolabels?|notlabell?ed|unannotated|pred|predict|prediction|predictions",
}
_FILLER = r"(?:seg|set|data|dataset|split|images?|imgs?|labels?|annotations?|list|public|private|\d+)"


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """`Train`, `seg_train`, `training set` and `train2017` all mean train."""
    for split, words in _SPLIT_WORDS.items():
        if re.fullmatch(f"{_FILLER}?(?:{words}){_FILLER}?", letters(name)):
            return split
    return None


def clean_name(name: str) -> str:
    """macOS and Linux spell accents with different code points."""
    return unicodedata.normalize("NFC", name.translate(_ESCAPES)).strip()


class Pictures(Protocol):
    @property
    def origin(self) -> str | None:
        """Where the pictures live. None for those in memory, whose cache is not kept."""

    def __len__(self) -> int: ...

    def open(self, index: int, as_8_bits: bool = False) -> np.ndarray:
        """Height × width × channels. Arrays, whose whole range is known, can be brought to 8 bits by one rule."""

    def name(self, index: int) -> str: ...

    def stamp(self) -> str:
        """Changes whenever a picture does."""


@dataclass(frozen=True)
class PictureFiles:
    origin: str
    paths: Sequence[str]  # relative to origin

    def __len__(self) -> int:
        return len(self.paths)

    def open(self, index: int, as_8_bits: bool = False) -> np.ndarray:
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
class Selection:
    """Some or all of the pictures of several parts, taken in a row."""

    parts: Sequence[tuple[str, Pictures]]  # each with a prefix for its pictures' names
    indices: Sequence[int]
    origin: str | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def _locate(self, index: int) -> tuple[str, Pictures, int]:
        index = self.indices[index]
        for prefix, pictures in self.parts:
            if index < len(pictures):
                return prefix, pictures, index
            index -= len(pictures)
        raise IndexError(index)

    def open(self, index: int, as_8_bits: bool = False) -> np.ndarray:
        _, pictures, index = self._locate(index)
        return pictures.open(index, as_8_bits)

    def name(self, index: int) -> str:
        prefix, pictures, index = self._locate(index)
        return prefix + pictures.name(index)

    def stamp(self) -> str:
        stamps = [pictures.stamp() for _, pictures in self.parts] if self.origin else []
        return "".join(stamps) + hashlib.sha256(np.array(self.indices).tobytes()).hexdigest()


@dataclass
class Catalog:
    pictures: Pictures
    labels: list[str]  # several labels or numbers are joined by SEPARATOR
    splits: list[str]  # TRAIN wherever the user gave none
    groups: list[str] | None = None
    group_column: str | None = None
    marked_for_training: list[bool] | None = None  # if the user has left the other pictures unassigned
    unlabelled: int = 0
    ignored: int = 0
    missing: list[SkippedFile] = field(default_factory=list)
    first_missing: dict[str, str] = field(default_factory=dict)  # of those, the first with each label
    left_out: list[SkippedFile] = field(default_factory=list)  # on purpose, so --strict allows them
    doubts: list[Doubt] = field(default_factory=list)
    task: str | None = None  # where the form of the labels settles it
    label_titles: list[str] = field(default_factory=list)  # of the columns or arrays that the labels are from
    holds_8_bits: bool = False  # arrays of ordinary pictures, in whatever type
    source: str = ""  # what the user called it

    @cached_property
    def survey(self) -> Survey:
        def sample() -> Iterator[np.ndarray]:
            # Not evenly spaced, since files of several kinds often alternate.
            for index in random.Random(0).sample(range(len(self.pictures)), min(_SAMPLED, len(self.pictures))):
                try:
                    yield self.pictures.open(index)
                except UnreadableError as error:
                    reasons.append(f"{self.pictures.name(index)}: {error}")

        reasons: list[str] = []
        survey = Survey.of(sample())
        require(bool(survey.sample), f"no picture can be read. The first: {min(reasons, default='there are none')}")
        return survey


def concatenate(catalogs: Mapping[str, Catalog]) -> Catalog:
    """One catalog from one for each split."""
    parts = list(catalogs.values())
    for split, part in catalogs.items():
        require(
            len(set(part.splits)) == 1,
            f"the {split} data has splits of its own. Give it by itself, or give one of them",
        )
    labels = [label for part in parts for label in part.labels]
    column = max(part.group_column or "" for part in parts)
    return Catalog(
        Selection([(f"{split}: ", part.pictures) for split, part in catalogs.items()], range(len(labels))),
        labels=labels,
        splits=[split for split, part in catalogs.items() for _ in part.labels],
        groups=[group for part in parts for group in part.groups or [""] * len(part.labels)] if column else None,
        group_column=column or None,
        unlabelled=sum(part.unlabelled for part in parts),
        ignored=sum(part.ignored for part in parts),
        missing=[entry for part in parts for entry in part.missing],
        first_missing=dict(ChainMap(*(part.first_missing for part in parts))),
        left_out=[entry for part in parts for entry in part.left_out],
        doubts=[doubt for part in parts for doubt in part.doubts],
        task=next((part.task for part in parts if part.task), None),
        label_titles=parts[0].label_titles,
        holds_8_bits=all(part.holds_8_bits or not any(each.is_deep for each in part.survey.sample) for part in parts),
    )
