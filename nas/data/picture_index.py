"""Finding the picture that a cell of a labels file names: by path, by file name, or by an id without its suffix."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from nas.data.catalog import clean_name, split_named


def _number(text: str) -> str | None:
    """Spreadsheets turn the id 0007 into 7, or into 7.0."""
    digits = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", text)
    return digits and f"#{digits[1]}"


class PictureIndex:
    def __init__(self, paths: Sequence[str]) -> None:
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            name = clean_name(path.rpartition("/")[2]).lower()
            stem = name.rpartition(".")[0] or name
            for key in {name, stem, _number(stem) or stem}:
                self._by_key[key].append(path)

    def candidates(self, cell: str) -> list[str]:
        name = clean_name(cell).replace("\\", "/").rpartition("/")[2].lower()
        return self._by_key.get(name) or self._by_key.get(_number(name) or "") or []

    def find(self, cell: str, table_folder: str, split: str | None) -> list[str]:
        """One path if the cell is clear, none if its picture is missing, several if it is ambiguous."""
        found = self.candidates(cell)
        if not found:
            return []
        written = clean_name(cell).replace("\\", "/")
        folders = [name for name in written.lower().split("/")[:-1] if name not in ("", ".", "..")]
        if folders:
            shared = {path: _shared_ending(folders, clean_name(path).lower().split("/")[:-1]) for path in found}
            found = [path for path in found if shared[path] == max(shared.values())]
            # cats/1.jpg is not dogs/1.jpg. An absolute path, though, may be from before the folder was renamed.
            is_absolute = bool(re.match(r"/|\w:", written))
            if not max(shared.values()) and not is_absolute:
                found = [path for path in found if posixpath.dirname(path) == table_folder]
        if split:
            found = [path for path in found if split_of(path) in (split, None)] or (found if len(found) == 1 else [])
        exact = posixpath.normpath(posixpath.join(table_folder, written))
        for is_likelier in (
            lambda path: clean_name(path) == exact,
            lambda path: not table_folder or path.startswith(f"{table_folder}/"),
            lambda path: written.rpartition("/")[2] in clean_name(path),
        ):
            found = list(filter(is_likelier, found)) or found
        return found


def split_of(path: str) -> str | None:
    """The split that a path's folders name."""
    return next(filter(None, map(split_named, path.split("/")[:-1])), None)


def _shared_ending(first: list[str], second: list[str]) -> int:
    return len(posixpath.commonprefix([first[::-1], second[::-1]]))
