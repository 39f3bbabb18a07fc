"""What was found in a dataset, and what about it should worry the user."""

import math

import numpy as np

from nas.common.progress import counted, log
from nas.data.catalog import TEST, VALIDATION
from nas.data.dataset import Dataset
from nas.data.labels.targets import parts
from nas.data.pictures.pixels import Shape
from nas.data.pictures.survey import MUCH_CROPPED
from nas.runs.data_record import DataSummary, Duplicate
from nas.tasks import CLASSIFICATION, MULTILABEL

_SMALL_VALIDATION = 400


def summarise(data: Dataset, shape: Shape | None = None) -> DataSummary:
    """`shape` is what the pictures will be brought to."""
    used = np.concatenate(list(data.splits.values()))
    per_class = _pictures_by_output(data, used)
    facts = {name: data.decoded.facts[name][used] for name in ("width", "height", "missing", "deep")}
    short_sides = np.minimum(facts["width"], facts["height"])
    by_area = np.argsort(facts["width"].astype(np.int64) * facts["height"])
    duplicates, leaks = _duplicates(data, used), _leaks(data)
    return DataSummary(
        source=data.catalog.source,
        fingerprint=data.fingerprint,
        classes=dict(zip(data.classes, per_class.tolist(), strict=True)),
        splits={split: len(indices) for split, indices in data.splits.items()},
        sizes={
            name: (int(facts["width"][by_area[place]]), int(facts["height"][by_area[place]]))
            for name, place in (("smallest", 0), ("median", len(used) // 2), ("largest", -1))
        },
        picture_size=int(np.median(short_sides)),
        imbalance=float(per_class.max() / max(1, per_class.min())),
        majority_accuracy=data.task.chance(data.targets[used]),
        skipped=data.skipped,
        unlabelled=data.catalog.unlabelled,
        ignored=data.catalog.ignored,
        duplicates=duplicates,
        flags=data.options.flags(),
        warnings=[
            *map(str, data.catalog.doubts),
            *leaks,
            *_warnings(data, duplicates),
            *_pixel_warnings(data, facts, shape),
        ],
        task=data.task.name,
        pixels=data.pixels,
        input=data.input(shape) if shape else None,
        statistics=data.statistics,
        missing_values=int(facts["missing"].sum()),
        leaks=leaks,
        independent={split: len(np.unique(data.units[indices])) for split, indices in data.splits.items()},
        near_copies=len(np.unique(data.digests[used])) - len(np.unique(data.copies[used])),
    )


def _pictures_by_output(data: Dataset, indices: np.ndarray) -> np.ndarray:
    if data.task.name == CLASSIFICATION:
        return np.bincount(data.labels[indices], minlength=len(data.classes))
    return (
        np.count_nonzero(data.targets[indices], axis=0)
        if data.task.name == MULTILABEL
        else np.full(len(data.classes), len(indices))
    )


def _leaks(data: Dataset) -> list[str]:
    warnings = []
    for split in (VALIDATION, TEST):
        total, fair = len(data.splits[split]), len(data.unleaked(split))
        if fair < total:
            where = "in another split"
            if len(data.seen_before.trained):
                where += " or by the model that this one starts or learns from"
            groups = ", their near-copies or their groups," if data.catalog.groups else ", or their near-copies,"
            what = f"{total - fair:,} of the {total:,} {split} pictures{groups} were seen {where}"
            warnings.append(f"{what}, so they are not scored")
    return warnings


def _pixel_warnings(data: Dataset, facts: dict[str, np.ndarray], shape: Shape | None) -> list[str]:
    pixels, warnings = data.pixels, []
    if missing := np.count_nonzero(facts["missing"]):
        warnings.append(
            f"{facts['missing'].sum():,} NaN or no-data values in {counted(missing, 'picture')} are replaced by the "
            "mean of their band"
        )
    if not pixels.full_depth and (deep := np.count_nonzero(facts["deep"])):
        warnings.append(
            f"{counted(deep, 'deeper picture is', 'deeper pictures are')} reduced to 8 bits, as in a viewer"
        )
    if pixels.channels in (2, 4) and not data.options.channels:
        warnings.append(
            f"channel {pixels.channels} does not look like transparency, so it is used. "
            f"--channels {'rgb' if pixels.channels == 4 else 'grey'} leaves it out"
        )
    if shape and shape.framing == "crop":
        ratios = facts["width"] / facts["height"] / (shape.aspect[1] / shape.aspect[0])
        if (lost := 1 - np.minimum(ratios, 1 / ratios).mean()) > MUCH_CROPPED:
            warnings.append(
                f"cropping to {shape.input.resolution.text} throws away {lost:.0%} of an average picture. If the edges "
                "matter, pass --fit squash, --fit pad, or a --resolution HxW of the pictures' own shape"
            )
    return warnings


def _duplicates(data: Dataset, used: np.ndarray) -> list[Duplicate]:
    split_of = np.repeat(list(data.splits), [len(indices) for indices in data.splits.values()])
    _, picture, copies = np.unique(data.digests[used], return_inverse=True, return_counts=True)
    sets: dict[int, list[int]] = {}
    for position in np.flatnonzero(copies[picture] > 1):
        sets.setdefault(picture[position], []).append(int(position))
    return [
        Duplicate(
            paths=sorted(data.catalog.pictures.name(int(index)) for index in used[positions]),
            classes=sorted({"|".join(parts(data.catalog.labels[index])) for index in used[positions]}),
            splits=sorted(set(split_of[positions].tolist())),
        )
        for positions in sets.values()
    ]


def _pictures_are(found: list[Duplicate]) -> str:
    return counted(len(found), "picture is", "pictures are")


def _warnings(data: Dataset, duplicates: list[Duplicate]) -> list[str]:
    warnings = []
    if skipped := data.skipped:
        warnings.append(
            f"{counted(len(skipped), 'file was', 'files were')} skipped, such as {skipped[0].path}: {skipped[0].reason}"
        )
    if leaked := [entry for entry in duplicates if len(entry.splits) > 1]:
        warnings.append(f"{_pictures_are(leaked)} in more than one split, such as {leaked[0].paths[0]}")
    if data.task.name != MULTILABEL and (conflicting := [entry for entry in duplicates if len(entry.classes) > 1]):
        warnings.append(
            f"{_pictures_are(conflicting)} in more than one class: {' and '.join(conflicting[0].paths[:2])}"
        )
    validation = data.splits[VALIDATION]
    if absent := np.flatnonzero(_pictures_by_output(data, validation) == 0).tolist():
        names = ", ".join(data.classes[label] for label in absent[:5])
        warnings.append(f"{counted(len(absent), 'class has', 'classes have')} no validation picture to score: {names}")
    if (independent := len(np.unique(data.units[validation]))) < _SMALL_VALIDATION:
        margin = min(100.0, 100 * 1.96 * math.sqrt(0.25 / independent))
        groups = f" in {counted(independent, 'group')}" if independent < 0.9 * len(validation) else ""
        warnings.append(
            f"{len(validation)} validation pictures{groups} measure accuracy only to ±{margin:.0f} points, too coarse "
            "to tell similar networks apart. Add pictures or raise --validation"
        )
    if not len(data.splits[TEST]):
        warnings.append("there are too few pictures for a test split")
    return warnings


def announce(summary: DataSummary) -> None:
    log.info("Data: %s", summary.headline)
    if summary.near_copies:
        log.info(
            "Near-copies and frames of clips, which stay in one split with their originals: %d",
            summary.near_copies,
        )
    for warning in summary.warnings:
        log.warning("%s", warning)
