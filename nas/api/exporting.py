"""Getting a network out."""

from pathlib import Path

from nas.api.resolving import Arch, classes_for, resolve
from nas.export.python import python_source
from nas.files import PathLike, write_text


def export(arch: Arch, *, format: str = "python", out: PathLike | None = None, classes: int | None = None) -> Path:
    path = Path(out or "model.py")
    write_text(path, python_source(resolve(arch), classes_for(arch, classes)))
    return path
