"""Running a user's Python file that registers blocks or costs. Only --plugin does this, never a config file."""

import runpy
import traceback
from pathlib import Path

from nas.common.errors import UserError, require
from nas.common.files import PathLike


def load_plugin(file: PathLike) -> None:
    path = Path(file).expanduser().resolve()
    require(path.is_file(), f"--plugin {file}: there is no such file")
    try:
        # It does not stay in sys.modules, so what it defines is sent to workers by value, and they need not import it.
        runpy.run_path(str(path), run_name="stepnas_plugin")
    except Exception as error:  # the user's code may raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise UserError(f"--plugin {file}{where}: {type(error).__name__}: {error}") from error
