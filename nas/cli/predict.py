"""Label pictures with a trained model."""

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, table
from nas.common import units
from nas.common.files import to_plain
from nas.common.options import Option

EXAMPLE = "nas predict model new-photos/ --out labels.csv"


ARGUMENTS = {
    "model": flags.MODEL,
    "paths": Option("pictures, or folders of them", metavar="PATH", positional="+"),
    "out": Option("write the predictions as CSV", metavar="FILE", flag="--out --csv"),
    "strict": Option("stop at a damaged file instead of skipping it", units.boolean),
    "force": flags.FORCE,
    "device": flags.DEVICE["device"],
}


def execute(values: flags.Values) -> Output:
    found = api.predict(values.pop("model"), *values.pop("paths"), **values)
    if out := values.get("out"):
        return Output(
            to_plain(found), f"Wrote {len(found.predictions):,} predictions, made on {found.device}, to {out}"
        )
    rows = [(entry.path, entry.label, entry.probability and f"{entry.probability:.1%}") for entry in found.predictions]
    return Output(
        to_plain(found), f"{table(('path', 'label', 'probability'), rows, (0, 1))}\n\nPredicted on {found.device}"
    )
