"""What was found in a dataset, and what about it should worry the user."""

import math

import numpy as np

from nas.data.catalog import TEST, VALIDATION
from nas.data.dataset import ImageData
from nas.progress import log
from nas.runs.data_record import DataSummary, Duplicate, SkippedFile

_IMBALANCED = 3.0  # largest class over smallest
_SMALL_VALIDATION = 400


def summarise(data: ImageData, source: str) -> DataSummary:
    used = np.concatenate(list(data.splits.values()))
    per_class = np.bincount(data.labels[used], minlength=len(data.classes))
    facts = np.asarray(data.decoded.facts)[used]
    short_sides = np.minimum(facts["width"], facts["height"])
    by_area = np.argsort(facts["width"].astype(np.int64) * facts["height"])
    duplicates = _duplicates(data, used)
    return DataSummary(
        source=source,
        fingerprint=data.fingerprint,
        classes=dict(zip(data.classes, per_class.tolist(), strict=True)),
        splits={split: len(indices) for split, indices in data.splits.items()},
        sizes={
            name: (int(facts["width"][by_area[place]]), int(facts["height"][by_area[place]]))
            for name, place in (("smallest", 0), ("median", len(used) // 2), ("largest", -1))
        },
        picture_size=int(np.median(short_sides)),
        imbalance=float(per_class.max() / per_class.min()),
        majority_accuracy=float(per_class.max() / per_class.sum()),
        skipped=[SkippedFile(entry.path, entry.reason) for entry in data.skipped],
        unlabelled=data.catalog.unlabelled,
        ignored=data.catalog.ignored,
        duplicates=duplicates,
        flags=data.options.flags(),
        warnings=data.catalog.notes + _warnings(data, per_class, duplicates),
    )


def _duplicates(data: ImageData, used: np.ndarray) -> list[Duplicate]:
    split_of = np.repeat(list(data.splits), [len(indices) for indices in data.splits.values()])
    _, picture, copies = np.unique(data.digests[used], return_inverse=True, return_counts=True)
    sets: dict[int, list[int]] = {}
    for position in np.flatnonzero(copies[picture] > 1):
        sets.setdefault(picture[position], []).append(int(position))
    return [
        Duplicate(
            paths=sorted(data.catalog.pictures.name(int(index)) for index in used[positions]),
            classes=sorted({data.classes[label] for label in data.labels[used[positions]]}),
            splits=sorted(set(split_of[positions].tolist())),
        )
        for positions in sets.values()
    ]


def _warnings(data: ImageData, per_class: np.ndarray, duplicates: list[Duplicate]) -> list[str]:
    warnings = []
    if skipped := data.skipped:
        warnings.append(f"{len(skipped)} file(s) were skipped, such as {skipped[0].path} ({skipped[0].reason})")
    if leaked := [entry for entry in duplicates if len(entry.splits) > 1]:
        warnings.append(
            f"{len(leaked)} picture(s) are in more than one split, which inflates accuracy: {leaked[0].paths[0]}"
        )
    if conflicting := [entry for entry in duplicates if len(entry.classes) > 1]:
        warnings.append(
            f"{len(conflicting)} picture(s) are in more than one class: {' and '.join(conflicting[0].paths[:2])}"
        )
    validation = data.splits[VALIDATION]
    if absent := sorted(set(range(len(data.classes))) - set(data.labels[validation].tolist())):
        names = ", ".join(data.classes[label] for label in absent[:5])
        warnings.append(
            f"{len(absent)} class(es) have no validation picture, so accuracy says nothing of them: {names}"
        )
    if len(validation) < _SMALL_VALIDATION:
        margin = min(100.0, 100 * 1.96 * math.sqrt(0.25 / len(validation)))
        warnings.append(
            f"{len(validation)} validation pictures measure accuracy only to ±{margin:.0f} points, too coarse to tell "
            "similar networks apart. Add pictures or raise --validation"
        )
    if not len(data.splits[TEST]):
        warnings.append("there are too few pictures for a test split")
    if per_class.max() >= _IMBALANCED * per_class.min():
        warnings.append(
            f"the largest class has {per_class.max() / per_class.min():.0f} times the pictures of the smallest. "
            "--balanced weighs the classes equally, in accuracy and in training"
        )
    return warnings


def announce(summary: DataSummary) -> None:
    log.info("Data: %s", summary.headline)
    for warning in summary.warnings:
        log.warning("%s", warning)
