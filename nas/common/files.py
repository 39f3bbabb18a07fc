"""Reading and writing the project's files: atomic writes, versioned JSON documents, YAML and CSV."""

import csv
import functools
import json
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml
from platformdirs import user_cache_path

from nas.common.errors import UserError, allowed, explaining, require

T = TypeVar("T")
PathLike = str | os.PathLike[str]
MAX_EDITED_FILE_BYTES = 1_000_000
_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 2)


def default_cache() -> Path:
    return Path(os.environ.get("STEPNAS_CACHE") or user_cache_path("stepnas")).expanduser()


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """An error from a write, such as a full disk, names no file or only a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def move_into_place(draft: Path, path: Path) -> None:
    # Windows refuses while another process, such as `nas show` or a virus scanner, has the file open.
    for wait in _RETRY_SECONDS:
        with suppress(PermissionError):
            os.replace(draft, path)
            return
        time.sleep(wait)
    os.replace(draft, path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Atomic write: yield a temporary path, which replaces `path` only once it is complete."""
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        with naming_failures(path):
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            move_into_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")  # for odd file names


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def inert(cell: object) -> object:
        # A spreadsheet would run such a cell as a formula.
        is_risky = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
        return f"'{cell}" if is_risky and not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", str(cell)) else cell

    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([inert(cell) for cell in row] for row in (header, *rows))


@functools.cache
def _adapter(kind: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def to_plain(value: object) -> dict[str, Any]:
    """A dataclass as JSON-ready dicts and lists."""
    return _adapter(type(value)).dump_python(value, mode="json")  # type: ignore[arg-type]


def omitting_defaults(*names: str) -> Any:
    """A dataclass's serialiser. It leaves these keys out while they have their defaults, so that stored ids stay."""

    def serialise(self: Any, handler: Any) -> Any:
        plain = handler(self)
        return {key: plain[key] for key in plain if key not in names or getattr(self, key) != getattr(type(self), key)}

    return pydantic.model_serializer(mode="wrap")(serialise)


def from_plain(kind: type[T], plain: object, source: object) -> T:
    try:
        return _adapter(kind).validate_python(plain)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        problems = "; ".join(_explain(problem) for problem in error.errors()[:3])
        raise UserError(f"{source}: {problems}") from None


def _explain(problem: Any) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    wording = {"unexpected_keyword_argument": "unknown key", "missing": "this key is missing"}
    message = wording.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{key}: {message}" if key else message


def write_document(path: Path, kind: str, version: int, value: object, indent: int | None = 1) -> None:
    document = {"format": f"stepnas-{kind}", "version": version, **to_plain(value)}
    write_text(path, json.dumps(document, indent=indent) + "\n")


def read_document(path: Path, kind: str, version: int, *, hand_edited: bool = False) -> dict[str, Any]:
    """The body of a versioned JSON file. If people edit it, its size is limited and its keys ignore case."""
    with explaining((UnicodeDecodeError, json.JSONDecodeError, RecursionError), f"{path} is not valid UTF-8 JSON"):
        document = json.loads(_read_small(path) if hand_edited else path.read_bytes())
    if hand_edited:
        document = lower_keys(document, path)
    found = document.pop("format", None) if isinstance(document, dict) else None
    require(
        str(found).lower() == f"stepnas-{kind}",
        f'{path} is no {kind} file: its "format" is {found!r}, not "stepnas-{kind}"',
    )
    check_version(document.pop("version", None), version, path)
    return document


def check_version(found: object, newest: int, source: object) -> None:
    require(
        str(found).isdecimal() and int(str(found)) >= 1,
        f"{source}: version must be a whole number from 1 to {newest}, not {found!r}",
    )
    require(
        int(str(found)) <= newest,
        f"{source} has format version {found}; this release reads up to {newest}. Upgrade stepnas",
    )


class _StrictLoader(yaml.SafeLoader):
    # No key takes a date, so what looks like one stays text.
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        "tag:yaml.org,2002:timestamp": yaml.SafeLoader.construct_yaml_str
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML would silently keep the last of two equal keys.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        return lower_keys(yaml.load(_read_small(path), _StrictLoader), path)
    except UserError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML (UTF-8, indented with spaces): {error}") from None


def _read_small(path: Path) -> bytes:
    require(
        path.stat().st_size <= MAX_EDITED_FILE_BYTES,
        f"{path} is over the {MAX_EDITED_FILE_BYTES:,}-byte limit for such a file. Is it the right one?",
    )
    return path.read_bytes()


def lower_keys(document: Any, source: object) -> Any:
    remaining = MAX_EDITED_FILE_BYTES // 10

    def walk(value: Any) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0:  # YAML aliases can make a small file expand without bound
            raise UserError(f"{source} is over the limit of {MAX_EDITED_FILE_BYTES // 10:,} values")
        if isinstance(value, dict):
            lowered = {str(key).strip().lower(): walk(item) for key, item in value.items()}
            if len(lowered) < len(value):
                raise UserError(f"{source}: a key is given twice, among {', '.join(map(str, value))}")
            return lowered
        return [walk(item) for item in value] if isinstance(value, list) else value

    return walk(document)


def check_keys(mapping: object, known: Iterable[str], where: str) -> dict[str, Any]:
    known = list(known)
    if not isinstance(mapping, dict):
        raise UserError(f"{where} must be `key: value` pairs, with keys among {', '.join(known)}")
    for key in mapping:
        if key not in known:
            raise UserError(f"{where}: unknown key {key!r}. {allowed(key, known)}")
    return mapping
