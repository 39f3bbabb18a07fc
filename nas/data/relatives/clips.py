"""Finding the frames of video clips, and the slices of scans, by their numbered file names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from nas.data.pictures.thumbnails import SIDE
from nas.data.relatives.sets import is_in_huge_set

_NUMBERED = re.compile(r"(.*?)(\d{1,12})(\D*\.\w+)")
_SAYS_FRAME = re.compile(r"(?<![a-z])(frames?|frm|slice)[\W_]*$")
_FEWEST_FRAMES = 4
# How far two frames in a row are apart, as a share of how far two pictures of a class are.
_LIKE_FOOTAGE = 0.5
_CLASSMATES, _CLOSEST = 6, 0.8  # and as a share of how far the closest of so many others is
_PARTS = 10  # of a clip that is most of its class
_BLOCK = 4  # pixels of a thumbnail that are averaged, so that a moving camera changes little


def clips(names: Sequence[str], thumbnails: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The number of each picture's clip. A picture that is in none has a number of its own."""
    sets, coarse = np.arange(len(names)), _coarse(thumbnails)
    to_classmates = _distances_to_classmates(coarse, classes)
    class_sizes, found = np.bincount(classes)[classes], []
    for series, prefix in _series(names):
        fills_class = len(series) > class_sizes[series].max() / 2
        found += _clips_in(series, prefix, fills_class, coarse, to_classmates)
    for clip in found:
        sets[clip] = clip[0]
    # Such a clip could not be held out whole. Long stretches of it are the next best.
    is_huge = is_in_huge_set(sets, classes)
    for clip in (clip for clip in found if is_huge[clip[0]]):
        for part in np.array_split(clip, _PARTS):
            sets[part] = part[0]
    return sets


def _series(names: Sequence[str]) -> Iterator[tuple[np.ndarray, str]]:
    """Files whose names differ only in their last number, in its order, with the text before that number."""
    by_pattern: dict[tuple[str, str], list[tuple[int, str, int]]] = defaultdict(list)
    for index, name in enumerate(names):
        folder, file = os.path.split(name)
        if match := _NUMBERED.fullmatch(file.lower()):
            by_pattern[match[1], match[3]].append((int(match[2]), folder, index))
    for (prefix, _), files in by_pattern.items():
        # One clip's frames may lie in several classes' folders. But if numbers repeat, each folder has its own.
        is_one = len({number for number, _, _ in files}) == len(files)
        by_folder: dict[str, list[int]] = defaultdict(list)
        for _, folder, index in sorted(files):
            by_folder["" if is_one else folder].append(index)
        yield from ((np.array(indices), prefix) for indices in by_folder.values() if len(indices) > 1)


def _clips_in(
    series: np.ndarray, prefix: str, fills_class: bool, coarse: np.ndarray, to_classmates: np.ndarray
) -> list[np.ndarray]:
    """A name such as clip7_frame3 is proof. Other numbered files must look like footage, and end where that cuts."""
    says_frame = _SAYS_FRAME.search(prefix)
    if says_frame and re.search(r"[^\W_]", prefix[: says_frame.start()]):
        return [series]
    changes, others = _distances(coarse[series[1:]], coarse[series[:-1]]), to_classmates[series[1:]]
    usual = others.mean()
    is_steady = np.median(changes) < _LIKE_FOOTAGE * usual
    if fills_class:  # a class that was sorted by background changes little too, but no less than between any two
        is_steady &= np.median(changes / others.min(1)) < _CLOSEST
    looks_like_footage = len(series) >= _FEWEST_FRAMES and is_steady
    if not (says_frame or looks_like_footage):
        return []
    return np.split(series, 1 + np.flatnonzero(changes > usual))


def _coarse(thumbnails: np.ndarray) -> np.ndarray:
    blocks = thumbnails.reshape(-1, SIDE // _BLOCK, _BLOCK, SIDE // _BLOCK, _BLOCK)
    return blocks.mean((2, 4), dtype=np.float32).reshape(len(thumbnails), -1)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(first - second).mean(1))


def _distances_to_classmates(coarse: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Pictures × a few others of each one's class. Their order says nothing, so the next few will do."""
    order, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)[classes]
    places = np.empty(len(classes), np.int64)
    places[order] = np.arange(len(classes))
    starts = np.searchsorted(classes[order], classes)
    steps = (1 + number % (sizes - 1).clip(1) for number in range(_CLASSMATES))
    others = (order[starts + (places - starts + step) % sizes] for step in steps)
    return np.column_stack([_distances(coarse, coarse[each]) for each in others]) + 1e-6
