"""Copying functions and classes out of their source files, with all that they use, so that they run by themselves."""

import ast
import importlib
import inspect
import linecache
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from nas.common.errors import require

_ADVICE = "Use --format onnx or pt2 instead"


def standalone_source(roots: Iterable[Callable[..., Any]]) -> str:
    """Imports from stepnas are followed and copied too. Other imports are kept as they are."""
    collector = _Collector()
    for root in roots:
        collector.add_object(root)
    imports = sorted(collector.imports, key=lambda line: (line.startswith("from"), line))
    return "\n".join(imports) + "\n\n\n" + "\n\n\n".join(collector.definitions) + "\n"


class _Collector:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []  # each after those that it uses
        self._file_of: dict[str, str] = {}
        self._statements: dict[str, list[ast.stmt]] = {}

    def add_object(self, thing: Any) -> None:
        name = getattr(thing, "__qualname__", repr(thing))
        require(
            self._add(_source_file(thing), name),
            f"{name} cannot be copied, since it is not defined at the top level of a file. {_ADVICE}",
        )

    def _add(self, file: str, name: str) -> bool:
        """Copy the definition of `name` and its dependencies. False if the file's top level does not bind it."""
        if self._file_of.get(name) == file:
            return True
        lines = linecache.getlines(file)
        if file not in self._statements:
            self._statements[file] = ast.parse("".join(lines)).body
        statement = next((each for each in reversed(self._statements[file]) if name in _bound_names(each)), None)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self._add_import(statement, name)
        elif statement:
            require(name not in self._file_of, f"{name} is defined both in {file} and in stepnas. Rename yours")
            self._file_of[name] = file
            for used in sorted(_global_names(statement) - {name}):
                self._add(file, used)
            first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
            self.definitions.append("".join(lines[first - 1 : statement.end_lineno]).rstrip())
        return statement is not None

    def _add_import(self, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        aliases = [alias for alias in statement.names if _alias_name(alias) == name]
        module = getattr(statement, "module", None)
        if (module or aliases[0].name).partition(".")[0] != "nas":
            only = ast.ImportFrom(module, aliases, 0) if isinstance(statement, ast.ImportFrom) else ast.Import(aliases)
            self.imports.add(ast.unparse(only))
        elif module:
            self.add_object(getattr(importlib.import_module(module), aliases[0].name))


def _source_file(thing: Any) -> str:
    """Prefer a function's co_filename: inspect.getfile() fails on plugin classes, which are not in sys.modules."""
    members = vars(thing).values() if inspect.isclass(thing) else [thing]
    own = [m for m in members if inspect.isfunction(m) and m.__module__ == getattr(thing, "__module__", None)]
    if files := [member.__code__.co_filename for member in own if linecache.getlines(member.__code__.co_filename)]:
        return files[0]
    with suppress(TypeError, OSError):
        return inspect.getfile(thing)
    return ""


def _alias_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(map(_alias_name, statement.names))
    return _names(statement, ast.Store) if isinstance(statement, ast.Assign | ast.AnnAssign) else set()


def _global_names(statement: ast.stmt) -> set[str]:
    """The names that the statement reads but does not bind as a variable or an argument."""
    arguments = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
    return _names(statement, ast.Load) - _names(statement, ast.Store) - arguments


def _names(statement: ast.stmt, context: type) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
