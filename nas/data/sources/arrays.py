"""Pictures that are already numbers: .npz files, arrays, and torch Datasets."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from nas.common.errors import explaining, require
from nas.common.units import letters
from nas.data.catalog import SPLITS, TRAIN, PictureFiles, Pictures, Selection, split_named
from nas.data.pictures.decoding import UnreadableError, channels_last, from_pillow

_ROLES = {"images": r"x|images?|imgs?|data|features|arr0", "labels": r"y|labels?|targets?|arr1"}
_CLASS_KEYS = ("classes", "class_names", "label_names")
_SCANNED_VALUES = 2**22  # at a time
_LEAST_SPREAD = 8  # in 8-bit levels. Fainter pictures would lose much in being rounded


class Arrays(NamedTuple):
    pictures: Pictures
    labels: np.ndarray  # a row for each picture
    splits: list[str]
    names: Any = None  # of the classes, or of the columns
    source: str = "arrays"
    holds_8_bits: bool = False
    unlabelled: int = 0


@dataclass(frozen=True)
class PictureArray:
    title: str
    items: Any  # pictures, or (picture, label) pairs
    factor: float = 1  # that brings them to 0..255
    origin: str | None = None
    version: str = ""

    def __len__(self) -> int:
        return len(self.items)

    def open(self, index: int, as_8_bits: bool = False) -> np.ndarray:
        picture = item[0] if isinstance(item := self.items[index], tuple | list) else item
        if isinstance(picture, Image.Image):
            return from_pillow(picture)
        values = channels_last(np.asarray(picture))
        if not as_8_bits or values.dtype == np.uint8:
            return values
        return np.nan_to_num(values * self.factor).round().clip(0, 255).astype(np.uint8)

    def name(self, index: int) -> str:
        return f"{self.title}[{index}]"

    def stamp(self) -> str:
        return self.version


def _channels(picture: np.ndarray, name: str) -> int:
    with explaining(UnreadableError, f"{name} holds something that is no picture"):
        return channels_last(picture).shape[2]


@dataclass
class _Range:
    """Of all the values that are not already 8-bit."""

    low: float = math.inf
    high: float = -math.inf
    spread: float = 0.0
    is_whole: bool = True
    is_in_255ths: bool = True
    channels: int = 0

    def add(self, values: np.ndarray, channels: int) -> None:
        if values.dtype != np.uint8 and values.size:
            values = np.nan_to_num(values.astype(float), nan=-1, posinf=-1, neginf=-1).clip(-1, 1e9)
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
            self.spread, self.channels = max(self.spread, values.std()), channels
            self.is_whole &= bool((values == values.round()).all())
            self.is_in_255ths &= bool((np.abs(255 * values - (255 * values).round()) < 1e-3).all())

    @property
    def factor(self) -> float:
        """What brings the values to 0..255."""
        if self.high <= 1.001:
            return 255.0
        if self.high <= 255.5:
            return 1.0
        return 1 / 257  # from 16 bits

    @property
    def holds_8_bits(self) -> bool:
        """Ordinary pictures as floats in 0..1, or as numbers in 0..255."""
        if not (self.channels and self.low >= 0 and self.high <= 255.5):
            return False
        is_exact = self.is_whole or (self.is_in_255ths and self.high <= 1)
        reaches_white = self.high * self.factor > 128 and self.spread * self.factor > _LEAST_SPREAD
        return reaches_white and (is_exact or self.channels in (1, 3))


def holds_a_dataset(names: Iterable[str]) -> bool:
    """Whether these .npy files are a stack of pictures and its labels, rather than a picture each."""
    return {role[0] for name in names if (role := _role(Path(name).stem))} == set(_ROLES)


def read_npy_folder(folder: Path, archive: Path | None = None) -> Arrays:
    """Memory-mapped. It may be an unpacked .npz."""
    arrays, source = {}, archive or folder
    for path in sorted(folder.glob("*.npy")):
        if _role(path.stem) or path.stem.lower() in _CLASS_KEYS:
            with explaining(
                ValueError,
                f"{source}: {path.stem} is damaged or holds Python objects, which are never unpickled",
                "Save it as an array of numbers or strings",
            ):
                arrays[path.stem] = np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            arrays[path.stem] = np.empty(0)
    stamp = PictureFiles(str(folder), [f"{key}.npy" for key in arrays]).stamp()
    return read_arrays(arrays, str(source), origin=str(source), version=stamp)


def _role(key: str) -> tuple[str, str] | None:
    """`x_train`, `trainX` and `train_images` are all (images, train)."""
    for role, words in _ROLES.items():
        for pattern in (f"(?:{words})(.*)", f"(.*?)(?:{words})"):
            match = re.fullmatch(pattern, letters(key))
            if match and (split := split_named(match[1]) if match[1] else TRAIN) in SPLITS:
                return role, str(split)
    return None


def read_arrays(
    arrays: Mapping[str, Any], source: str = "arrays", origin: str | None = None, version: str = ""
) -> Arrays:
    keys: dict[tuple[str, str], str] = {}
    for key in arrays:
        if role := _role(key):
            require(role not in keys, f"{source}: both {keys.get(role)} and {key} could be the {role[1]} {role[0]}")
            keys[role] = key
    names = next((np.asarray(arrays[key]) for key in arrays if key.lower() in _CLASS_KEYS), None)
    parts, labels, splits, unlabelled, values = [], [], [], 0, _Range()
    for split in SPLITS:
        if ("images", split) not in keys:
            continue
        key = keys["images", split]
        pictures = np.asarray(arrays[key])
        if ("labels", split) not in keys or not len(pictures):
            unlabelled += len(pictures)
            continue
        channels, found = _channels(pictures[0], f"{source}: {key}"), np.atleast_1d(arrays[keys["labels", split]])
        require(len(found) == len(pictures), f"{source}: {key} has {len(pictures)} pictures but {len(found)} labels")
        for start in range(0, len(pictures), step := max(1, _SCANNED_VALUES // pictures[0].size)):
            values.add(pictures[start : start + step], channels)
        parts.append((key, pictures))
        labels.append(found.reshape(len(found), -1))
        splits += [split] * len(found)
    require(
        bool(labels),
        f"{source}: no labelled pictures among the keys {', '.join(arrays)}. Use images and labels, "
        "x_train and y_train, or train_images and train_labels",
    )
    require(len({each.shape[1] for each in labels}) == 1, f"{source}: the splits' labels have different shapes")
    joined = Selection(
        [("", PictureArray(*part, values.factor, origin, version)) for part in parts], range(len(splits)), origin
    )
    return Arrays(joined, np.concatenate(labels), splits, names, source, values.holds_8_bits, unlabelled)


def read_dataset(dataset: Any) -> Arrays:
    """A map-style dataset of (picture, label), where a picture is a PIL image, a tensor or an array."""
    labels, values = [], _Range()
    for index in range(len(dataset)):
        item = dataset[index]
        require(isinstance(item, tuple | list) and len(item) == 2, "a Dataset's items must be (picture, label) pairs")
        labels.append(np.ravel(np.asarray(item[1])))
        if not isinstance(item[0], Image.Image):
            values.add(picture := np.asarray(item[0]), _channels(picture, f"dataset[{index}]"))
    require(
        len(set(map(len, labels))) == 1, "the Dataset is empty, or its labels differ in length. Make them multi-hot"
    )
    whole = dataset
    while not hasattr(whole, "classes") and hasattr(whole, "dataset"):  # a Subset, as random_split() gives
        whole = whole.dataset
    items, names = PictureArray("dataset", dataset, values.factor), getattr(whole, "classes", None)
    return Arrays(items, np.stack(labels), [TRAIN] * len(labels), names, "dataset", values.holds_8_bits)
