"""Label pictures with a trained model."""

import sys

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, table
from nas.common import units
from nas.common.files import to_plain
from nas.common.options import Option
from nas.common.progress import counted

EXAMPLE = "nas predict model new-photos/ --out labels.csv"


ARGUMENTS = {
    "model": flags.MODEL,
    "paths": Option("pictures, or folders of them", metavar="PATH", positional="+"),
    "out": Option("write the predictions as CSV", metavar="FILE", flag="--out --csv"),
    "top": Option("also give the K likeliest classes", units.count, "K"),
    "min_confidence": Option('answer "unsure" when the probability is below this, such as 0.9', units.share, "P"),
    "strict": Option("stop at a damaged file instead of skipping it", units.boolean),
    "force": flags.FORCE,
    "device": flags.DEVICE["device"],
}


def execute(values: flags.Values) -> Output:
    found = api.predict(values.pop("model"), *values.pop("paths"), **values)
    if out := values.get("out"):
        return Output(
            to_plain(found), f"Wrote {counted(len(found.predictions), 'prediction')}, made on {found.device}, to {out}"
        )
    header = ("path", "label", "probability", "likeliest")[: 3 + ("top" in values)]
    rows = [
        (
            entry.path,
            entry.label,
            entry.probability and f"{entry.probability:.1%}",
            ", ".join(f"{name} {chance:.1%}" for name, chance in (entry.top or {}).items()),
        )[: len(header)]
        for entry in found.predictions
    ]
    text = table(header, rows, (0, 1, 3), sys.maxsize)  # each picture keeps to one line, for grep
    return Output(to_plain(found), f"{text}\n\nPredicted on {found.device}")
