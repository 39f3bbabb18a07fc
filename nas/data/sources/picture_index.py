"""Finding the picture that a cell of a labels file names: by path, by file name, or by an id without its suffix."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from nas.data.catalog import clean_name, split_named

_FEW = 16  # pictures of one name that are compared one by one
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts one before each file's name


def _number(text: str) -> str | None:
    """Spreadsheets turn the id 0007 into 7, or into 7.0."""
    digits = re.fullmatch(r"0*(\d+)(?:[.,]0{1,2})?", text)
    return digits and f"#{digits[1]}"


def _folders(path: str) -> tuple[str, ...]:
    return tuple(name for name in clean_name(path).lower().split("/")[:-1] if name not in ("", ".", ".."))


class PictureIndex:
    """A lookup takes the same time however many pictures share a name."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._by_key: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[str, dict[tuple[str, ...], list[str]]] = {}
        for path in paths:
            name = clean_name(path.rpartition("/")[2]).lower()
            stem = name.rpartition(".")[0] or name
            for key in {name, stem, _number(stem) or stem}:
                self._by_key[key].append(path)

    def _key(self, cell: str) -> str:
        name = clean_name(cell).replace("\\", "/").rpartition("/")[2].lower()
        spellings = (name, _number(name), unquote(name), _UPLOAD_PREFIX.sub("", unquote(name)))
        return next((key for key in spellings if key and key in self._by_key), "")

    def candidates(self, cell: str) -> list[str]:
        return self._by_key.get(self._key(cell), [])

    def _ending_in(self, key: str, folders: tuple[str, ...]) -> list[str]:
        """The pictures of this name whose folders end most like these. Empty if even the last folder differs."""
        if key not in self._by_ending:
            self._by_ending[key] = defaultdict(list)
            for path in self._by_key[key]:
                own = _folders(path)
                for start in range(len(own)):
                    self._by_ending[key][own[start:]].append(path)
        endings = self._by_ending[key] if len(self._by_key[key]) > 1 else self._by_ending.pop(key)
        return next(filter(None, (endings.get(folders[start:]) for start in range(len(folders)))), [])

    def find(self, cell: str, table_folder: str, split: str | None, label: str = "") -> list[str]:
        """One path if the cell is clear, none if its picture is missing, several if it is ambiguous."""
        if not (key := self._key(cell)):
            return []
        found, written = self._by_key[key], clean_name(cell).replace("\\", "/")
        if folders := _folders(written):
            # cats/1.jpg is not dogs/1.jpg. An absolute path, though, may be from before the folder was renamed.
            is_absolute = bool(re.match(r"/|\w+:", written))
            others = found if is_absolute else self._in_folder(key, table_folder)
            found = self._ending_in(key, folders) or others
        elif len(found) > _FEW:
            found = self._in_folder(key, table_folder) or self._ending_in(key, _folders(f"{label}/")) or found
        if len(found) > _FEW:
            return found
        if split:
            found = [path for path in found if split_of(path) in (split, None)] or (found if len(found) == 1 else [])
        exact = posixpath.normpath(posixpath.join(table_folder, written))
        for is_likelier in (
            lambda path: clean_name(path) == exact,
            lambda path: not table_folder or path.startswith(f"{table_folder}/"),
            lambda path: written.rpartition("/")[2] in clean_name(path),
            lambda path: label.lower() in _folders(path),
        ):
            found = list(filter(is_likelier, found)) or found
        return found

    def _in_folder(self, key: str, folder: str) -> list[str]:
        near = self._ending_in(key, _folders(f"{folder}/")) if folder else self._by_key[key]
        return [path for path in near[:_FEW] if posixpath.dirname(path) == folder]


def split_of_file(path: str) -> str | None:
    """From a table's name, as in val_annotations.txt or mnist-test.parquet, or else from its folder."""
    *folders, name = path.split("/")
    return _split_in(posixpath.splitext(name)[0]) or (None if ".." in folders else split_of(path))


def _split_in(name: str) -> str | None:
    named = {split for word in re.split(r"[\W_]+", name) if (split := split_named(word))}
    return split_named(name) or (named.pop() if len(named) == 1 else None)


def split_of(path: str) -> str | None:
    """The split that a path's folders name."""
    return next(filter(None, map(split_named, path.split("/")[:-1])), None)
