"""The architecture file."""

from pathlib import Path

from nas.architecture.value import Architecture
from nas.common.errors import require
from nas.common.files import PathLike, from_plain, read_document, write_document

VERSION = 4  # each version only adds keys, which have defaults


def save_architecture(architecture: Architecture, path: PathLike) -> None:
    write_document(Path(path), "architecture", VERSION, architecture)


def load_architecture(path: PathLike) -> Architecture:
    require(
        Path(path).suffix.lower() not in (".yaml", ".yml"),
        f"{path} is YAML, as a search space is, and not one network. Search it with `nas search DATA --space {path}`",
    )
    body = read_document(Path(path), "architecture", VERSION, hand_edited=True)
    return from_plain(Architecture, {"name": Path(path).stem, **body}, path)
