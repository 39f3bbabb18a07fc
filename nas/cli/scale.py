"""Grow an architecture into a family of three sizes, named S, M and L."""

from pathlib import Path

from nas import api
from nas.api.resolving import classes_for
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common import units
from nas.common.options import Option
from nas.common.progress import count
from nas.costs.timed import intervals_of, with_margin

EXAMPLE = "nas scale run --data photos/ --time 10m"


ARGUMENTS = {
    "arch": flags.ARCH,
    "out": Option("the folder for S.json, M.json and L.json (default: family)", metavar="DIR"),
    "max_resolution": Option(
        "the largest picture size (default: that of a run's pictures, at most 480)", units.count, "PX"
    ),
    "step_ms": Option("size the family to these step times", metavar="S,M,L"),
    "profile": Option("predict them from a profile made with --family", metavar="FILE"),
    "batch_size": Option("the batch size for --step-ms (default: a run's, else 64)", units.count, "N"),
    "classes": flags.CLASSES,
    "data": Option("the pictures that RUN searched on; each step of growth is then trained briefly"),
    "time": Option("how long growth with --data may take, such as 10m (default: until growth stops paying)"),
    "min_step_ms": Option(
        "with --data, grow at least until a training step takes this long, even if short trainings show no gain",
        units.number,
        "MS",
    ),
    "force": flags.FORCE,
    **flags.SERVING,
    **flags.DEVICE,
    **flags.READING,
}


def execute(values: flags.Values) -> Output:
    out = values.setdefault("out", "family")
    family = api.scale(**flags.with_reading(values))
    classes = classes_for(values["arch"], values.get("classes"))
    times = family.step_ms or {}
    sizes = {size: api.describe(architecture, classes=classes) for size, architecture in family.sizes.items()}
    header = ["size", "params", "MACs", "px", *(["step ms"] if times else []), "stages"]
    rows = [
        (
            size,
            count(d.params),
            count(d.macs),
            d.spec.resolution,
            *([_time(times[size])] if times else []),
            str(d.spec),
        )
        for size, d in sizes.items()
    ]
    growth = family.growth
    steps = [(s.grew, _time(s.step_ms), f"{s.accuracy:.1%}", f"{s.gain:+.1%}") for s in growth.steps] if growth else []
    source = "predicted for" if "profile" in values else "measured on"
    return Output(
        {
            size: {
                **found.as_json(),
                "step_ms": times.get(size),
                "intervals": intervals_of({"step_ms": times.get(size)}),
                "path": str(Path(out, f"{size}.json")),
            }
            for size, found in sizes.items()
        }
        | ({"steps": [step.as_json() for step in growth.steps], "stopped_by": growth.stopped_by} if growth else {}),
        paragraphs(
            table(header, rows, (0, -1)),
            table(("grew", "step ms", "accuracy", "estimated gain"), steps) if growth else None,
            growth.summary if growth else None,
            f"Step times {source} {family.conditions}" if times else None,
            f"Written to {out}",
        ),
    )


def _time(ms: float) -> str | None:
    return with_margin(ms, intervals_of({"step_ms": ms}).get("step_ms"), 1)
