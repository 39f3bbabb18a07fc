"""The YAML config file of `search` and `train`. Each run also writes one that reproduces it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from nas.common.errors import require
from nas.common.files import PathLike, check_keys, check_version, read_yaml, write_text
from nas.common.options import Options

VERSION = 1
FILE_NAME = "config.yaml"
_POSITIONAL = ("arch", "data")


def read_config(file: PathLike | None, kinds: Iterable[type[Options]], other_keys: Iterable[str]) -> dict[str, Any]:
    """Keys may be written with dashes. A relative path is taken from the file's own folder, if it exists there."""
    if file is None:
        return {}
    path, declared = Path(file).expanduser(), {name: each for kind in kinds for name, each in kind.declared().items()}
    require(path.is_file(), f"--config {file}: there is no such file")
    document = read_yaml(path)
    if isinstance(document, dict):
        spelled, document = document, {key.lstrip("-").replace("-", "_"): value for key, value in document.items()}
        require(len(document) == len(spelled), f"{path}: a key is given twice, with dashes and with underscores")
        require("plugin" not in document, f"{path}: opening a file never runs code. Pass --plugin on the command line")
    values = check_keys(document, ["version", *other_keys, *declared], str(path))
    check_version(values.pop("version", VERSION), VERSION, path)
    for name, value in values.items():
        is_path = name in _POSITIONAL or (name in declared and declared[name].is_path)
        is_number = isinstance(value, int | float)
        require(not (is_path and is_number), f"{path}: {name}: {value} is not a path. Put it in quotes")
        if is_path and isinstance(value, str) and (name == "out" or (path.parent / value).exists()):
            values[name] = str(path.parent / Path(value).expanduser())
    return values


class _Dumper(yaml.SafeDumper):
    """Writes a list of plain values on one line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, not any(isinstance(item, dict) for item in sequence))


def write_config(folder: Path, command: str, values: Mapping[str, Any], plugins: bool = False) -> None:
    heading = f"# To repeat this run: nas {command} --config {FILE_NAME} --out NEW_FOLDER\n"
    if plugins:
        heading += "# It uses blocks or costs of your own, so pass --plugin FILE too.\n"
    plain = {
        name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in values.items() if v not in (None, {})
    }
    text = yaml.dump({"version": VERSION, **plain}, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    write_text(folder / FILE_NAME, heading + text)


def absolute(name: PathLike | None) -> str | None:
    """A path as one that works from any folder. A name such as `demo` or `timm:resnet18` stays as it is."""
    if name is None:
        return None
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() and name != "demo" else os.fspath(name)
