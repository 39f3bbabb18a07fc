"""Label pictures with a trained model."""

import sys
from typing import TYPE_CHECKING

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, table
from nas.common import units
from nas.common.files import to_plain
from nas.common.options import Option
from nas.common.progress import counted

if TYPE_CHECKING:
    from nas.inference.predicting import Prediction

EXAMPLE = "nas predict model new-photos/ --out labels.csv"


ARGUMENTS = {
    "model": flags.MODEL,
    "paths": Option("pictures, or folders of them", metavar="PATH", positional="+"),
    "out": Option("write the predictions as CSV", metavar="FILE", flag="--out --csv"),
    "top": Option("also give the K likeliest classes", units.count, "K"),
    "min_confidence": Option(
        'answer "unsure" for an unknown picture, and when the probability is below this, such as 0.9', units.share, "P"
    ),
    "strict": Option("stop at a damaged file instead of skipping it", units.boolean),
    "force": flags.FORCE,
    "device": flags.DEVICE["device"],
}


def execute(values: flags.Values) -> Output:
    found = api.predict(values.pop("model"), *values.pop("paths"), **values)
    if out := values.get("out"):
        text = f"Wrote {counted(len(found.predictions), 'prediction')}, made on {found.device}, to {out}"
        if found.predictions[0].unknown is not None:
            unknown = sum(bool(each.unknown) for each in found.predictions)
            text += f"\nUnknown pictures: {unknown:,}, or {unknown / len(found.predictions):.0%}. About 5% is usual"
        return Output(to_plain(found), text)
    rows = [_cells(entry) for entry in found.predictions]
    words = [place for place, title in enumerate(rows[0]) if title != "probability"]
    # Each picture keeps to one line, for grep.
    text = table(list(rows[0]), (list(row.values()) for row in rows), words, sys.maxsize)
    return Output(to_plain(found), f"{text}\n\nPredicted on {found.device}")


def _cells(entry: "Prediction") -> dict[str, str | None]:
    """By their columns' titles."""
    probability = None if entry.probability is None else f"{entry.probability:.1%}"
    cells = {"path": entry.path, "label": entry.label, "probability": probability}
    if entry.top:
        cells["likeliest"] = ", ".join(f"{name} {chance:.1%}" for name, chance in entry.top.items())
    if entry.unknown is not None:
        cells["unknown"] = "yes" if entry.unknown else "no"
    return cells
