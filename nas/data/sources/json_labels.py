"""JSON labels as a table: JSON Lines, lists of records, mappings, and Label Studio, COCO and FiftyOne exports."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nas.common.errors import UserError, require
from nas.data.catalog import SEPARATOR, split_named
from nas.data.sources.tables import Table, tidy

Record = Mapping[str, Any]
_MOST_SPARSE = 100  # cells of the table for each value in the file


def read_json(path: Path) -> Table:
    line = 0
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() != ".jsonl":
            return table_of(path, enumerate(_records(json.loads(text)), 1))
        records = {}
        for line, content in enumerate(text.split("\n"), 1):
            if content.strip():
                records[line] = _flat(json.loads(content))
        return table_of(path, records.items())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}{f', line {line},' if line else ''} is not valid UTF-8 JSON: {error}") from None
    except (KeyError, IndexError, TypeError, AttributeError):
        raise UserError(f"{path} is not a kind of labels file that stepnas knows. See the docs on data") from None


def table_of(path: Path, records: Iterable[tuple[int, Record]]) -> Table:
    numbered = [(line, {tidy(key): _cell(value) for key, value in record.items()}) for line, record in records]
    header = list(dict.fromkeys(key for _, record in numbered for key in record))
    cells = sum(len(record) for _, record in numbered)
    require(
        len(header) * len(numbered) <= _MOST_SPARSE * cells, f"{path} is no table: its records have few keys in common"
    )
    return Table(
        path,
        header,
        [line for line, _ in numbered],
        [[record.get(key, "") for key in header] for _, record in numbered],
    )


def _cell(value: object) -> str:
    if isinstance(value, Mapping):
        return _cell(value.get("choices"))
    if isinstance(value, list):
        return SEPARATOR.join(filter(None, map(_cell, value))) or SEPARATOR
    return "" if value is None else tidy(str(value).replace(SEPARATOR, ""))


def _records(document: Any) -> list[Record]:
    if isinstance(document, list):
        return list(map(_flat, document))
    if {"images", "annotations", "categories"} <= document.keys():
        return _coco(document)
    if {"version", "files"} <= document.keys():
        return _edge_impulse(document)
    if "labels" in document:
        return _fiftyone(document)
    lists = [value for value in document.values() if isinstance(value, list)]
    has_only_lists = len(lists) == len(document)
    if has_only_lists and all(map(_are_file_names, lists)):
        return _from_lists_of_files(document)
    if has_only_lists and all(map(split_named, document)):
        return _from_records_by_split(document)
    if len(lists) == 1 and all(isinstance(each, Mapping) for each in lists[0]):
        return _records(lists[0])
    return _from_labels_by_file(document)


def _are_file_names(values: list[Any]) -> bool:
    return all(isinstance(value, str) and "." in value for value in values)


def _from_lists_of_files(document: Any) -> list[Record]:
    """Such as {"cat": ["a.jpg"]} or {"train": ["a.jpg"]}."""
    records: list[Record] = []
    for key, names in document.items():
        title = "split" if split_named(key) else "label"
        records += [{"file": name, title: key} for name in names]
    return records


def _from_records_by_split(document: Any) -> list[Record]:
    """Such as {"train": [{"file": "a.jpg", "label": "cat"}]}. A picture's id may stand in place of its record."""
    records: list[Record] = []
    for split, entries in document.items():
        for entry in entries:
            record: Record = {"file": entry} if isinstance(entry, str | int) else _flat(entry)
            records.append({**record, "split": split})
    return records


def _from_labels_by_file(document: Any) -> list[Record]:
    """Such as {"a.jpg": "cat"} or {"a.jpg": {"label": "cat"}}."""
    return [
        {"file": file, **(label if isinstance(label, Mapping) else {"label": label})}
        for file, label in document.items()
    ]


def _flat(record: Any) -> Record:
    if isinstance(record, list):
        has_name = len(record) == 3 and isinstance(record[1], int) and isinstance(record[2], str)  # as in CoOp's
        return {"file": record[0], "label": record[2 if has_name else 1]}
    if "data" in record and "annotations" in record:  # Label Studio, where the last annotation is the latest
        done = [each for each in record["annotations"] if not each.get("was_cancelled")]
        choices = [
            choice for each in done[-1:] for result in each["result"] for choice in result["value"].get("choices", ())
        ]
        return {**record["data"], "label": choices if done else None}
    if isinstance(annotations := record.get("annotations"), list):  # Create ML
        return {**record, "annotations": None, "label": sorted({each["label"] for each in annotations})}
    return record


def _edge_impulse(document: Any) -> list[Record]:
    """Its info.labels file."""
    return [
        {"file": each["path"], "label": each["label"].get("label"), "split": each["category"]}
        for each in document["files"]
    ]


def _fiftyone(document: Any) -> list[Record]:
    """Or any other document with a `labels` key. FiftyOne has the class names beside them."""
    labels, names = document["labels"], document.get("classes")
    if isinstance(labels, list):
        return _records(labels)
    return [
        {"file": file, "label": names[label] if names and isinstance(label, int) else label}
        for file, label in labels.items()
    ]


def _coco(document: Any) -> list[Record]:
    names, found = {each["id"]: each["name"] for each in document["categories"]}, defaultdict(set)
    for annotation in document["annotations"]:
        found[annotation["image_id"]].add(names[annotation["category_id"]])
    return [{"file": image["file_name"], "label": sorted(found[image["id"]])} for image in document["images"]]
