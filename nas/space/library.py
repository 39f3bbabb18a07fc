"""Finding a space by name or path, and choosing one for the user's pictures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nas.common.errors import allowed, require
from nas.common.files import PathLike, read_yaml
from nas.space.parse import parse_space
from nas.space.space import SearchSpace

BUILT_IN = ("tiny", "small", "efficientnetv2", "wide")
_IN_WHEEL = Path(__file__).parent / "files"
_FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "search_spaces"


def is_built_in(space: object) -> bool:
    return isinstance(space, str) and space.lower() in BUILT_IN


def load_space(space: SearchSpace | Mapping[str, Any] | PathLike) -> SearchSpace:
    """A built-in space by name, a YAML file, or the mapping that such a file holds."""
    if isinstance(space, SearchSpace):
        return space
    if isinstance(space, Mapping):
        return parse_space(dict(space))
    path = _FOLDER / f"{str(space).lower()}.yaml" if is_built_in(space) else Path(space).expanduser()
    require(path.is_file(), f"there is no space or file named {space}. {allowed(space, BUILT_IN)}, or a YAML file")
    return parse_space(read_yaml(path), str(path), path.stem)


def space_for(picture_size: int, has_gpu: bool) -> str:
    """`picture_size` is the pictures' median short side, in pixels."""
    if picture_size < 48:
        return "tiny"
    # Training one network of the efficientnetv2 space takes hours on a CPU.
    return "efficientnetv2" if picture_size > 200 and has_gpu else "small"
