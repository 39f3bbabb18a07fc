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
    labels, names, source = rows.labels, rows.names, rows.source
    catalog = Catalog(rows.pictures, [], rows.splits, unlabelled=rows.unlabelled, holds_8_bits=rows.holds_8_bits)
    columns, is_numeric = labels.shape[1], labels.dtype.kind in "buif"
    given = None if names is None else list(map(_text, np.ravel(names).tolist()))
    if columns > 1 or task == REGRESSION:
        require(given is None or len(given) == columns, f"{source}: the labels have {columns} columns, but other names")
    if task != REGRESSION and columns > 1 and is_numeric and np.isin(labels, (0, 1)).all():
        titles = given or list(map(str, range(columns)))
        marked = [[titles[place] for place in np.flatnonzero(row)] for row in labels]
        is_multilabel = task == MULTILABEL or (task is None and has_several_labels(marked, f"{source}: the labels"))
        texts = [joined(row) if is_multilabel else SEPARATOR.join(row) for row in marked]
        return replace(catalog, labels=texts, task=MULTILABEL if is_multilabel else None)
    if columns > 1:
        is_soft = is_numeric and np.allclose(labels.sum(axis=1), 1)
        require(
            is_numeric and (task == REGRESSION or (task is None and labels.dtype.kind == "f" and not is_soft)),
            Doubt(f"{source}: the labels have several columns but are not one-hot", IF_QUANTITIES),
        )
        task = REGRESSION
    if is_numeric and (labels == labels.round()).all() and np.abs(labels).max() < 2**53:
        labels = labels.astype(np.int64)
        if given and task != REGRESSION:
            require(
                labels.min() >= 0 and labels.max() < len(given),
                f"{source}: labels run from {labels.min()} to {labels.max()}, but there are {len(given)} class names",
            )
            labels, task = np.asarray(given)[labels], task or CLASSIFICATION
    texts = [SEPARATOR.join(map(_text, row)) for row in labels.tolist()]
    titles = (given if task == REGRESSION else None) or (
        [f"target {n + 1}" for n in range(columns)] if columns > 1 else ["label"]
    )
    return replace(catalog, labels=texts, task=task, label_titles=titles)


def _text(label: object) -> str:
    return clean_name(label.decode(errors="replace") if isinstance(label, bytes) else str(label))
