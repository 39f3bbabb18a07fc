"""The one error that users are expected to meet."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class UserError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix; the command line exits 2."""


def allowed(given: object, values: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest right one, then all of them."""
    names = list(values)
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1)
    hint = f"did you mean {nearest[0]}? " if nearest else ""
    return f"{hint}Allowed: {', '.join(names)}"


def require(condition: bool, problem: str | UserError) -> None:
    if not condition:
        raise problem if isinstance(problem, UserError) else UserError(problem)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put `where` before the message of any UserError."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where} {error}") from None


@contextmanager
def explaining(kinds: type[Exception] | tuple[type[Exception], ...], cause: str, advice: str = "") -> Iterator[None]:
    """Raise a library's errors of these kinds as a UserError, with their own text between `cause` and `advice`."""
    try:
        yield
    except kinds as error:
        problem = f"{cause}: {str(error)[:300]}"
        raise UserError(f"{problem}. {advice}" if advice else problem) from None


def import_extra(module: str, extra: str) -> ModuleType:
    with explaining(ImportError, f"this needs {module}", f"In the stepnas folder run: pip install '.[{extra}]'"):
        return importlib.import_module(module)
