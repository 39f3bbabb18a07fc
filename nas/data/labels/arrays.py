"""What an array of labels means: class numbers, names, ones and zeros, or quantities."""

from dataclasses import replace

import numpy as np

from nas.common.errors import require
from nas.data.catalog import SEPARATOR, Catalog, clean_name
from nas.data.doubt import Doubt
from nas.data.labels.targets import IF_QUANTITIES, has_several_labels, joined
from nas.data.sources.arrays import Arrays
from nas.tasks import CLASSIFICATION, MULTILABEL, REGRESSION


def label_arrays(rows: Arrays, task: str | None) -> Catalog:
    labels, source = rows.labels, rows.source
    catalog = Catalog(rows.pictures, [], rows.splits, unlabelled=rows.unlabelled, holds_8_bits=rows.holds_8_bits)
    columns = labels.shape[1]
    names = None if rows.names is None else list(map(_text, np.ravel(rows.names).tolist()))
    if columns > 1 or task == REGRESSION:
        require(names is None or len(names) == columns, f"{source}: the labels have {columns} columns, but other names")
    if columns > 1:
        if task != REGRESSION and _are_ones_and_zeros(labels):
            return _with_marked_columns(catalog, rows, names or list(map(str, range(columns))), task)
        require(
            _are_quantities(labels, task),
            Doubt(f"{source}: the labels have several columns but are not one-hot", IF_QUANTITIES),
        )
        task = REGRESSION
    if _are_whole_numbers(labels):
        labels = labels.astype(np.int64)
        if names and task != REGRESSION:
            labels = _as_class_names(labels, names, source)
            task = task or CLASSIFICATION
    texts = [SEPARATOR.join(map(_text, row)) for row in labels.tolist()]
    return replace(catalog, labels=texts, task=task, label_titles=_titles(names, columns, task))


def _are_numbers(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "buif"


def _are_ones_and_zeros(labels: np.ndarray) -> bool:
    return _are_numbers(labels) and bool(np.isin(labels, (0, 1)).all())


def _are_whole_numbers(labels: np.ndarray) -> bool:
    return _are_numbers(labels) and bool((labels == labels.round()).all() and np.abs(labels).max() < 2**53)


def _are_quantities(labels: np.ndarray, task: str | None) -> bool:
    """For several columns. Rows that sum to 1 may be soft labels instead."""
    if task == REGRESSION:
        return _are_numbers(labels)
    return task is None and labels.dtype.kind == "f" and not np.allclose(labels.sum(axis=1), 1)


def _with_marked_columns(catalog: Catalog, rows: Arrays, titles: list[str], task: str | None) -> Catalog:
    """Each picture is labelled with the titles of the columns in which it has a 1."""
    marked = [[titles[place] for place in np.flatnonzero(row)] for row in rows.labels]
    if task == MULTILABEL or (task is None and has_several_labels(marked, f"{rows.source}: the labels")):
        return replace(catalog, labels=[joined(row) for row in marked], task=MULTILABEL)
    return replace(catalog, labels=[SEPARATOR.join(row) for row in marked])


def _as_class_names(numbers: np.ndarray, names: list[str], source: str) -> np.ndarray:
    require(
        numbers.min() >= 0 and numbers.max() < len(names),
        f"{source}: labels run from {numbers.min()} to {numbers.max()}, but there are {len(names)} class names",
    )
    return np.asarray(names)[numbers]


def _titles(names: list[str] | None, columns: int, task: str | None) -> list[str]:
    if names and task == REGRESSION:
        return names
    if columns > 1:
        return [f"target {number + 1}" for number in range(columns)]
    return ["label"]


def _text(label: object) -> str:
    return clean_name(label.decode(errors="replace") if isinstance(label, bytes) else str(label))
