"""Pictures that are already numbers: .npz files, arrays, and torch Datasets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from nas.data.catalog import SPLITS, TRAIN, Catalog, clean_name, split_named
from nas.data.decoding import to_rgb
from nas.errors import UserError, require

_ROLES = {"images": r"x|images?|imgs?|data|features|arr0", "labels": r"y|labels?|targets?|arr1"}
_CLASS_KEYS = ("classes", "class_names", "label_names")
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class PictureArrays:
    parts: Sequence[tuple[str, np.ndarray, float]]  # name, pictures, and the factor that brings them to 0..255
    origin: str | None = None
    version: str = ""

    def __len__(self) -> int:
        return sum(len(pictures) for _, pictures, _ in self.parts)

    def _locate(self, index: int) -> tuple[str, np.ndarray, float, int]:
        for part in self.parts:
            if index < len(part[1]):
                return *part, index
            index -= len(part[1])
        raise IndexError(index)

    def open(self, index: int) -> Image.Image:
        _, pictures, factor, index = self._locate(index)
        return _to_picture(pictures[index], factor)

    def name(self, index: int) -> str:
        name, _, _, index = self._locate(index)
        return f"{name}[{index}]"

    def stamp(self) -> str:
        return self.version


@dataclass(frozen=True)
class DatasetPictures:
    dataset: Any
    factor: float
    origin: str | None = None

    def __len__(self) -> int:
        return len(self.dataset)

    def open(self, index: int) -> Image.Image:
        picture = self.dataset[index][0]
        if isinstance(picture, Image.Image):
            return to_rgb(ImageOps.exif_transpose(picture))
        return _to_picture(np.asarray(picture), self.factor)

    def name(self, index: int) -> str:
        return f"dataset[{index}]"

    def stamp(self) -> str:
        return ""


def _to_picture(values: np.ndarray, factor: float) -> Image.Image:
    if values.ndim == 3 and values.shape[2] not in _CHANNELS:
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    return to_rgb(
        Image.fromarray(
            (values if factor == 1 and values.dtype == np.uint8 else (values * factor).round()).astype(np.uint8)
        )
    )


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    require(
        len(shape) == 2 or (len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS)),
        f"{name}: a picture has shape {shape}. Allowed: (H, W), (H, W, C) or (C, H, W), with 1, 3 or 4 channels",
    )


def _factor(low: float, high: float, dtype: np.dtype, name: str) -> float:
    if dtype == np.uint8:
        return 1.0
    require(
        low >= 0 and high <= (65535 if dtype == np.uint16 else 255.5),
        f"{name}: values run from {low:g} to {high:g}. Give pixels in 0..1 or 0..255, not normalised",
    )
    return 255.0 if high <= 1.001 else 1.0 if high <= 255.5 else 1 / 257


def read_npz_folder(folder: Path, source: Path) -> Catalog:
    """An unpacked .npz, memory-mapped."""
    arrays = {}
    for path in sorted(folder.glob("*.npy")):
        if _role(path.stem) or path.stem.lower() in _CLASS_KEYS:
            try:
                arrays[path.stem] = np.load(path, mmap_mode="r", allow_pickle=False)
            except ValueError as error:
                raise UserError(
                    f"{source}: {path.stem} is damaged or holds Python objects, which are never unpickled ({error}). "
                    "Save it as an array of numbers or strings"
                ) from None
        else:
            arrays[path.stem] = np.empty(0)
    return read_arrays(arrays, str(source), origin=str(source), version=folder.name)


def _role(key: str) -> tuple[str, str] | None:
    """`x_train`, `trainX` and `train_images` are all (images, train)."""
    letters = re.sub(r"[\W_]", "", key.lower())
    for role, words in _ROLES.items():
        for pattern in (f"(?:{words})(.*)", f"(.*?)(?:{words})"):
            match = re.fullmatch(pattern, letters)
            if match and (split := split_named(match[1]) if match[1] else TRAIN) in SPLITS:
                return role, str(split)
    return None


def read_arrays(
    arrays: Mapping[str, Any], source: str = "arrays", origin: str | None = None, version: str = ""
) -> Catalog:
    keys: dict[tuple[str, str], str] = {}
    for key in arrays:
        if role := _role(key):
            require(role not in keys, f"{source}: both {keys.get(role)} and {key} could be the {role[1]} {role[0]}")
            keys[role] = key
    names = next((np.asarray(arrays[key]) for key in arrays if key.lower() in _CLASS_KEYS), None)
    parts, labels, splits, unlabelled = [], [], [], 0
    for split in SPLITS:
        if ("images", split) not in keys:
            continue
        key = keys["images", split]
        pictures = np.asarray(arrays[key])
        if ("labels", split) not in keys:
            unlabelled += len(pictures)
            continue
        _check_shape(pictures.shape[1:], f"{source}: {key}")
        require(pictures.dtype.kind in "buif", f"{source}: {key} must hold numbers, not {pictures.dtype}")
        found = _label_names(np.asarray(arrays[keys["labels", split]]), names, source)
        require(len(found) == len(pictures), f"{source}: {key} has {len(pictures)} pictures but {len(found)} labels")
        parts.append((key, pictures))
        labels += found
        splits += [split] * len(found)
    require(
        bool(labels),
        f"{source}: no labelled pictures among the keys {', '.join(arrays)}. Use images and labels, "
        "x_train and y_train, or train_images and train_labels",
    )
    scanned = [pictures for _, pictures in parts if pictures.dtype != np.uint8 and pictures.size] or [np.zeros(1)]
    low, high = float(np.min([part.min() for part in scanned])), float(np.max([part.max() for part in scanned]))
    scaled = [(key, pictures, _factor(low, high, pictures.dtype, source)) for key, pictures in parts]
    return Catalog(PictureArrays(scaled, origin, version), labels, splits, unlabelled=unlabelled)


def read_dataset(dataset: Any) -> Catalog:
    """A map-style dataset of (picture, label), where a picture is a PIL image, a tensor or an array."""
    labels, low, high, dtype = [], 0.0, 0.0, np.dtype(np.uint8)
    for index in range(len(dataset)):
        item = dataset[index]
        require(isinstance(item, tuple | list) and len(item) == 2, "a Dataset's items must be (picture, label) pairs")
        labels.append(np.asarray(item[1]))
        if not isinstance(item[0], Image.Image):
            values = np.asarray(item[0])
            _check_shape(values.shape, f"dataset[{index}]")
            low, high, dtype = min(low, float(values.min())), max(high, float(values.max())), values.dtype
    require(bool(labels), "the Dataset is empty")
    whole = dataset
    while not hasattr(whole, "classes") and hasattr(whole, "dataset"):  # a Subset, as random_split() gives
        whole = whole.dataset
    names = _label_names(np.stack(labels), getattr(whole, "classes", None), "dataset")
    return Catalog(DatasetPictures(dataset, _factor(low, high, dtype, "dataset")), names, [TRAIN] * len(names))


def _label_names(labels: np.ndarray, names: Any, source: str) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] > 1:
        require(
            bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()),
            f"{source}: the labels have several columns but are not one-hot. Each picture needs exactly one class",
        )
        labels = labels.argmax(axis=1)
    labels = labels.reshape(-1)
    if labels.dtype.kind in "buif":
        require(bool((labels == labels.round()).all()), f"{source}: labels must be whole numbers or names")
        labels = labels.astype(np.int64)
        if names is not None and len(labels):
            require(
                labels.min() >= 0 and labels.max() < len(names),
                f"{source}: labels run from {labels.min()} to {labels.max()}, but there are {len(names)} class names",
            )
            labels = np.asarray(names)[labels]
    return [
        clean_name(label.decode(errors="replace") if isinstance(label, bytes) else str(label))
        for label in labels.tolist()
    ]
