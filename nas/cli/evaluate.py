"""Measure a trained model's accuracy on pictures that it has not seen."""

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common import units
from nas.common.files import to_plain
from nas.common.options import Option
from nas.common.progress import counted
from nas.statistics.intervals import share_interval
from nas.tasks import CLASSIFICATION, TASKS

EXAMPLE = "nas evaluate model photos/"

_MAX_MATRIX = 20
_CLEARLY_MANY_UNKNOWN = 0.1  # twice the usual share, since the threshold was set on few pictures too


ARGUMENTS = {
    "model": flags.MODEL,
    "resolution": flags.RESOLUTION,
    "fit": Option("in place of the model's own", choices=("crop", "pad", "squash")),
    "all_new": Option("declare that a file from elsewhere has seen none of the pictures", units.boolean),
    "device": flags.DEVICE["device"],
    **flags.DATA,
}


def execute(values: flags.Values) -> Output:
    found = api.evaluate(**values)
    classes, pictures = found.classes, counted(found.pictures, f"{found.split} picture")
    if found.task != CLASSIFICATION:
        text = paragraphs(
            f"Its {TASKS[found.task].metric} is {found.text(found.accuracy)}, on {pictures}:",
            table(("metric", "value"), ((name, f"{value:.4g}") for name, value in found.metrics.items())),
            table((TASKS[found.task].outputs, "score"), ((name, f"{a:.1%}") for name, a in found.per_class.items())),
            _unknown_share(found.unknown, found.pictures),
        )
        return Output(to_plain(found), text)
    matrix = [[0] * len(classes) for _ in classes]
    for true, predicted, number in found.confusion:
        matrix[true][predicted] = number
    columns = range(len(classes) if len(classes) <= _MAX_MATRIX else 0)
    rows = [
        (f"{place} {name}", f"{found.per_class[name]:.1%}", *matrix[place][: len(columns)])
        for place, name in enumerate(classes)
        if name in found.per_class
    ]
    text = paragraphs(
        f"Balanced accuracy {found.text(found.balanced_accuracy or 0)}, top-1 {found.text(found.metrics['accuracy'])}, "
        f"top-5 {found.top5:.1%}, on {pictures}",
        f"Log loss {found.metrics['log_loss']:.3f}, calibration error {found.metrics['calibration_error']:.3f}",
        f"It never predicts {', '.join(found.ignored)}." if found.ignored else None,
        _unknown_share(found.unknown, found.pictures),
        table(("class", "accuracy", *(f"as {place}" for place in columns)), rows),
    )
    return Output({**to_plain(found), "classes": classes, "confusion": matrix}, text)


def _unknown_share(share: float | None, pictures: int) -> str | None:
    if share is None:
        return None
    has_drifted = share_interval(share, pictures).low > _CLEARLY_MANY_UNKNOWN
    meaning = "So many mean that the pictures have changed" if has_drifted else "About 5% is usual"
    return f"It flags {round(share * pictures):,} of them, or {share:.1%}, as unknown. {meaning}."
