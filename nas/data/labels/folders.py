"""Labels and splits from folder names."""

import re
from collections import defaultdict
from collections.abc import Collection

from nas.common.errors import require
from nas.data.catalog import SPLITS, TEST, TRAIN, UNLABELLED, Catalog, PictureFiles, clean_name, split_named
from nas.data.doubt import Doubt
from nas.data.options import DataOptions
from nas.data.sources.listing import Listing

Folder = tuple[str, ...]  # the names from the root down to a folder that holds pictures
Meaning = dict[Folder, tuple[str, str]]  # a folder's split and class; an unlabelled one has no entry

_CONTAINERS = {"images", "image", "imgs", "img", "data", "unknown", "all"}


def read_folders(listing: Listing, options: DataOptions, known: Collection[str] = ()) -> Catalog:
    """`known` holds a trained model's classes, when there is one."""
    folders = {path: tuple(map(clean_name, path.split("/"))) if path else () for path in map(_parent, listing.pictures)}
    if options.layout != "classes":
        spelt_out = prefixed_splits({name for folder in folders.values() for name in folder})
        folders = {path: sum((spelt_out.get(name, (name,)) for name in names), ()) for path, names in folders.items()}
    doubts: list[Doubt] = []
    meaning = _interpret(set(folders.values()), options, known, doubts)
    require(
        bool(meaning),
        f"the pictures in {listing.root} are not sorted into two or more classes. Give each class a folder, "
        "or add a labels file (CSV) with a file column and a label column",
    )
    paths = [path for path in listing.pictures if folders[_parent(path)] in meaning]
    found = [meaning[folders[_parent(path)]] for path in paths]
    return Catalog(
        PictureFiles(str(listing.root), paths),
        labels=[label for _, label in found],
        splits=[split for split, _ in found],
        unlabelled=len(listing.pictures) - len(paths),
        doubts=doubts,
    )


def prefixed_splits(names: Collection[str]) -> dict[str, Folder]:
    """Read cars_train beside cars_test as train and test, and cat_train and dog_test as train/cat and test/dog."""
    by_rest: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        words = re.split(r"[\W_]+", name)
        for word, rest in ((words[-1], name[: -len(words[-1]) - 1]), (words[0], name[len(words[0]) + 1 :])):
            if rest and not split_named(name) and (split := split_named(word)) in SPLITS:
                by_rest[rest][name] = str(split)
    # A lone bullet_train is a class.
    sets = {rest: own for rest, own in by_rest.items() if TRAIN in own.values() and len(set(own.values())) > 1}
    are_classes = len(sets) > 1
    return {
        name: (split, rest) if are_classes else (split,) for rest, own in sets.items() for name, split in own.items()
    }


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _names_at(folders: Collection[Folder], depth: int) -> set[str]:
    return {folder[depth] for folder in folders if len(folder) > depth}


def _below_wrappers(folders: Collection[Folder], depth: int, known: Collection[str]) -> int:
    while len(names := _names_at(folders, depth)) == 1 and not names & set(known):
        depth += 1
    return depth


def _interpret(folders: set[Folder], options: DataOptions, known: Collection[str], doubts: list[Doubt]) -> Meaning:
    depth = _below_wrappers(folders, 0, known)
    if options.layout != "classes":
        folders = _without_loose_test_pictures(folders, depth)
    if not _holds_splits(folders, depth, options.layout):
        return _classes(folders, depth, None, options, doubts)

    meaning: Meaning = {}
    splits = {name: split_named(name) for name in _names_at(folders, depth)}
    for name in sorted(splits, key=lambda name: (splits[name] != TRAIN, name)):
        split = splits[name]
        if split is None or split == UNLABELLED:
            continue
        inside = [folder for folder in folders if folder[depth : depth + 1] == (name,)]
        classes = {*known, *(label for _, label in meaning.values())}
        meaning |= _classes(inside, _depth_of_classes(inside, depth + 1, classes), split, options, doubts)
    return meaning


def _without_loose_test_pictures(folders: set[Folder], depth: int) -> set[Folder]:
    """Beside class folders, a test folder of loose pictures is the unlabelled part."""
    if all(map(split_named, _names_at(folders, depth))):
        return folders
    tests = {folder for folder in folders if len(folder) > depth and split_named(folder[depth]) == TEST}
    are_loose = all(len(folder) == depth + 1 for folder in tests)
    return folders - tests if are_loose else folders


def _depth_of_classes(folders: Collection[Folder], top: int, known: Collection[str]) -> int:
    """For the folders of one split. `top` is the depth just inside the split's own folder."""
    depth = _below_wrappers(folders, top, known)
    if depth == top or _names_at(folders, depth):
        return depth
    # One folder of pictures: a mere container, as in test/unknown, or else the split's only class.
    last = max(folders, key=len)[-1]
    is_container = last.lower() in _CONTAINERS or split_named(last)
    return depth if is_container else depth - 1


def _holds_splits(folders: set[Folder], depth: int, layout: str) -> bool:
    names = _names_at(folders, depth)
    splits = {name for name in names if split_named(name) not in (None, UNLABELLED)}
    others = sorted(name for name in names if not split_named(name))
    if layout == "splits":
        require(bool(splits), f"--layout splits: none of these folders is train, val or test: {', '.join(others[:8])}")
    if layout in ("classes", "splits") or not others or not splits:
        return layout != "classes" and bool(splits)
    # A lone `train` folder with no subfolders, beside other classes, is a class too (the vehicle).
    if [split_named(name) for name in splits] == [TRAIN] and not any(
        len(folder) > depth + 1 and folder[depth] in splits for folder in folders
    ):
        return False
    raise Doubt(
        f"the folders {', '.join(sorted(splits))} look like splits, but {', '.join(others[:8])} beside them do not",
        {"--layout splits": "to leave those out", "--layout classes": "if every folder is a class"},
    )


def _classes(
    folders: Collection[Folder], depth: int, split: str | None, options: DataOptions, doubts: list[Doubt]
) -> Meaning:
    depth += options.class_level - 1
    labelled = [folder for folder in folders if len(folder) > depth]
    if options.layout != "classes":
        labelled = [folder for folder in labelled if split_named(folder[depth]) != UNLABELLED]
    inner = _names_at(labelled, depth + 1)
    inner_splits = set(map(split_named, inner))
    has_splits = split is None and bool(inner) and (None not in inner_splits or len(inner_splits & set(SPLITS)) > 1)
    below = _names_at(labelled, depth + 2) if has_splits else inner  # has_splits is for class/train and class/test
    if len(below) > 1 and split in (None, TRAIN):
        deeper = {f"--class-level {options.class_level + 1 + has_splits}": "if they are the classes"}
        doubts.append(Doubt(f"folders inside a class, such as {min(below)}, count as that class", deeper))

    def split_of(folder: Folder) -> str:
        around = folder[depth + 1 : depth + 2] if has_splits else folder[depth + 1 - options.class_level : depth]
        named = map(split_named, around if has_splits or options.layout != "classes" else ())
        return split or next(filter(None, named), TRAIN)

    return {folder: (split_of(folder), folder[depth]) for folder in labelled if split_of(folder) != UNLABELLED}
