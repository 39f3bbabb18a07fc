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
    if {"version", "files"} <= document.keys():  # Edge Impulse's info.labels
        return [
            {"file": each["path"], "label": each["label"].get("label"), "split": each["category"]}
            for each in document["files"]
        ]
    if "labels" in document:  # beside the class names, in FiftyOne's
        labels, names = document["labels"], document.get("classes")
        if isinstance(labels, list):
            return _records(labels)
        return [
            {"file": file, "label": names[label] if names and isinstance(label, int) else label}
            for file, label in labels.items()
        ]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == len(document) and all(isinstance(name, str) and "." in name for names in lists for name in names):
        return [
            {"file": name, "label" if split_named(key) is None else "split": key}
            for key, names in document.items()
            for name in names
        ]
    if lists and len(lists) == len(document) and all(map(split_named, document)):
        return [
            {**({"file": each} if isinstance(each, str | int) else _flat(each)), "split": key}
            for key, records in document.items()
            for each in records
        ]
    if len(lists) == 1 and all(isinstance(each, Mapping) for each in lists[0]):
        return _records(lists[0])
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


def _coco(document: Any) -> list[Record]:
    names, found = {each["id"]: each["name"] for each in document["categories"]}, defaultdict(set)
    for annotation in document["annotations"]:
        found[annotation["image_id"]].add(names[annotation["category_id"]])
    return [{"file": image["file_name"], "label": sorted(found[image["id"]])} for image in document["images"]]
