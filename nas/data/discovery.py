"""From whatever the user points at to a Catalog: a reader finds the rows, and `labels/` decides what they mean."""

from collections.abc import Collection, Mapping
from os import PathLike
from typing import Any

from nas.common.errors import require
from nas.common.units import is_none
from nas.data.catalog import SPLITS, Catalog, concatenate, split_named
from nas.data.labels.arrays import label_arrays
from nas.data.labels.layout import label_listing
from nas.data.labels.targets import is_missing, one_spelling, with_task
from nas.data.options import DataOptions
from nas.data.sources.listing import Listing
from nas.data.sources.readers import read
from nas.tasks import CLASSIFICATION

# A path or "demo"; (pictures, labels); a mapping with the keys of an .npz; a torch Dataset; or a
# mapping from train, validation and test to any of those.
DataSource = Any


def source_name(source: DataSource) -> str:
    return str(source) if isinstance(source, str | PathLike) else f"<{type(source).__name__}>"


def discover(source: DataSource, options: DataOptions, classes: Collection[str] = ()) -> Catalog:
    """`classes` are a trained model's, when there is one."""
    catalog = with_task(_labelled(source, options, classes), options.task)
    has_groups = catalog.groups is not None or is_none(options.group or "none")
    require(has_groups, "--group names a column, so it needs a labels file")
    if not classes and catalog.task == CLASSIFICATION:
        _refuse_missing_classes(catalog)
    catalog.source = source_name(source)
    return catalog


def _refuse_missing_classes(catalog: Catalog) -> None:
    spelling = one_spelling([*catalog.labels, *catalog.first_missing])[0] if catalog.first_missing else {}
    there = {spelling[label] for label in catalog.labels if label in spelling}
    for label, picture in catalog.first_missing.items():
        require(
            spelling[label] in there or is_missing(label),
            f"every picture of the class {label!r} is missing, such as {picture}. Add them, or remove their rows",
        )


def _labelled(source: DataSource, options: DataOptions, classes: Collection[str]) -> Catalog:
    if isinstance(source, Mapping) and source and all(split_named(str(key)) in SPLITS for key in source):
        parts = {str(split_named(key)): part for key, part in source.items() if part is not None}
        require(len(parts) == sum(p is not None for p in source.values()), f"two of {list(source)} name one split")
        if not all(isinstance(part, tuple) and len(part) == 2 for part in parts.values()):
            return concatenate({split: _labelled(part, options, classes) for split, part in parts.items()})
        # Together, so that one rule decides whether all the pixels are in 0..1 or 0..255.
        roles = enumerate(("images", "labels"))
        source = {f"{split}_{role}": pair[n] for n, role in roles for split, pair in parts.items()}
    rows = read(source, options.cache)
    return label_listing(rows, options, classes) if isinstance(rows, Listing) else label_arrays(rows, options.task)
