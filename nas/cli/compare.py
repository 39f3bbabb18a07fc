"""Set runs, models and exported files side by side: accuracy, size, step time and latency."""

from nas import api
from nas.cli import arguments as flags
from nas.cli.output import Output, paragraphs, table
from nas.common.files import to_plain
from nas.common.options import Option
from nas.common.progress import count
from nas.costs.timed import with_margin

EXAMPLE = "nas compare model other-model --data photos/"


ARGUMENTS = {
    "subjects": Option("runs, model folders or exported files", metavar="A", positional="+"),
    "data": Option("the pictures to score the models on (default: those of the first model)"),
    "max_seconds": Option("how long to spend on each kind of timing (default 3)", metavar="S"),
    "device": flags.DEVICE["device"],
    **flags.READING,
}


def execute(values: flags.Values) -> Output:
    found = api.compare(*values.pop("subjects"), **values)
    rows = [
        (
            row.name,
            None if row.accuracy is None else f"{row.accuracy:.1%}",
            None
            if row.difference is None
            else f"{row.difference:+.1%} ({row.difference_low:+.1%} to {row.difference_high:+.1%})",
            count(row.params),
            with_margin(row.step_ms, row.intervals.get("step_ms"), 1),
            with_margin(row.latency_ms, row.intervals.get("latency_ms"), 3),
            row.measured_on,
        )
        for row in found.rows
    ]
    header = ("", "accuracy", "difference (95% interval)", "params", "step ms", "latency ms", "accuracy is on")
    timed = {"Step times": found.conditions, "Latencies": found.serving}
    notes = "\n".join(f"{what} were measured now, on {where}." for what, where in timed.items() if where)
    return Output(to_plain(found), paragraphs(table(header, rows, (0, -1)), notes))
