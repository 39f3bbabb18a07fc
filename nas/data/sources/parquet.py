"""Parquet files as Hugging Face writes them. Their pictures are unpacked into the cache, a few rows at a time."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from nas.common.errors import explaining, import_extra, require
from nas.data.pictures.decoding import has_picture_signature
from nas.data.sources.archives import unpacked_once
from nas.data.sources.json_labels import table_of
from nas.data.sources.picture_index import split_of_file
from nas.data.sources.tables import Table

_ROWS_AT_ONCE = 64
_PICTURE_TITLES = ("image", "img", "picture", "photo", "jpg", "png")


def read_parquet(path: Path) -> Table:
    """Read a Parquet file that holds only labels, for pictures that are stored as separate files."""
    return table_of(path, enumerate(_rows(path), 1))


def holds_pictures(path: Path) -> bool:
    return any(map(_picture_columns, islice(_rows(path), _ROWS_AT_ONCE)))


def _picture_columns(row: dict[str, Any]) -> list[str]:
    """Other binary columns, such as digests, are not pictures."""
    return [key for key, value in row.items() if isinstance(value, bytes) and has_picture_signature(value)]


def unpack_parquet(root: Path, names: Sequence[str], cache: Path) -> Path:
    """A folder of the pictures in these files, with their other columns in metadata.jsonl."""

    def extract(folder: Path) -> None:
        with (folder / "metadata.jsonl").open("w", encoding="utf-8") as metadata:
            for number, name in enumerate(names):
                # The split is in the file's name, as in train-00000-of-00002.parquet, or in its folder's.
                split = split_of_file(name) or split_of_file(PurePosixPath(name).parent.name)
                (folder / (shard := f"{split or 'data'}/shard {number}")).mkdir(parents=True)
                for line, row in enumerate(_rows(root / name), 1):
                    file = f"{shard}/{PurePosixPath(name).stem} row {line}.png"  # pictures are read by content
                    (folder / file).write_bytes(_take_picture(row, root / name))
                    print(json.dumps({**row, "file_name": file}, default=str), file=metadata)

    return unpacked_once([root / name for name in names], cache, extract)


def _take_picture(row: dict[str, Any], path: Path) -> bytes:
    """Remove the picture from the row and return its bytes. A row without one gives b"", and is skipped later."""
    keys = _picture_columns(row)
    keys = [key for key in keys if len(keys) == 1 or key.lower() in _PICTURE_TITLES] or keys
    require(len(keys) < 2, f"{path} has several columns of pictures ({', '.join(keys)}). Name the one to use `image`")
    binary = {key: row.pop(key) for key in list(row) if isinstance(row[key], bytes)}
    return binary[keys[0]] if keys else b""


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    pyarrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    with (
        explaining((pyarrow.ArrowException, OSError, ValueError, IndexError), f"{path} is damaged or incomplete"),
        parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file,
    ):
        notes = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            yield from (dict(_cells(row, notes.get("info", {}).get("features", {}))) for row in batch.to_pylist())


def _cells(record: dict[str, Any], features: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested records become columns of their own. Those take the inner name, unless the outer record has it too."""
    for key, value in record.items():
        kind = features.get(key, {}) if isinstance(features, dict) else {}
        while isinstance(kind, list) or "feature" in kind:  # a list of values
            kind = kind[0] if isinstance(kind, list) else kind["feature"]
        if isinstance(value, dict) and "bytes" not in value:
            inner = _cells(value, kind, f"{prefix}{key}.")
            yield from ((name if (last := name.rpartition(".")[2]) in record else last, cell) for name, cell in inner)
        elif isinstance(value, dict):
            yield prefix + key, value["bytes"] or value.get("path")
        else:
            yield prefix + key, _named(value, kind["names"]) if kind.get("_type") == "ClassLabel" else value


def _named(label: Any, names: list[str]) -> Any:
    """Hugging Face gives an unlabelled picture the class -1."""
    if isinstance(label, list):
        return [_named(each, names) for each in label]
    return None if label is None or label < 0 else names[label]
